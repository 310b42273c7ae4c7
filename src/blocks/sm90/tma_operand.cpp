#include "blocks/sm90/tma_operand.hpp"

#include <algorithm>
#include <string>

#include "core/shape.hpp"
#include "runtime/view.hpp"
#include "warploom/views.hpp"

namespace warploom::kernel::sm90 {

using matrix::Along;

namespace {

/// The fewest lines that are loaded together.
int grain(const OperandTile& tile) { return tile.along == Along::k ? 8 : tile.slab_lines(); }

}  // namespace

TensorMap map_boxes(const Array& x, const TensorMapOptions& options) {
  Shape shape = x.shape();
  Strides strides = x.strides();
  strides[3] = 1;
  for (int axis = 0; axis < 3; ++axis) {
    if (shape[axis] > 1 && strides[axis] != 0) continue;
    // TMA checks even a stride that it never uses.
    shape[axis] = 1;
    strides[axis] = round_up(shape[3], 16);
  }
  return {runtime::as_strided(x, shape, strides), options};
}

TensorMap map_matrices(const Array& x, int rows, int columns, int swizzle_bytes, bool round_to_tf32) {
  return map_boxes(x, {.box = {1, 1, rows, columns}, .swizzle_bytes = swizzle_bytes, .round_to_tf32 = round_to_tf32});
}

TmaOperand::TmaOperand(std::string_view name, const OperandTile& tile, int sharers, Edge edge)
    : tile_(tile),
      sharers_(sharers),
      edge_(edge),
      map_(tensor_map(name)),
      outer_step_(scalar(std::string(name) + "_outer_step", int32)),
      inner_step_(scalar(std::string(name) + "_inner_step", int32)),
      lines_(scalar(std::string(name) + "_lines", int32)) {
  if (edge == Edge::undefined && tile.along == Along::k) last_map_ = tensor_map(std::string(name) + "_last");
}

void TmaOperand::append(Arguments& arguments, const Array& x, const OperandTile& tile, int sharers, Edge edge) {
  const bool along_k = tile.along == Along::k;
  const auto map_lines = [&](std::int64_t lines) {
    return map_matrices(x, static_cast<int>(lines), tile.depth, tile.swizzle_bytes(), tile.tf32);
  };
  const std::int64_t all_lines = round_up(tile.complex && !along_k ? x.shape(2) / 2 : x.shape(2), grain(tile));
  // Split products want zeros, since they look for NaN.
  const bool split = tile.planes > 1 || (tile.dtype == float32 && !tile.tf32);
  const bool shortens = edge == Edge::zeros && along_k && sharers == 1 && !split;
  const std::int64_t tile_lines =
      shortens ? std::min<std::int64_t>(tile.lines, all_lines) : round_up(tile.lines, grain(tile));

  arguments.emplace_back(along_k ? map_lines(tile_lines / sharers)
                                 : map_matrices(matrix_transpose(x), tile.slab_depth() / sharers,
                                                128 / itemsize(tile.dtype), tile.swizzle_bytes()));
  arguments.emplace_back(x.shape(0) > tile.planes && x.stride(0) != 0 ? tile.planes : 0);
  arguments.emplace_back(x.shape(1) > 1 && x.stride(1) != 0 ? 1 : 0);
  arguments.emplace_back(edge == Edge::zeros ? tile_lines : all_lines);
  if (edge == Edge::undefined && along_k)
    arguments.emplace_back(map_lines((all_lines - 1) % (tile.lines / sharers) + 1));
}

Expr TmaOperand::bytes(const Expr& first_line) const {
  const int whole = static_cast<int>(round_up(tile_.lines, grain(tile_)));
  const int line_bytes = tile_.bytes() / whole;
  if (edge_ == Edge::zeros) return lines_ * line_bytes;
  // A tile along lines may start inside a slab.
  return min((max(lines_ - first_line, 0) + (grain(tile_) - 1)) & -grain(tile_), whole) * line_bytes;
}

void TmaOperand::load(const Expr& destination, const Expr& mbarrier, const matrix::Batch& batch, const Expr& first_line,
                      const Expr& step) const {
  const Expr share = sharers_ == 1 ? Expr(0) : group_id() % sharers_;
  const auto load_box = [&](const Expr& map, const Expr& line, const Expr& offset, const Expr& row,
                            const Expr& column) {
    const auto load_planes = [&] {
      for (int plane = 0; plane < tile_.planes; ++plane) {
        tma_load(advance(destination, offset + plane * tile_.plane_bytes()), map,
                 {batch.outer * outer_step_ + plane, batch.inner * inner_step_, row, column}, mbarrier, sharers_);
      }
    };
    if (edge_ == Edge::zeros) return load_planes();
    when(line < lines_, load_planes);
  };

  if (tile_.along == Along::k) {
    const int box_lines = tile_.lines / sharers_;
    const Expr line = first_line + share * box_lines;
    const Expr map = edge_ == Edge::zeros ? map_ : select(line + box_lines <= lines_, map_, last_map_);
    return load_box(map, line, share * (box_lines * tile_.swizzle_bytes()), line, step * tile_.depth);
  }
  const int depth = tile_.slab_depth();
  const Expr k = share * (depth / sharers_);
  for (int slab = 0; slab < tile_.slabs(); ++slab) {
    const Expr line = first_line + slab * tile_.slab_lines();
    load_box(map_, line, (k + slab * depth) * 128, step * depth + k, tile_.complex ? line * 2 : line);
  }
}

}  // namespace warploom::kernel::sm90
