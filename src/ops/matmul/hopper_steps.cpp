#include "ops/matmul/hopper_steps.hpp"

#include "blocks/matrix/packing.hpp"
#include "blocks/tiles/boxes.hpp"

namespace warploom::ops::products {
namespace {

using namespace kernel;
using namespace kernel::tiles;
using sm90::lane_index;

Expr address_in(const SharedTile& tile, const Expr& line, const Expr& k, int more_lines) {
  // The offset is the same in every stage, so it is computed outside the loop.
  return sm90::advance(address_of(tile), SharedTile{tile.layout, tile.memory}.byte_offset(line, k, more_lines));
}

void multiply_split(const Sums& sums, Stage& stage) {
  const SharedTile& tile = stage[0];
  const TileLayout& layout = tile.layout;
  const Expr row = sums.first_row() + (lane_index() >> 2);
  Planes a(matrix::split_planes, std::vector(layout.depth / 16, Operand{{Exprs()}})), b(matrix::split_planes);
  for (int first_k = 0; first_k < layout.depth; first_k += 8) {
    const Expr k = (lane_index() & 3) * 2 + first_k;
    for (const int more_rows : {0, 8}) {
      const auto at = [&](const Expr& own_k) { return address_in(tile, row, own_k, more_rows); };
      Exprs pair = layout.along == Along::k || layout.complex
                       ? sm80::load_shared_pair(at(k))
                       : Exprs{sm80::load_shared(at(k), float32), sm80::load_shared(at(k + 1), float32)};
      for (std::vector<Operand>& plane : a) {
        const Expr word = pack_halves(pair[0], pair[1], bfloat16);
        plane[first_k / 16].blocks[0].push_back(word);
        for (int half = 0; half < 2; ++half) pair[half] = pair[half] - unpack_half(word, half, bfloat16);
      }
    }
  }
  for (int plane = 0; plane < matrix::split_planes; ++plane) {
    for (int slice = 0; slice < layout.depth / 16; ++slice) {
      a[plane][slice].blocks[0] = sm90::settled(a[plane][slice].blocks[0]);
      b[plane].push_back(sums.load_b(stage[1].plane(plane), 16 * slice));
    }
  }
  stage.take_turn();
  sums.mma(a, b);
}

/// Complex lines of b are taken in the order 0, 2, 1, 3, so that they fall in different banks.
Expr complex_line(const Expr& pair) { return (pair & 1) * 2 + (pair >> 1); }

void multiply_float64(const Partition& partition, const Sums& sums, Stage& stage) {
  const Expr line = lane_index() >> 2, in_quad = lane_index() & 3;
  // The threads of a quad may take any k, if they take the same of a and b. These fall in different banks of a boxed
  // tile, along either axis.
  const auto own_k = [&](int i) { return (in_quad & 1) + (in_quad & 2) * 4 + (in_quad ^ i) * 2; };
  const auto load = [&](int tile, const Expr& own_line, const Expr& k, int more_lines) {
    return sm80::load_shared(address_in(stage[tile], own_line, k, more_lines), float64);
  };
  const auto a = [&](int more_rows, int i) { return load(0, sums.first_row() + line, own_k(i), more_rows); };
  const auto b = [&](int more_columns, int i) {
    if (!stage[1].layout.complex) return load(1, sums.first_column() + line, own_k(i), more_columns);
    // x + iy counts as the column (x, -y) and the column (y, x).
    const Expr is_imaginary = line & 1, sign = cast(in_quad & (is_imaginary ^ 1), int64) << 63;
    const Expr own_line = (sums.first_column() >> 1) + complex_line(line >> 1) + more_columns / 2 % 8;
    const Expr part = load(1, own_line, own_k(i) ^ is_imaginary, more_columns / 16 * 8);
    return bitcast(bitcast(part, int64) ^ sign, float64);
  };
  for (int i = 0; i < 4; i += 2) {
    Operand left, right;
    for (int row = 0; row < partition.rows / partition.subgroups_down; row += 16)
      left.blocks.push_back({a(row, i), a(row + 8, i), a(row, i + 1), a(row + 8, i + 1)});
    for (int column = 0; column < partition.columns / partition.subgroups_across; column += 8)
      right.blocks.push_back({b(column, i), b(column, i + 1)});
    sums.mma(left, right);
  }
}

}  // namespace

StepHooks hopper_steps(const LoopPlan& plan) {
  if (!plan.roles) return {};
  if (plan.a.dtype != plan.b.dtype) return {.products = multiply_split};
  if (plan.a.dtype != float64) return {};
  return {.products = [&](const Sums& sums, Stage& stage) { multiply_float64(plan.sums, sums, stage); }};
}

matrix::Accumulators with_complex_columns_in_place(matrix::Accumulators sums) {
  const Expr in_quad = lane_index() & 3;
  for (Expr& column : sums.columns) column = column + (complex_line(in_quad) - in_quad) * 2;
  return sums;
}

}  // namespace warploom::ops::products
