// Least-significant-digit radix sorts. A row that fits a tile is sorted where it lies, by one workgroup. A longer one
// takes a pass for each byte of its keys: tiles count their digits, the counts are scanned, and each tile is then
// sorted by that byte and scattered.
#include <algorithm>
#include <limits>

#include "core/powers_of_two.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/scan/lines.hpp"
#include "ops/sort/rows.hpp"
#include "runtime/choice.hpp"
#include "runtime/view.hpp"
#include "warploom/kernel/collectives.hpp"
#include "warploom/kernel/language.hpp"
#include "warploom/kernel/sort.hpp"

namespace warploom::ops::sorting {
namespace {

using namespace kernel;
using Arrangement = TileSorter::Arrangement;

constexpr int pass_bits = 2 * TileSorter::digit_bits;
/// A workgroup of a pass has a thread for each.
constexpr int digits = 1 << pass_bits;

/// Turns values into keys whose bits, read without a sign, are in the order wanted.
struct Coding {
  DType dtype;
  bool descending;
  Zeros zeros;
  auto operator<=>(const Coding&) const = default;

  static Coding of(const Sorting& sorting) {
    return {sorting.x.dtype(), sorting.descending, sorting.gives_positions ? Zeros::equal : Zeros::distinct};
  }

  Expr encode(const Expr& value) const { return sort_key(value, zeros) ^ flipped_bits(); }
  Expr decode(const Expr& key) const { return value_of_key(key ^ flipped_bits(), dtype); }

  /// The sign, which in a narrow integer's key is also its own highest bit.
  std::int64_t flipped_bits() const {
    const bool is_narrow = !is_floating(dtype) && itemsize(dtype) < 4;
    const int width = 8 * itemsize(is_narrow ? dtype : sort_key_dtype(dtype));
    const bool has_sign = !is_narrow || (dtype != bool_ && !is_unsigned(dtype));
    const std::int64_t sign = has_sign ? std::numeric_limits<std::int64_t>::min() >> (64 - width) : 0;
    return descending ? ~sign : sign;
  }
};

/// The bits in which keys can differ.
struct BitRange {
  int first, last;
};

BitRange bit_range(const Sorting& sorting) {
  const DType dtype = sorting.x.dtype();
  if (is_half(dtype)) return {dtype == bfloat16 ? 16 : 8, 32};
  return {0, sorting.bits > 0 ? sorting.bits : 8 * itemsize(dtype)};
}

struct RadixSpec {
  DType key_dtype;
  /// How the input holds values, and how the output does; each is empty where it holds keys.
  std::optional<Coding> from, to;
  /// Of the positions that are read and written, if any are. The first pass reads none, and the last no longer needs
  /// to write keys.
  std::optional<DType> positions_from{}, positions_to{};
  bool writes_keys = true;
  DType index_dtype = int32;
  int threads = digits;
  int items = 0;
  auto operator<=>(const RadixSpec&) const = default;
};

/// The stretch of a row that a workgroup takes.
struct Tile {
  explicit Tile(const RadixSpec& spec)
      : length(scalar("length", spec.index_dtype)),
        tiles(scalar("tiles", int32)),
        row(cast(group_id() / tiles, spec.index_dtype)),
        tile(cast(group_id() % tiles, spec.index_dtype)),
        start(tile * (spec.threads * spec.items)),
        count(cast(min(length - start, spec.threads * spec.items), int32)) {}

  /// This thread's striped elements. Past the end, the last one repeats.
  Exprs load(const Buffer& x, int items) const {
    Exprs values;
    const Expr first = row * length + start;
    for (int i = 0; i < items; ++i) values.push_back(x[first + min(local_id() + i * workgroup_size(), count - 1)]);
    return values;
  }

  Expr length, tiles, row, tile, start, count;
};

Exprs load_keys(const RadixSpec& spec, const Tile& tile) {
  Exprs keys = tile.load(input("x", spec.from ? spec.from->dtype : spec.key_dtype), spec.items);
  if (spec.from) std::ranges::transform(keys, keys.begin(), [&](const Expr& x) { return spec.from->encode(x); });
  return keys;
}

Expr digit_of(const Expr& key, const Expr& shift) { return cast(key >> shift, int32) & (digits - 1); }

/// A tile's keys, and their positions if those are wanted, on their way through a sort.
class Entries {
 public:
  /// Declares the inputs. Past the tile's end keys are the greatest, so they stay there.
  Entries(const RadixSpec& spec, const Tile& tile) : spec_(spec), sorter_(spec.items) {
    const Exprs striped = sorter_.positions(Arrangement::striped);
    Exprs keys = load_keys(spec, tile);
    for (int i = 0; i < spec.items; ++i) keys[i] = select(striped[i] < tile.count, keys[i], -1);
    Exprs positions;
    if (spec.positions_from) positions = tile.load(input("positions", *spec.positions_from), spec.items);
    hold(sorter_.exchange(keys, striped, Arrangement::blocked));
    if (spec.positions_from) {
      hold(sorter_.exchange(positions, striped, Arrangement::blocked));
    } else if (spec.positions_to) {
      for (const Expr& position : sorter_.positions(Arrangement::blocked)) positions.push_back(tile.start + position);
      hold(positions);
    }
  }

  void sort_by(const Expr& shift, Arrangement arrangement) const {
    const Exprs places = sorter_.ranks(read(columns_[0]), shift);
    for (const Vars& column : columns_) {
      const Exprs moved = sorter_.exchange(read(column), places, arrangement);
      for (int i = 0; i < spec_.items; ++i) column[i] = moved[i];
    }
  }

  /// Declares the outputs, and writes the striped entries to the places that `place_of` gives for a key and its rank.
  void store(const Expr& count, const std::function<Expr(const Expr&, const Expr&)>& place_of) const {
    const Buffer out = spec_.writes_keys ? output("out", spec_.to ? spec_.to->dtype : spec_.key_dtype) : Buffer();
    const Buffer positions = spec_.positions_to ? output("out_positions", *spec_.positions_to) : Buffer();
    const Exprs ranks = sorter_.positions(Arrangement::striped);
    for (int i = 0; i < spec_.items; ++i) {
      const Expr key = columns_[0][i], place = place_of(key, ranks[i]);
      when(ranks[i] < count, [&] {
        if (spec_.writes_keys) out.store(place, spec_.to ? spec_.to->decode(key) : key);
        if (spec_.positions_to) positions.store(place, columns_[1][i]);
      });
    }
  }

 private:
  void hold(const Exprs& values) {
    Vars& column = columns_.emplace_back();
    for (const Expr& value : values) column.emplace_back(value, columns_.size() == 1 ? "key" : "position");
  }

  const RadixSpec& spec_;
  TileSorter sorter_;
  std::vector<Vars> columns_;
};

void tile_kernel(const RadixSpec& spec) {
  set_workgroup_size(spec.threads);
  const Tile tile(spec);
  const Expr first_shift = scalar("first_shift", int32), last_shift = scalar("last_shift", int32);
  const Entries entries(spec, tile);
  for (auto shift : loop(first_shift, last_shift, TileSorter::digit_bits, {.unroll = 1})) {
    entries.sort_by(shift, Arrangement::blocked);
  }
  entries.sort_by(last_shift, Arrangement::striped);
  entries.store(tile.count, [&](const Expr& /*key*/, const Expr& rank) { return tile.row * tile.length + rank; });
}

void count_kernel(const RadixSpec& spec) {
  set_workgroup_size(digits);
  const Tile tile(spec);
  const Expr shift = scalar("shift", int32);
  const Buffer counts = output("counts", int32);
  const Shared<int> histogram(digits, {.name = "histogram"});
  const Exprs keys = load_keys(spec, tile);
  histogram.store(local_id(), 0);
  barrier();
  for (int i = 0; i < spec.items; ++i) {
    when(local_id() + i * digits < tile.count, [&] { histogram.atomic(Atomic::add, digit_of(keys[i], shift), 1); });
  }
  barrier();
  counts.store(global_id(spec.index_dtype), histogram.load(local_id()));
}

void scatter_kernel(const RadixSpec& spec) {
  set_workgroup_size(digits);
  const Tile tile(spec);
  const Expr shift = scalar("shift", int32);
  const Buffer offsets = input("offsets", spec.index_dtype);
  const auto before_tile = [&](const Expr& index) {
    return offsets.load((tile.row * (tile.tiles + 1) + index) * digits + local_id());
  };
  const Expr earlier = before_tile(tile.tile), own = before_tile(tile.tile + 1) - earlier;
  const Expr in_row = before_tile(tile.tiles);
  const Entries entries(spec, tile);

  // For each digit, the place of its entries in the result, less their rank in the sorted tile.
  const Memory moves = shared_memory(spec.index_dtype, digits, {.name = "moves"});
  moves.store(local_id(), tile.row * tile.length + earlier + workgroup_exclusive_sum(in_row - own).before);
  entries.sort_by(shift, Arrangement::blocked);
  entries.sort_by(shift + TileSorter::digit_bits, Arrangement::striped);
  entries.store(tile.count, [&](const Expr& key, const Expr& rank) { return moves.load(digit_of(key, shift)) + rank; });
}

int items_for(const Sorting& sorting) {
  if (sorting.x.device().info().max_shared_bytes < (32 << 10)) return runtime::choose("sort.items", 9, {3, 9});
  const bool is_light = itemsize(sorting.x.dtype()) < 8 && sorting.x.shape(1) > 32 * 9;
  return runtime::choose("sort.items", is_light ? 17 : 9, {3, 9, 13, 17});
}

/// For a kernel that reads x and writes the result.
RadixSpec whole_sort(const Sorting& sorting) {
  const Coding coding = Coding::of(sorting);
  RadixSpec spec{.key_dtype = sort_key_dtype(coding.dtype),
                 .from = coding,
                 .writes_keys = !sorting.gives_positions,
                 .index_dtype = index_dtype({sorting.x, sorting.result}),
                 .items = items_for(sorting)};
  if (sorting.gives_positions) {
    spec.positions_to = sorting.result.dtype();
  } else {
    spec.to = coding;
  }
  return spec;
}

/// What lies between two passes.
struct Buffers {
  Array keys{}, positions{};
};

void run_pass(const RadixSpec& spec, int shift, const Buffers& from, const Buffers& to) {
  const Device device = from.keys.device();
  const std::int64_t rows = from.keys.shape(0), length = from.keys.shape(1);
  const std::int64_t tiles = ceil_div(length, std::int64_t{digits} * spec.items);
  const Array counts = empty({rows, tiles, digits}, {int32, device});
  const RadixSpec counting{spec.key_dtype, spec.from, {}, {}, {}, true, spec.index_dtype, digits, spec.items};
  Kernel("sort_count", count_kernel).launch(device, counting, rows * tiles, {length, tiles, shift, counts, from.keys});
  Arguments arguments{length, tiles, shift, scan::offsets_of(counts, spec.index_dtype)};
  for (const Array& array : {from.keys, from.positions, to.keys, to.positions}) {
    if (array.defined()) arguments.emplace_back(array);
  }
  Kernel("sort_scatter", scatter_kernel).launch(device, spec, rows * tiles, arguments);
}

}  // namespace

std::int64_t longest_tile(const Sorting& sorting) { return std::int64_t{digits} * items_for(sorting); }

void sort_in_tiles(const Sorting& sorting) {
  const std::int64_t length = sorting.x.shape(1);
  RadixSpec spec = whole_sort(sorting);
  spec.threads = std::max(power_of_two_up_to(ceil_div(length, spec.items)), 32);
  const auto [first, last] = bit_range(sorting);
  const int last_shift = (last - 1) / TileSorter::digit_bits * TileSorter::digit_bits;
  Kernel("sort_tiles", tile_kernel)
      .launch(sorting.x.device(), spec, sorting.x.shape(0), {length, 1, first, last_shift, sorting.x, sorting.result});
}

void sort_in_passes(const Sorting& sorting) {
  const Array &x = sorting.x, &result = sorting.result;
  const RadixSpec whole = whole_sort(sorting);
  const auto [first, last] = bit_range(sorting);
  const auto passes = static_cast<int>(ceil_div(last - first, pass_bits));
  // Passes alternate between two buffers, of which the result can be one.
  const bool result_holds_keys = !sorting.gives_positions && itemsize(x.dtype()) == itemsize(whole.key_dtype);
  Buffers from{x};
  for (int pass = 0; pass < passes; ++pass) {
    RadixSpec spec = whole;
    if (pass > 0) spec.from.reset();
    if (from.positions.defined()) spec.positions_from = from.positions.dtype();
    const int later_passes = passes - 1 - pass;
    Buffers to = sorting.gives_positions ? Buffers{.positions = result} : Buffers{.keys = result};
    if (later_passes > 0) {
      to.keys = result_holds_keys && later_passes % 2 == 0
                    ? runtime::reinterpret(result, spec.key_dtype, result.shape(), result.strides())
                    : empty_like(x, {spec.key_dtype});
      spec.writes_keys = true;
      spec.to.reset();
      if (sorting.gives_positions) {
        to.positions = empty_like(x, {spec.index_dtype});
        spec.positions_to = spec.index_dtype;
      }
    }
    run_pass(spec, first + pass * pass_bits, from, to);
    from = to;
  }
}

}  // namespace warploom::ops::sorting
