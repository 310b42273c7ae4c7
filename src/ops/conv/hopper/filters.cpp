#include "ops/conv/hopper/filters.hpp"

#include "core/shape.hpp"
#include "ops/conv/gemm/repack.hpp"

#include "runtime/view.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::conv {

using namespace kernel;

bool suits_tma(const Array& x, int axis) {
  if (runtime::alignment(x) < 16 || (x.shape(axis) > 1 && x.stride(axis) != 1)) return false;
  for (int other = 0; other < x.ndim(); ++other) {
    if (other == axis || x.shape(other) == 1) continue;
    if (x.stride(other) <= 0 || x.stride(other) * itemsize(x.dtype()) % 16 != 0) return false;
  }
  return true;
}

Filters Filters::of(const Convolution& problem) {
  Filters filters{permute_dims(problem.w, {0, 3, 4, 1, 2})};
  Array& w = filters.array;
  // An input gradient's filters come reversed and transposed, and are read where they lie.
  filters.reversed = w.stride(1) < 0 || w.stride(2) < 0;
  if (filters.reversed) w = flip(w, {1, 2});
  if (is_half(problem.dtype()) && problem.filters() % 64 == 0 && !suits_tma(w, 4) && suits_tma(w, 3)) {
    filters.along = Along::lines;
  }
  return filters;
}

Filters Filters::folded(const Convolution& problem, std::int64_t pixel_pitch) {
  const std::int64_t taps = problem.window.size.width;
  const Array w =
      repack(permute_dims(problem.w, {0, 3, 1, 4, 2}), {round_up(taps, 8), pixel_pitch, 0, problem.splits()});
  return {runtime::as_strided(w, {w.shape(0), w.shape(1), 1, w.shape(2), taps * pixel_pitch},
                              {w.stride(0), w.stride(1), 0, w.stride(2), 1})};
}

bool Filters::pads_cheaply(const Convolution& problem) {
  const std::int64_t padded = (problem.filters() + 64) * (problem.channels() + 64);
  return 4 * padded * problem.window.taps() * problem.groups() <= problem.x.size() + problem.y.size();
}

void Filters::prepare(const Convolution& problem, int tile_columns, std::int64_t channels) {
  const std::int64_t lines = round_up(problem.filters(), tile_columns);
  const bool overhangs = lines != problem.filters() || channels != problem.channels();
  const bool pads = overhangs && pads_cheaply(problem);
  const bool readable = along == Along::k ? suits_tma(array, 4) : tile_columns % 64 == 0;
  if (readable && !pads && !problem.splits()) return;
  along = Along::k;
  array = repack(array, {pads ? lines : problem.filters(), round_up(pads ? channels : problem.channels(), 8), 0,
                         problem.splits()});
}

FilterOperand::FilterOperand(const sm90::OperandTile& tile)
    : tile_(tile),
      map_(tensor_map("w")),
      groups_(scalar("groups", int32)),
      first_row_(scalar("first_tap_row", int32)),
      first_column_(scalar("first_tap_column", int32)),
      direction_(scalar("tap_direction", int32)) {}

void FilterOperand::append(Arguments& arguments, const Filters& filters, const sm90::OperandTile& tile) {
  const Array w = tile.along == Along::k ? filters.array : matrix_transpose(filters.array);
  const Dims box = tile.along == Along::k ? Dims{1, 1, 1, tile.lines, tile.depth} : Dims{1, 1, 1, tile.depth, 64};
  arguments.emplace_back(
      TensorMap(w, {.box = box, .swizzle_bytes = tile.swizzle_bytes(), .round_to_tf32 = tile.dtype == float32}));
  arguments.emplace_back(w.shape(0) / tile.planes);
  for (const int axis : {1, 2}) arguments.emplace_back(filters.reversed ? w.shape(axis) - 1 : 0);
  arguments.emplace_back(filters.reversed ? -1 : 1);
}

void FilterOperand::load(const Expr& destination, const Expr& mbarrier, const Expr& group, const Expr& filter,
                         const TermBlock& block) const {
  const Expr row = first_row_ + block.row * direction_;
  const Expr column = first_column_ + block.column * direction_;
  if (tile_.along == Along::k) {
    for (int plane = 0; plane < tile_.planes; ++plane) {
      sm90::tma_load(destination + plane * tile_.plane_bytes(), map_,
                     {group + groups_ * plane, row, column, filter, block.channel}, mbarrier);
    }
    return;
  }
  for (int line = 0; line < tile_.lines; line += 64) {
    sm90::tma_load(destination + line * tile_.depth * 2, map_, {group, row, column, block.channel, filter + line},
                   mbarrier);
  }
}

}  // namespace warploom::ops::conv
