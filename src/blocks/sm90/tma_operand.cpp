#include "blocks/sm90/tma_operand.hpp"

#include <algorithm>
#include <string>

#include "core/shape.hpp"
#include "runtime/view.hpp"
#include "warploom/views.hpp"

namespace warploom::kernel::sm90 {

using matrix::Along;

TensorMap map_matrices(const Array& x, int rows, int columns, int swizzle_bytes, bool round_to_tf32) {
  Shape shape = x.shape();
  Strides strides = x.strides();
  strides[3] = 1;
  for (int axis = 0; axis < 3; ++axis) {
    if (shape[axis] > 1 && strides[axis] != 0) continue;
    // TMA checks even a stride that it never uses.
    shape[axis] = 1;
    strides[axis] = round_up(shape[3], 16);
  }
  return {runtime::as_strided(x, shape, strides),
          {.box = {1, 1, rows, columns}, .swizzle_bytes = swizzle_bytes, .round_to_tf32 = round_to_tf32}};
}

TmaOperand::TmaOperand(std::string_view name, const OperandTile& tile, int sharers)
    : tile_(tile),
      sharers_(sharers),
      map_(tensor_map(name)),
      outer_step_(scalar(std::string(name) + "_outer_step", int32)),
      inner_step_(scalar(std::string(name) + "_inner_step", int32)),
      bytes_(scalar(std::string(name) + "_bytes", int32)) {}

void TmaOperand::append(Arguments& arguments, const Array& x, const OperandTile& tile, int sharers) {
  int bytes = tile.bytes();
  if (tile.along == Along::k) {
    // Filling lines with zeros takes TMA as long as copying them. Split products want them, since they look for NaN.
    const bool split = tile.planes > 1 || (tile.dtype == float32 && !tile.tf32);
    const int lines = sharers > 1 || split
                          ? tile.lines
                          : static_cast<int>(std::min<std::int64_t>(tile.lines, round_up(x.shape(2), 8)));
    bytes = bytes / tile.lines * lines;
    arguments.emplace_back(map_matrices(x, lines / sharers, tile.depth, tile.swizzle_bytes(), tile.tf32));
  } else {
    arguments.emplace_back(map_matrices(matrix_transpose(x), tile.slab_depth() / sharers, 128 / itemsize(tile.dtype),
                                        tile.swizzle_bytes()));
  }
  arguments.emplace_back(x.shape(0) > tile.planes && x.stride(0) != 0 ? tile.planes : 0);
  arguments.emplace_back(x.shape(1) > 1 && x.stride(1) != 0 ? 1 : 0);
  arguments.emplace_back(bytes);
}

void TmaOperand::load(const Expr& destination, const Expr& mbarrier, const matrix::Batch& batch, const Expr& first_line,
                      const Expr& step) const {
  const Expr share = sharers_ == 1 ? Expr(0) : group_id() % sharers_;
  const Expr inner = batch.inner * inner_step_;
  for (int plane = 0; plane < tile_.planes; ++plane) {
    const Expr outer = batch.outer * outer_step_ + plane;
    const Expr start = destination + plane * tile_.plane_bytes();
    if (tile_.along == Along::k) {
      const Expr line = share * (tile_.lines / sharers_);
      tma_load(advance(start, line * tile_.swizzle_bytes()), map_,
               {outer, inner, first_line + line, step * tile_.depth}, mbarrier, sharers_);
      continue;
    }
    const int depth = tile_.slab_depth();
    const Expr k = share * (depth / sharers_);
    for (int slab = 0; slab < tile_.slabs(); ++slab) {
      tma_load(advance(start, (k + slab * depth) * 128), map_,
               {outer, inner, step * depth + k, (first_line + slab * tile_.slab_lines()) * (tile_.complex ? 2 : 1)},
               mbarrier, sharers_);
    }
  }
}

}  // namespace warploom::kernel::sm90
