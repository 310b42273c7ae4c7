#include "blocks/sm90/instructions.hpp"
#include "ops/reduce/walk.hpp"
#include "warploom/kernel/workgroup.hpp"

namespace warploom::ops::reduce {

using namespace kernel;

Walker::Walker(const Tiling& tiling)
    : tiling_(tiling),
      reduced_("reduced", tiling.reduced_rank, static_cast<int>(tiling.operands.size()), tiling.index),
      outers_("outer", tiling.outer_rank, static_cast<int>(tiling.operands.size()), tiling.index) {
  set_workgroup_size(tiling.threads);
  if (tiling.streaming) sm90::await_earlier_kernels();
  const DType index = tiling.index;
  const Divisor splits("splits", int32);
  outer_count_ = scalar("outer_count", index);
  length_ = scalar("length", index);
  units_ = scalar("units", index);
  splits_ = cast(splits.value(), index);
  member_ = cast(team().member(), index);

  // Neighbouring workgroups take neighbouring columns, so that they share the cache lines at their borders.
  Expr group = group_id();
  columns_ = constant(1, index);
  if (tiling.by_columns) {
    const auto [rest, tile] = Divisor("column_tiles", int32).divide(group);
    columns_ = scalar("columns", index);
    tile_ = cast(tile, index);
    group = rest;
  }
  const auto [block, split] = splits.divide(group);
  split_ = cast(split, index);
  block_ = cast(block, index);
  if (tiling.split_at_runs) run_start_ = split_ * (units_ / splits_);
  const Expr phase = tiling.peeled ? scalar("phase", index) : Expr();
  for (const auto& [dtype, access] : tiling.operands) {
    steps_.push_back(access == Access::strided ? scalar("step", index) : constant(access == Access::contiguous, index));
  }
  seat(Team{tiling.height * tiling.width}.index(), Team{tiling.width}.member());
  head_ = tiling.peeled ? -(phase + starts_[tiling.lead]) & (tiling.vector - 1) : constant(0, index);
}

void Walker::seat(const Expr& outer, const Expr& column) {
  column_ = constant(0, tiling_.index);
  active_ = constant(true, bool_);
  if (tiling_.by_columns) {
    const Expr tile_start = tile_ * (tiling_.width * tiling_.vector);
    const Expr within_tile = column * tiling_.vector;
    if (tiling_.simd) {
      column_ = min(tile_start, columns_ - tiling_.width) + within_tile;
      active_ = column_ >= tile_start;
    } else {
      column_ = min(tile_start + within_tile, columns_ - tiling_.vector);
      active_ = tile_start + within_tile < columns_;
    }
  }
  outer_ = block_;
  if (const int count = tiling_.threads / (tiling_.height * tiling_.width); count > 1) {
    const Expr first = block_ * count;
    if (tiling_.simd) {
      outer_ = max(min(first, outer_count_ - count), 0) + min(outer, outer_count_ - 1);
      active_ = active_ & (outer < outer_count_) & (outer_ >= first);
    } else {
      active_ = active_ & (first + outer < outer_count_);
      outer_ = min(first + outer, outer_count_ - 1);
    }
  }
  starts_ = outers_.offsets(outer_);
  for (std::size_t i = 0; tiling_.by_columns && i < starts_.size(); ++i) {
    const Access access = tiling_.operands[i].access;
    if (access != Access::broadcast)
      starts_[i] = starts_[i] + (access == Access::strided ? column_ * steps_[i] : column_);
  }
}

Walker Walker::packed() const {
  Walker moved = *this;
  const bool one_outer = tiling_.height * tiling_.width == tiling_.threads;
  moved.seat(Team{tiling_.width}.index(), one_outer ? local_id() : Team{tiling_.width}.member());
  return moved;
}

Expr Walker::partial_slot() const {
  const Expr slot = outer_ * splits_ + split_;
  return tiling_.by_columns ? slot * columns_ + column_ : slot;
}

Expr Walker::position(const Expr& unit, int element) const {
  if (tiling_.by_columns || tiling_.vector == 1) return unit;
  return head_ + unit * tiling_.vector + element;
}

Expr Walker::edge_position(const Expr& edge) const {
  return select(edge < head_, edge, edge + units_ * tiling_.vector);
}

Expr Walker::offset_at(int operand, const Expr& position, int line) const {
  const Expr start = line == 0 ? starts_[operand] : starts_[operand] + steps_[operand] * line;
  if (tiling_.by_columns || tiling_.reduced_rank > 1) return start + reduced_.offsets(position)[operand];
  const Access access = tiling_.operands[operand].access;
  if (access == Access::broadcast) return start;
  return start + (access == Access::strided ? position * steps_[operand] : position);
}

Expr Walker::unit_offset(int operand, const Expr& unit) const {
  if (!tiling_.split_at_runs) return offset_at(operand, position(unit, 0));
  return offset_at(operand, run_start_) + (unit - run_start_) * steps_[operand];
}

Exprs Walker::load_from(int operand, const Buffer& buffer, const Expr& offset) const {
  const Access access = tiling_.operands[operand].access;
  if (access == Access::contiguous) return buffer.load_vector(offset, tiling_.vector);
  Exprs values{buffer.load(offset)};
  for (int i = 1; i < tiling_.vector; ++i) {
    values.push_back(access == Access::broadcast ? values[0] : buffer.load(offset + steps_[operand] * i));
  }
  return values;
}

void Walker::store_to(int operand, const Buffer& buffer, const Expr& offset, const Exprs& values) const {
  if (tiling_.operands[operand].access == Access::contiguous) return buffer.store_vector(offset, values);
  for (int i = 0; i < tiling_.vector; ++i) buffer.store(offset + steps_[operand] * i, values[i]);
}

Exprs Walker::load(int operand, const Buffer& buffer, const Expr& unit) const {
  return load_from(operand, buffer, unit_offset(operand, unit));
}

void Walker::store(int operand, const Buffer& buffer, const Expr& unit, const Exprs& values) const {
  store_to(operand, buffer, unit_offset(operand, unit), values);
}

Exprs Walker::load_lines(int operand, const Buffer& buffer) const {
  return tiling_.by_columns ? load_from(operand, buffer, starts_[operand]) : Exprs{buffer.load(starts_[operand])};
}

void Walker::store_lines(int operand, const Buffer& buffer, const Exprs& values) const {
  if (tiling_.by_columns) return store_to(operand, buffer, starts_[operand], values);
  buffer.store(starts_[operand], values[0]);
}

}  // namespace warploom::ops::reduce
