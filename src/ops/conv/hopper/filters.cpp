#include "ops/conv/hopper/filters.hpp"

#include "blocks/tiles/boxes.hpp"
#include "core/shape.hpp"
#include "ops/conv/gemm/repack.hpp"
#include "runtime/view.hpp"
#include "warploom/kernel/workgroup.hpp"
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

FilterOperand::FilterOperand(const tiles::TileLayout& tile, int layers)
    : bytes_(tile.bytes()),
      layers_(layers),
      map_(tensor_map("w")),
      groups_(scalar("groups", int32)),
      first_row_(scalar("first_tap_row", int32)),
      first_column_(scalar("first_tap_column", int32)),
      direction_(scalar("tap_direction", int32)) {
  when(local_id() == 0, [&] { sm90::prefetch_tensor_map(map_); });
}

void FilterOperand::append(Arguments& arguments, const Filters& filters, const tiles::TileLayout& tile, int layers) {
  const Array w = tile.along == Along::k ? filters.array : matrix_transpose(filters.array);
  const Dims box = tile.along == Along::k ? Dims{1, 1, 1, tile.lines, tile.depth} : Dims{1, 1, 1, tile.depth, 64};
  arguments.emplace_back(
      TensorMap(w, {.box = box, .swizzle_bytes = tile.slab_bytes(), .round_to_tf32 = tile.dtype == float32}));
  arguments.emplace_back(w.shape(0) / (tile.planes / layers));
  for (const int axis : {1, 2}) arguments.emplace_back(filters.reversed ? w.shape(axis) - 1 : 0);
  arguments.emplace_back(filters.reversed ? -1 : 1);
}

void FilterOperand::load(const tiles::SharedTile& tile, const Expr& mbarrier, const Expr& group, const Expr& filter,
                         const TermBlock& block) const {
  const Expr row = first_row_ + block.row * direction_;
  for (int plane = 0; plane < tile.layout.planes; ++plane) {
    const Expr matrix = layers_ > 1 ? group : group + groups_ * plane;
    const Expr column = first_column_ + (layers_ > 1 ? block.column + plane : block.column) * direction_;
    if (tile.layout.along == Along::k) {
      sm90::tma_load(address_of(tile.plane(plane)), map_, {matrix, row, column, filter, block.channel}, mbarrier);
      continue;
    }
    for (int line = 0; line < tile.layout.lines; line += tiles::box_side) {
      sm90::tma_load(address_of(tile.plane(plane), line), map_, {matrix, row, column, block.channel, filter + line},
                     mbarrier);
    }
  }
}

tiles::GlobalTile FilterOperand::tile(const Expr& group, const TermsAt& terms_at) const {
  return {.boxes = [=, this](const Expr& filter) {
    return tiles::Boxes{bytes_, [=, this](const tiles::SharedTile& tile, const Expr& k, const Expr& mbarrier) {
                          load(tile, mbarrier, group, filter, terms_at(k));
                        }};
  }};
}

}  // namespace warploom::ops::conv
