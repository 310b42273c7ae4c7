#include "warploom/kernel/tiles/fragment.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "blocks/tiles/boxes.hpp"
#include "blocks/tiles/layouts.hpp"
#include "blocks/variables.hpp"
#include "core/require.hpp"
#include "lang/matrix.hpp"

namespace warploom::kernel::tiles {
namespace {

using Kind = MatrixUnit::Kind;

bool is_opaque(const MatrixUnit& unit) { return unit.kind == Kind::opaque; }
bool hides_layouts(const MatrixUnit& unit) { return is_opaque(unit) && unit.sums.thread_bits.empty(); }

/// Whether the thread that has a sum is the one that needs it in the first operand of another product.
bool passes_in_registers(const MatrixUnit& unit) {
  return !hides_layouts(unit) && unit.a.thread_bits == unit.sums.thread_bits;
}

/// An opaque unit's sums are read back in runs of up to four, by threads that go through the block in row-major order.
FragmentLayout visible_layout(const MatrixUnit& unit) {
  if (!hides_layouts(unit)) return unit.sums;
  const int run = std::min({4, unit.rows * unit.columns / unit.threads, unit.columns});
  FragmentLayout layout;
  for (int n = 1; n < unit.rows * unit.columns; n *= 2) {
    (n >= run && n < run * unit.threads ? layout.thread_bits : layout.slot_bits)
        .push_back({n / unit.columns, n % unit.columns});
  }
  return layout;
}

/// The different values, in rising order, that one coordinate takes over a thread's slots in `blocks` blocks.
std::vector<int> offsets_of(const FragmentLayout& layout, int Step::* coordinate, int blocks, int block_length) {
  std::vector<int> offsets;
  for (int block = 0; block < blocks; ++block) {
    for (int slot = 0; slot < layout.slots(); ++slot) {
      offsets.push_back(block * block_length + position_of(layout.slot_bits, slot).*coordinate);
    }
  }
  std::sort(offsets.begin(), offsets.end());
  offsets.erase(std::unique(offsets.begin(), offsets.end()), offsets.end());
  return offsets;
}

int place_in(const std::vector<int>& offsets, int offset) {
  return static_cast<int>(std::find(offsets.begin(), offsets.end(), offset) - offsets.begin());
}

/// In every layout of sums, the bits of a lane that move across a row are neighbours.
Team row_team_of(const FragmentLayout& layout) {
  Team team;
  for (const Step& step : layout.thread_bits) {
    if (step.column != 0) team.size *= 2;
    if (team.size == 1) team.stride *= 2;
  }
  return team;
}

void require_no(const Accumulate& accumulate) {
  require(!accumulate,
          "tiles: a matrix unit adds only products; to accumulate in another way, use Unit::multiply_adds");
}

}  // namespace

Fragment map(Fragment fragment, const std::function<Expr(const Expr&, const Expr&, const Expr&)>& function) {
  for (int i = 0; i < fragment.row_count(); ++i) {
    for (int j = 0; j < fragment.column_count(); ++j)
      fragment.at(i, j) = function(fragment.at(i, j), fragment.rows[i], fragment.columns[j]);
  }
  return fragment;
}

Exprs reduce_rows(const Fragment& fragment, const Combine& combine) {
  Exprs own;
  for (int i = 0; i < fragment.row_count(); ++i) {
    own.push_back(tree_reduce(Exprs(&fragment.at(i, 0), &fragment.at(i, 0) + fragment.column_count()), combine));
  }
  return team_reduce_each(fragment.row_team, own, combine);
}

void store(const SharedTile& destination, const Fragment& fragment) {
  const SharedTile tile = destination.layout.along == Along::k ? destination : destination.transposed();
  const DType dtype = tile.layout.dtype;
  const int per_word = tile.layout.per_word(), run = std::min(fragment.run, 16 / itemsize(dtype));
  // Where a run is shorter than a word, the first of the threads that share the word collects it.
  const int sharers = std::max(per_word / run, 1);
  const Team& team = fragment.row_team;
  require<Unsupported>(sharers == 1 || (sharers <= team.size && sharers * team.stride <= target().subgroup_width),
                       "tiles: a fragment with runs of {} cannot be stored as {}", run, dtype);
  for (int i = 0; i < fragment.row_count(); ++i) {
    for (int j = 0; j < fragment.column_count(); j += run) {
      Exprs elements(&fragment.at(i, j), &fragment.at(i, j) + run), words;
      for (int gap = 1; gap < sharers; gap *= 2) {
        for (int n = 0; n < gap * run; ++n) elements.push_back(shuffle_xor(elements[n], gap * team.stride));
      }
      for (int n = 0; n < run; n += per_word) words.push_back(pack_word(std::span(&elements[n], per_word), dtype));
      const auto put = [&] { tile.memory.store_vector(tile.word_index(fragment.rows[i], fragment.columns[j]), words); };
      sharers == 1 ? put() : void(when(team.member() % sharers == 0, put));
    }
  }
  if (tile.layout.kind == TileLayout::Kind::boxed) sm90::fence_shared_accesses();
}

TileLayout Partition::operand_layout(const DeviceInfo& device, int lines, int depth, Along along) const {
  TileLayout layout = TileLayout::for_unit(unit.on(device), lines, depth, along);
  if (by_warpgroups) layout.kind = TileLayout::Kind::boxed;
  require(!by_warpgroups || std::min(lines, depth) >= box_side,
          "tiles: warpgroups multiply tiles of at least {0} by {0}; got {1} by {2}", box_side, lines, depth);
  return layout;
}

Partition::ThreadShare Partition::share(const DeviceInfo& device) const {
  const MatrixUnit& hardware = unit.on(device);
  const FragmentLayout staged = hides_layouts(hardware) ? visible_layout(hardware) : FragmentLayout();
  const FragmentLayout& layout = hides_layouts(hardware) ? staged : hardware.sums;
  const auto row_bits =
      std::count_if(layout.slot_bits.begin(), layout.slot_bits.end(), [](Step step) { return step.row != 0; });
  return {rows / subgroups_down / hardware.rows << row_bits,
          columns / subgroups_across / hardware.columns * (layout.slots() >> row_bits), run_of(layout)};
}

int Partition::store_width(const DeviceInfo& device, DType dtype) const {
  return std::min(share(device).run, 16 / itemsize(dtype));
}

int Partition::staging_bytes(const DeviceInfo& device) const {
  const MatrixUnit& hardware = unit.on(device);
  return hides_layouts(hardware) ? subgroups() * hardware.rows * hardware.columns * 4 : 0;
}

int Partition::operand_bytes(const DeviceInfo& device) const {
  const MatrixUnit& hardware = unit.on(device);
  return passes_in_registers(hardware) ? 0 : TileLayout::for_unit(hardware, rows, columns).bytes();
}

Sums::Sums(const Partition& partition, std::optional<Staging> staging, const Expr& subgroup)
    : partition_(partition),
      unit_(partition.unit.on(target())),
      layout_(visible_layout(unit_)),
      row_blocks_(partition.rows / std::max(partition.subgroups_down * unit_.rows, 1)),
      column_blocks_(partition.columns / std::max(partition.subgroups_across * unit_.columns, 1)),
      row_pitch_(partition.by_warpgroups ? box_side : unit_.rows),
      column_pitch_(unit_.columns) {
  require(row_blocks_ > 0 && column_blocks_ > 0 &&
              row_blocks_ * partition.subgroups_down * unit_.rows == partition.rows &&
              column_blocks_ * partition.subgroups_across * unit_.columns == partition.columns,
          "tiles: {} by {} sums do not divide among {} by {} subgroups in blocks of {} by {}", partition.rows,
          partition.columns, partition.subgroups_down, partition.subgroups_across, unit_.rows, unit_.columns);
  require(subgroup.defined() || workgroup_size() == partition.threads(target()),
          "tiles: these sums need a workgroup of {} threads, not {}", partition.threads(target()), workgroup_size());
  require(!partition.by_warpgroups ||
              (target().capabilities.warpgroup_mma && partition.unit.is_hardware() && unit_.operand_dtype != float64 &&
               partition.subgroups_down % 4 == 0 && partition.subgroups_across == 1 && partition.columns <= 256),
          "tiles: by_warpgroups needs a unit that has_warpgroups, and subgroups in fours, each with whole rows of at "
          "most 256 columns");
  subgroup_ = subgroup.defined()        ? subgroup
              : partition.by_warpgroups ? sm90::warp_index()
                                        : local_id() >> std::countr_zero(static_cast<unsigned>(unit_.threads));
  const Expr down = subgroup_ / partition.subgroups_across, across = subgroup_ % partition.subgroups_across;
  if (!partition.unit.is_hardware()) {
    // The patches take their blocks in turn, so that all threads on an axis take its runs in turn.
    row_pitch_ *= partition.subgroups_down;
    column_pitch_ *= partition.subgroups_across;
    first_row_ = down * unit_.rows;
    first_column_ = across * unit_.columns;
  } else if (partition.by_warpgroups && row_blocks_ > 1) {
    first_row_ = warpgroup() * (row_blocks_ * box_side) + (subgroup_ & 3) * unit_.rows;
    first_column_ = constant(0, int32);
  } else {
    first_row_ = down * (row_blocks_ * unit_.rows);
    first_column_ = across * (column_blocks_ * unit_.columns);
  }
  slots_ = make_vars(row_blocks_ * column_blocks_ * layout_.slots(), constant(0, unit_.sum_dtype), "sum");
  const int least = partition.staging_bytes(target());
  if (least == 0) return;
  staging_ = staging ? *staging : Staging{shared_memory(uint32, least / 4, {.name = "staging"}), least};
  require(staging_.bytes >= least, "tiles: these sums need {} bytes of staging memory; got {}", least, staging_.bytes);
}

Operand Sums::load(const SharedTile& tile, bool is_a, int k) const {
  const TileLayout& layout = tile.layout;
  const int lines = is_a ? partition_.rows : partition_.columns;
  require(layout.dtype == unit_.operand_dtype && layout.lines == lines && k % unit_.depth == 0 &&
              k + unit_.depth <= layout.depth,
          "tiles: {} must have {} lines of {}, and a depth that is a multiple of {}; got {} lines of {}, {} deep",
          is_a ? "a" : "b", lines, unit_.operand_dtype, unit_.depth, layout.lines, layout.dtype, layout.depth);
  const Expr& first_line = is_a ? first_row_ : first_column_;
  const int block_lines = is_a ? row_pitch_ : column_pitch_, count = is_a ? row_blocks_ : column_blocks_;
  Operand operand{{}, tile, k};
  if (partition_.by_warpgroups) {
    require(layout.kind == TileLayout::Kind::boxed && (is_half(layout.dtype) || layout.along == Along::k),
            "tiles: warpgroups read only boxed tiles, as from Partition::operand_layout, and transpose only halves");
    return operand;
  }
  if (!is_opaque(unit_)) {
    operand.blocks = load_blocks(unit_, is_a ? unit_.a : unit_.b, tile, first_line, block_lines, count, k);
    return operand;
  }
  require(!layout.is_swizzled(), "tiles: an opaque unit cannot read a swizzled tile; use TileLayout::for_unit");
  for (int block = 0; block < count; ++block)
    operand.blocks.push_back({tile.word_index(first_line, 0, block * block_lines, k)});
  return operand;
}

Operand Sums::load_a(const SharedTile& a, int k) const { return load(a, true, k); }
Operand Sums::load_b(const SharedTile& b, int k) const { return load(b, false, k); }

const Vars& Sums::slots() const {
  if (partition_.by_warpgroups) sm90::wgmma_wait(0, slots_);
  return slots_;
}

void Sums::clear() const { kernel::assign(slots_, Exprs(slots_.size(), constant(0, unit_.sum_dtype))); }

void Sums::overwrite_unless(const Expr& keeps) const {
  require(partition_.by_warpgroups, "tiles: only sums that are by_warpgroups can be overwritten; clear others");
  keeps_.assign(row_blocks_, keeps);
}

Expr Sums::warpgroup() const { return partition_.subgroups_down > 4 ? subgroup_ >> 2 : Expr(0); }

void Sums::start_product(const Operand& a, const Operand& b) const {
  const sm90::SharedOperand right = warpgroup_operand(b.tile, 0, 0, b.k);
  const int count = slot_count() / row_blocks_;
  for (int block = 0; block < row_blocks_; ++block) {
    if (!a.blocks.empty() && a.blocks[block].empty()) continue;
    const auto sums = std::span(slots_).subspan(block * count, count);
    const Expr keeps = keeps_.empty() ? Expr(1) : std::exchange(keeps_[block], 1);
    if (a.blocks.empty()) {
      const sm90::SharedOperand left = warpgroup_operand(a.tile, warpgroup() * row_blocks_, block * box_side, a.k);
      sm90::wgmma(unit_.operand_dtype, sums, left, right, keeps);
    } else {
      sm90::wgmma(unit_.operand_dtype, sums, a.blocks[block], right, keeps);
    }
  }
}

void Sums::multiply_add(const Operand& a, const Operand& b, const Accumulate& accumulate) const {
  const int row_run = unit_.a.slots(), column_run = unit_.b.slots(), columns = column_blocks_ * column_run;
  for (int i = 0; i < row_blocks_ * row_run; ++i) {
    for (int n = 0; n < columns; ++n) {
      // To and fro, so that each product has a register in common with the last.
      const int j = i % 2 == 0 ? n : columns - 1 - n;
      const int block = i / row_run * column_blocks_ + j / column_run;
      const Var<>& sum = slots_[(block * row_run + i % row_run) * column_run + j % column_run];
      sum = accumulate(a.blocks[i / row_run][i % row_run], b.blocks[j / column_run][j % column_run], sum);
    }
  }
}

void Sums::mma(const Planes& a, const Planes& b, const Accumulate& accumulate) const {
  if (partition_.by_warpgroups) {
    require_no(accumulate);
    if (keeps_.empty()) sm90::settle(slots_);
    sm90::wgmma_fence();
  }
  for (std::size_t order = a.size(); order-- > 0;) {
    for (std::size_t plane = 0; plane <= order; ++plane) {
      for (std::size_t slice = 0; slice < a[plane].size(); ++slice) {
        const Operand &left = a[plane][slice], &right = b[order - plane][slice];
        partition_.by_warpgroups ? start_product(left, right) : mma(left, right, accumulate);
      }
    }
  }
  if (partition_.by_warpgroups) sm90::wgmma_commit();
}

void Sums::mma(const Operand& a, const Operand& b, const Accumulate& accumulate) const {
  if (!partition_.unit.is_hardware()) return multiply_add(a, b, accumulate ? accumulate : matrix::multiply_add);
  require_no(accumulate);
  if (partition_.by_warpgroups) return mma(Planes{{a}}, Planes{{b}});
  if (is_opaque(unit_)) {
    const auto in_place = [](const Operand& x) {
      lang::SharedBlocks blocks{x.tile.memory,
                                {},
                                x.tile.layout.pitch_bytes() / itemsize(x.tile.memory.dtype()),
                                x.tile.layout.along == Along::lines};
      for (const Exprs& block : x.blocks) blocks.indices.push_back(block[0]);
      return blocks;
    };
    const bool is_held = a.tile.layout.lines == 0;
    if (is_held) return lang::mma(partition_.unit.index, slots_, a.blocks, in_place(b));
    return lang::mma(partition_.unit.index, slots_, in_place(a), in_place(b));
  }
  for (int i = 0; i < row_blocks_; ++i) {
    for (int j = 0; j < column_blocks_; ++j) {
      const auto sums = std::span(slots_).subspan((i * column_blocks_ + j) * layout_.slots(), layout_.slots());
      lang::mma(partition_.unit.index, sums, a.blocks[i], b.blocks[j]);
    }
  }
}

void Sums::mma(const SharedTile& a, const SharedTile& b) const {
  require(a.layout.depth == b.layout.depth, "tiles: a is {} deep and b {}; they must be equal", a.layout.depth,
          b.layout.depth);
  Planes left(1), right(1);
  for (int k = 0; k < a.layout.depth; k += unit_.depth) {
    right[0].push_back(load_b(b, k));
    left[0].push_back(load_a(a, k));
    if (!partition_.by_warpgroups) mma(left[0].back(), right[0].back());
  }
  if (partition_.by_warpgroups) mma(left, right);
}

void Sums::mma(const Fragment& a, const SharedTile& b) const {
  const int depth = b.layout.depth;
  const std::vector<int> rows = offsets_of(layout_, &Step::row, row_blocks_, row_pitch_);
  const std::vector<int> columns = offsets_of(layout_, &Step::column, depth / unit_.columns, unit_.columns);
  require(partition_.subgroups_across == 1 && a.rows.size() == rows.size() && a.columns.size() == columns.size(),
          "tiles: a fragment to multiply must come from {} by {} sums, with one subgroup across in both products",
          partition_.rows, depth);
  if (!passes_in_registers(unit_)) {
    const SharedTile staged = SharedTile::allocate(TileLayout::for_unit(unit_, partition_.rows, depth), "operand");
    store(staged, a);
    barrier();
    mma(staged, b);
    return barrier();
  }
  Planes left(1), right(1);
  for (int k = 0; k < depth; k += unit_.depth) {
    Operand& held = left[0].emplace_back();
    for (int block = 0; block < row_blocks_; ++block) {
      Exprs& registers = held.blocks.emplace_back();
      Exprs elements;
      for (int slot = 0; slot < unit_.a.slots(); ++slot) {
        const Step at = position_of(unit_.a.slot_bits, slot);
        elements.push_back(a.at(place_in(rows, block * row_pitch_ + at.row), place_in(columns, k + at.column)));
        if (std::ssize(elements) < elements_per_word(unit_.operand_dtype)) continue;
        registers.push_back(as_register(unit_, pack_word(elements, unit_.operand_dtype)));
        elements.clear();
      }
      if (partition_.by_warpgroups) registers = sm90::settled(registers);
    }
    right[0].push_back(load_b(b, k));
    if (!partition_.by_warpgroups) mma(held, right[0].back());
  }
  if (partition_.by_warpgroups) mma(left, right);
}

Fragment Sums::positions(std::vector<int>& places) const {
  const std::vector<int> rows = offsets_of(layout_, &Step::row, row_blocks_, row_pitch_);
  const std::vector<int> columns = offsets_of(layout_, &Step::column, column_blocks_, column_pitch_);
  const Position own = position_of(layout_.thread_bits, local_id());
  Fragment fragment{{.run = run_of(layout_), .values = Exprs(slots_.size())}, row_team_of(layout_)};
  for (const int row : rows) fragment.rows.push_back(first_row_ + own.row + row);
  for (const int column : columns) fragment.columns.push_back(first_column_ + own.column + column);
  for (int n = 0; n < std::ssize(slots_); ++n) {
    const int block = n / layout_.slots();
    const Step at = position_of(layout_.slot_bits, n % layout_.slots());
    places.push_back(place_in(rows, block / column_blocks_ * row_pitch_ + at.row) * fragment.column_count() +
                     place_in(columns, block % column_blocks_ * column_pitch_ + at.column));
  }
  return fragment;
}

Fragment Sums::positions() const {
  std::vector<int> places;
  return positions(places);
}

void Sums::stage(const std::function<void(int, const Expr&)>& write,
                 const std::function<void(int, const Expr&)>& read) const {
  const int blocks = row_blocks_ * column_blocks_, block_size = unit_.rows * unit_.columns;
  const int at_once = std::min(staging_.bytes / partition_.staging_bytes(target()), blocks);
  for (int first = 0; first < blocks; first += at_once) {
    for (const auto* half : {&write, &read}) {
      for (int i = 0; i < at_once && first + i < blocks; ++i)
        (*half)(first + i, subgroup_ * (at_once * block_size) + i * block_size);
      barrier();
    }
  }
}

Fragment Sums::values(const Exprs& slots) const {
  if (hides_layouts(unit_)) {
    kernel::assign(slots_, slots);
    return values();
  }
  std::vector<int> places;
  Fragment fragment = positions(places);
  for (std::size_t n = 0; n < places.size(); ++n) fragment.values[places[n]] = slots.at(n);
  return fragment;
}

Fragment Sums::values() const {
  if (!hides_layouts(unit_)) return values(read(slots()));
  std::vector<int> places;
  Fragment fragment = positions(places);
  const int slots = layout_.slots(), run = fragment.run;
  const Expr own = (local_id() & (unit_.threads - 1)) * run;
  stage(
      [&](int block, const Expr& index) {
        lang::store_sums(partition_.unit.index, std::span(slots_).subspan(block * slots, slots),
                         {staging_.memory, {index}, unit_.columns});
      },
      [&](int block, const Expr& index) {
        for (int slot = 0; slot < slots; slot += run) {
          const Exprs words = staging_.memory.load_vector(index + own + slot * unit_.threads, run);
          for (int i = 0; i < run; ++i)
            fragment.values[places[block * slots + slot + i]] = bitcast(words[i], unit_.sum_dtype);
        }
      });
  return fragment;
}

void Sums::scale_rows(const Exprs& factors) const {
  // A slot lies in the same row in every block across, so one column of blocks carries the factors to all.
  Partition one_column = partition_;
  one_column.columns = partition_.subgroups_across * unit_.columns;
  one_column.by_warpgroups = false;
  const Sums carriers(one_column, staging_, subgroup_);
  std::vector<int> places;
  Fragment spread = carriers.positions(places);
  require(factors.size() == spread.rows.size(), "tiles: a thread has {} rows, but got {} factors", spread.rows.size(),
          factors.size());
  for (std::size_t n = 0; n < spread.values.size(); ++n) spread.values[n] = factors[n / spread.columns.size()];
  carriers.assign(spread);
  const std::size_t slots = layout_.slots();
  const Vars& sums = this->slots();
  const auto scale = [&] {
    for (std::size_t n = 0; n < sums.size(); ++n)
      sums[n] *= carriers.slots_[n / (column_blocks_ * slots) * slots + n % slots];
  };
  // Threads must not part ways over a cooperative matrix.
  if (is_opaque(unit_)) return scale();
  // In an online softmax most steps change no row's peak.
  Expr changes = constant(false, bool_);
  for (const Expr& factor : factors) changes = changes | (factor != 1);
  when(changes, scale);
}

void Sums::assign(const Fragment& fragment) const {
  require(fragment.values.size() == slots_.size(), "tiles: a thread has {} sums, but was assigned {}", slots_.size(),
          fragment.values.size());
  std::vector<int> places;
  const int slots = layout_.slots(), run = positions(places).run;
  if (!hides_layouts(unit_)) {
    const Vars& sums = this->slots();
    for (std::size_t n = 0; n < sums.size(); ++n) sums[n] = fragment.values[places[n]];
    return;
  }
  const Expr own = (local_id() & (unit_.threads - 1)) * run;
  stage(
      [&](int block, const Expr& index) {
        for (int slot = 0; slot < slots; slot += run) {
          Exprs words;
          for (int i = 0; i < run; ++i) {
            words.push_back(bitcast(cast(fragment.values[places[block * slots + slot + i]], unit_.sum_dtype),
                                    staging_.memory.dtype()));
          }
          staging_.memory.store_vector(index + own + slot * unit_.threads, words);
        }
      },
      [&](int block, const Expr& index) {
        lang::load_sums(partition_.unit.index, std::span(slots_).subspan(block * slots, slots),
                        {staging_.memory, {index}, unit_.columns});
      });
}

}  // namespace warploom::kernel::tiles
