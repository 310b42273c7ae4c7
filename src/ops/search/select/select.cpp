#include "ops/search/select/select.hpp"

#include <algorithm>
#include <numeric>

#include "blocks/sm90/instructions.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/search/select/radix.hpp"
#include "ops/search/select/values.hpp"
#include "runtime/choice.hpp"
#include "warploom/kernel/collectives.hpp"
#include "warploom/kernel/sort.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::search {
namespace {

/// Entries that a thread loads at once.
constexpr int items = 4;

struct SelectSpec {
  enum class Source : std::uint8_t { entries, smallest_values, largest_values };
  Source source;
  DType dtype;
  DType index_dtype;
  DType offset_dtype;
  int threads;
  int capacity;
  /// Whether a first look at some of the entries sets the bar.
  bool aims;
  /// Whether a thread loads its values as one vector.
  bool vector;
  auto operator<=>(const SelectSpec&) const = default;
};
using Source = SelectSpec::Source;

void select_kernel(const SelectSpec& spec) {
  set_workgroup_size(spec.threads);
  const DType keys_dtype = key_dtype(spec.dtype);
  const Buffer source = input("source", spec.dtype);
  const Buffer source_indices = spec.source == Source::entries ? input("source_indices", spec.index_dtype) : Buffer();
  const Buffer keys = output("keys", keys_dtype);
  const Buffer indices = output("indices", spec.index_dtype);
  const Expr row_stride = scalar("row_stride", spec.offset_dtype);
  const Expr stride = scalar("stride", spec.offset_dtype);
  const Expr length = scalar("length", spec.offset_dtype);
  const Expr part_length = scalar("part_length", int32);
  const Expr parts = scalar("parts", int32);
  const Expr k = scalar("k", int32);
  const Expr first_index = scalar("first_index", spec.index_dtype);
  const Expr leap = scalar("leap", int32);
  sm90::await_earlier_kernels();

  const auto wide = [&](const Expr& x) { return cast(x, spec.offset_dtype); };
  const Expr first = wide(group_id() % parts) * wide(part_length);
  const Expr count = cast(min(length - first, wide(part_length)), int32);
  const Expr start = wide(group_id() / parts) * row_stride + first * stride;
  const Entry none = no_entry(keys_dtype, spec.index_dtype);
  const auto load_items = [&](const Expr& round) {
    std::vector<Entry> entries;
    const Expr own_first = round + local_id() * (spec.vector ? items : 1);
    const Exprs run = spec.vector ? source.load_vector(start + wide(min(own_first, count - items)), items) : Exprs();
    for (int i = 0; i < items; ++i) {
      const Expr position = own_first + i * (spec.vector ? 1 : spec.threads);
      const Expr place = start + wide(min(position, count - 1)) * stride;
      const Entry entry =
          spec.source == Source::entries
              ? Entry{source[place], source_indices[place]}
              : Entry{key_of_value(spec.vector ? run[i] : source.load(place), spec.source == Source::largest_values),
                      cast(first + wide(position), spec.index_dtype)};
      const Expr inside = (spec.vector ? own_first : position) < count;
      entries.push_back({select(inside, entry.key, none.key), select(inside, entry.index, none.index)});
    }
    return entries;
  };

  const int offers = items * spec.threads;
  const Shortlist list(keys_dtype, spec.index_dtype, spec.capacity, k);
  if (spec.aims) {
    const Var key(none.key, "sample_key");
    const Var index(none.index, "sample_index");
    // About k * rounds / samples entries then pass the bar. The samples include both ends.
    const Expr last = (count - 1) / offers;
    const Expr samples = min(min(min(last, 1 << 12) * k / 128 + 2, 16), last + 1);
    for (auto sample : loop(0, samples, 1, {.unroll = 2})) {
      const Expr round = sample * last / max(samples - 1, 1) * offers;
      Entry best{key, index};
      for (const Entry& entry : load_items(round)) best = better_of(best, entry);
      key = best.key;
      index = best.index;
    }
    list.aim({key, index});
  }
  const Var<int> round(0, "round");
  for_rounds(0, part_length, offers, [&](const Expr& /*done*/) {
    const std::vector<Entry> entries = load_items(round);
    round = select(round < part_length - leap, round + leap, round - (part_length - leap));
    list.make_room(offers);
    Exprs own_keys;
    for (const Entry& entry : entries) own_keys.push_back(entry.key);
    when(tree_reduce(own_keys, [](const Expr& a, const Expr& b) { return min(a, b); }) <= list.bar().key, [&] {
      for (const Entry& entry : entries) list.offer(true, entry);
    });
  });
  list.store(keys, indices, wide(group_id()) * wide(k), k, first_index);
}

/// One round of selection on [rows, length] values, or entries if `indices` is given. Returns the runs that are left to
/// merge, or nothing if it could fill `best`.
Ranking select_parts(Source source, const Array& x, const Array& indices, const Ranking& best,
                     std::int64_t first_index = 0) {
  const DeviceInfo& device = x.device().info();
  const std::int64_t rows = x.shape(0), length = x.shape(1), k = best.keys.shape(1);
  const int longest = Shortlist::longest(device);
  const int kept = static_cast<int>(std::min<std::int64_t>(k, longest));
  const int usual_threads = length <= 1024 && k <= 128 && device.vector_bytes != 0 ? 32 : 256;
  const int threads = std::min(runtime::choose("topk.threads", usual_threads, {32, 64, 128, 256}), longest / items);
  const int offers = items * threads;
  const int capacity = Shortlist::capacity_for(device, kept, offers);

  std::int64_t part_length = longest;
  if (k <= longest) {
    const std::int64_t wanted_parts = ceil_div(std::int64_t{device.compute_units} * (device.is_gpu ? 8 : 1), rows);
    const std::int64_t rounds = device.max_loop_iterations / 2 / (Shortlist::sort_iterations(capacity, threads) + 2);
    part_length = std::max({ceil_div(length, wanted_parts), 8 * k, std::int64_t{16} * offers});
    part_length = std::min<std::int64_t>(part_length, rounds > 0 ? rounds * offers : 1 << 30);
  }
  part_length = round_up(std::min(part_length, length), offers);
  const std::int64_t parts = ceil_div(length, part_length);
  const bool finishes = parts == 1 && k <= longest;
  const Ranking out = finishes ? best : best.like({rows, parts, kept});
  const bool aims = 2 * kept <= threads && length > threads;

  Arguments arguments{x};
  if (indices.defined()) arguments.emplace_back(indices);
  arguments.insert(arguments.end(),
                   {out.keys, out.indices, rows == 1 ? 0 : x.stride(0), length == 1 ? 0 : x.stride(1), length,
                    part_length, parts, kept, first_index, leap_through(part_length / offers) * offers});
  const bool vector = source != Source::entries && ValuesSpec::of(x, true).vector == items;
  const SelectSpec spec{source, x.dtype(), best.indices.dtype(), index_dtype({x, out.keys}), threads, capacity,
                        aims,   vector};
  Kernel("topk_select", select_kernel).launch(x.device(), spec, rows * parts, arguments);
  return finishes ? Ranking{} : out;
}

struct MergeSpec {
  DType key_dtype;
  DType index_dtype;
  DType offset_dtype;
  auto operator<=>(const MergeSpec&) const = default;
};

/// Merges neighbouring runs. A thread takes one entry, and finds by bisection how many of the other run's precede it.
void merge_kernel(const MergeSpec& spec) {
  const Buffer source_keys = input("source_keys", spec.key_dtype);
  const Buffer source_indices = input("source_indices", spec.index_dtype);
  const Buffer keys = output("keys", spec.key_dtype);
  const Buffer indices = output("indices", spec.index_dtype);
  const Expr runs = scalar("runs", spec.offset_dtype);
  const Expr length = scalar("length", spec.offset_dtype);
  const Expr width = scalar("width", spec.offset_dtype);
  const Expr threads = scalar("threads", spec.offset_dtype);
  sm90::await_earlier_kernels();

  const Expr thread = global_id(spec.offset_dtype);
  when(thread < threads, [&] {
    const Expr pairs = (runs + 1) >> 1;
    const Expr per_pair = max(2 * length, width);
    const Expr pair = thread / per_pair;
    const Expr position = thread % per_pair;
    const Expr first_run = pair % pairs * 2;
    const Expr start = (pair / pairs * runs + first_run) * length;
    const Expr present = min(runs - first_run, 2) * length;

    const Entry none = no_entry(spec.key_dtype, spec.index_dtype);
    const Var key(none.key, "key");
    const Var index(none.index, "index");
    const Var place(position, "place");
    when(position < present, [&] {
      const Entry own{source_keys[start + position], source_indices[start + position]};
      const Expr is_first = position < length;
      const Expr other_start = select(is_first, start + length, start);
      const Var low(constant(0, spec.offset_dtype), "low");
      const Var high(present - length, "high");
      loop_while([&] { return low < high; },
                 [&] {
                   const Expr middle = low + ((high - low) >> 1);
                   const Entry other{source_keys[other_start + middle], source_indices[other_start + middle]};
                   const Expr before = select(is_first, precedes(other, own), !precedes(own, other));
                   low = select(before, middle + 1, low);
                   high = select(before, high, middle);
                 });
      key = own.key;
      index = own.index;
      place = select(is_first, position, position - length) + low;
    });
    when(place < width, [&] {
      keys.store(pair * width + place, key);
      indices.store(pair * width + place, index);
    });
  });
}

/// Returns the runs that are left to merge, or nothing if it could fill `best`.
Ranking merge_pairs(const Ranking& source, const Ranking& best) {
  const std::int64_t rows = source.keys.shape(0), runs = source.keys.shape(1), length = source.keys.shape(2);
  const std::int64_t k = best.keys.shape(1), pairs = ceil_div(runs, 2);
  const std::int64_t width = pairs == 1 ? k : std::min(2 * length, k);
  const Ranking out = pairs == 1 ? best : best.like({rows, pairs, width});
  const std::int64_t threads = rows * pairs * std::max(2 * length, width);
  const MergeSpec spec{best.keys.dtype(), best.indices.dtype(), threads < (1 << 30) ? int32 : int64};
  Kernel("topk_merge", merge_kernel)
      .launch(best.keys.device(), spec, ceil_div(threads, 256),
              {source.keys, source.indices, out.keys, out.indices, runs, length, width, threads});
  return pairs == 1 ? Ranking{} : out;
}

}  // namespace

Ranking Ranking::allocate(const Shape& shape, DType key_dtype, DType index_dtype, Device device) {
  return {empty(shape, {key_dtype, device}), empty(shape, {index_dtype, device})};
}

std::int64_t scratch_budget(const DeviceInfo& device) {
  const std::int64_t budget = std::int64_t{runtime::choose("search.scratch_kib", 64 << 10, {64 << 10, 16})} << 10;
  return std::min(budget, device.max_buffer_bytes / 2);
}

std::int64_t leap_through(std::int64_t places) {
  std::int64_t leap = places * 5 / 8;
  while (std::gcd(leap, places) != 1) ++leap;
  return leap;
}

DType key_dtype(DType dtype) { return sort_key_dtype(dtype); }

void merge_runs(Ranking runs, const Ranking& best) {
  // Sorting many long runs again takes longer than a launch for each level of pairs.
  const std::int64_t k = best.keys.shape(1);
  const bool by_list = k <= 256 && runtime::choose("topk.merge_by_list", k <= 64, {0, 1}) != 0;
  while (runs.keys.defined()) {
    const Shape flat{runs.keys.shape(0), -1};
    runs = by_list && runs.keys.shape(1) > 2
               ? select_parts(Source::entries, reshape(runs.keys, flat), reshape(runs.indices, flat), best)
               : merge_pairs(runs, best);
  }
}

void select_values(const Array& x, bool largest, const Ranking& best, std::int64_t first_index) {
  const DeviceInfo& device = x.device().info();
  const std::int64_t length = x.shape(1), k = best.keys.shape(1);
  const bool sorts_all = k > Shortlist::longest(device);
  // Radix selection reads a row about five times, and a list is sorted the more often, the larger k's share of it.
  const bool list_is_slow = x.shape(0) < 2 * device.compute_units || k > 256 ? k > 128 : length < 384 * k;
  const bool suits_radix = 4 * k <= 3 * length && (sorts_all || (list_is_slow && length > 512));
  const bool by_radix =
      k <= length && length <= ValueRows::longest && runtime::choose("topk.radix", suits_radix, {0, 1}) != 0;
  const std::int64_t listed = by_radix ? k : sorts_all ? length : 0;
  const std::int64_t batch = listed > 0 ? std::max<std::int64_t>(scratch_budget(device) / 16 / listed, 1) : 1 << 24;
  for (std::int64_t first = 0; first < x.shape(0); first += batch) {
    const Array rows = x.slice(0, first, first + batch);
    const Ranking out = best.rows(first, batch);
    if (by_radix) {
      const Ranking unsorted = best.like(out.keys.shape());
      select_unsorted(rows, largest, unsorted);
      merge_runs(select_parts(Source::entries, unsorted.keys, unsorted.indices, out, first_index), out);
    } else {
      merge_runs(select_parts(largest ? Source::largest_values : Source::smallest_values, rows, {}, out, first_index),
                 out);
    }
  }
}

}  // namespace warploom::ops::search
