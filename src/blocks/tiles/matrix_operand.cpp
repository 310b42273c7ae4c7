#include "warploom/kernel/tiles/matrix_operand.hpp"

#include <algorithm>
#include <string>

#include "blocks/matrix/packing.hpp"
#include "blocks/tiles/boxes.hpp"
#include "core/require.hpp"
#include "core/shape.hpp"
#include "runtime/context.hpp"
#include "runtime/index_dtype.hpp"
#include "runtime/view.hpp"
#include "warploom/kernel/workgroup.hpp"
#include "warploom/views.hpp"

namespace warploom::kernel::tiles {
namespace {

using Kind = TileLayout::Kind;
using matrix::Matrix;
using Spec = MatrixOperand::Spec;

/// The fewest lines that TMA loads together.
int grain(const TileLayout& tile) {
  return tile.along == Along::k ? 8 : tile.slab_bytes() / itemsize(tile.dtype) / (tile.complex ? 2 : 1);
}

bool has_last_map(const Spec& spec) { return spec.edge == Edge::undefined && spec.tile.along == Along::k; }

void append_chunks(Arguments& arguments, const Array& x, Spec& spec) {
  const Along along = spec.tile.along;
  const int near = along == Along::k ? 3 : 2, chunk = 16 / itemsize(x.dtype());
  // A plain load reads the last chunk whole. Even a device with cp.async uses those, in a pipeline of one stage.
  const bool reads_past_end = x.shape(near) % chunk != 0;
  const bool needs_padding = reads_past_end && round_up(x.view().end, 16) > x.view().storage->allocation().bytes;
  const Array padded = needs_padding ? matrix::pack(x, {.along = along, .padded = true}) : x;
  const std::size_t first = arguments.size();
  Matrix::append(arguments, padded);
  spec.index_dtype = runtime::index_dtype_of(padded);
  if (reads_past_end) {
    Shape whole_chunks = padded.shape();
    whole_chunks[near] = round_up(whole_chunks[near], chunk);
    arguments[first].array = runtime::as_strided(padded, whole_chunks, padded.strides());
  }
  spec.matrix = {word_dtype(x.dtype()), along == Along::lines, true};
  // What lies past the last line may be read as anything.
  spec.ragged = reads_past_end && along == Along::k;
}

/// With `is_split`, the product looks for NaN among its sums, and so wants zeros in every line that it lacks.
void append_maps(Arguments& arguments, const Array& x, const Spec& spec, bool is_split) {
  const TileLayout& tile = spec.tile;
  const bool along_k = tile.along == Along::k;
  const auto map_rows = [&](std::int64_t rows) {
    return map_matrices(along_k ? x : matrix_transpose(x), static_cast<int>(rows),
                        tile.slab_bytes() / itemsize(tile.dtype), tile.slab_bytes(),
                        tile.dtype == float32 && !is_split);
  };
  const std::int64_t all_lines = round_up(tile.complex && !along_k ? x.shape(2) / 2 : x.shape(2), grain(tile));
  const bool shortens = spec.edge == Edge::zeros && along_k && spec.sharers == 1 && !is_split;
  const std::int64_t tile_lines =
      shortens ? std::min<std::int64_t>(tile.lines, all_lines) : round_up(tile.lines, grain(tile));
  arguments.emplace_back(map_rows((along_k ? tile_lines : tile.row_count()) / spec.sharers));
  arguments.emplace_back(x.shape(1) > 1 && x.stride(1) != 0 ? 1 : 0);
  arguments.emplace_back(spec.edge == Edge::zeros ? tile_lines : all_lines);
  if (has_last_map(spec)) arguments.emplace_back(map_rows((all_lines - 1) % (tile.lines / spec.sharers) + 1));
}

Spec append_as(Arguments& arguments, const Array& given, Spec spec, bool only_boxes, bool is_split) {
  const TileLayout& tile = spec.tile;
  require(given.ndim() == 4 && given.shape(0) % tile.planes == 0,
          "tiles: an operand of {0} planes must be [outer batch * {0}, inner batch, lines, k]; got {1}", tile.planes,
          given.shape());
  require(tile.kind == Kind::widened || given.dtype() == tile.dtype,
          "tiles: the plan multiplies {}, but an operand is {}; convert it with astype", tile.dtype, given.dtype());
  if (tile.kind == Kind::widened) {
    spec.index_dtype = runtime::index_dtype_of(given);
    spec.matrix = matrix::whole_vectors_or_none(given, given.device().info().vector_bytes / itemsize(tile.dtype));
    Matrix::append(arguments, given);
    return spec;
  }
  const Array x = matrix::pack(given, {tile.along});
  if (!only_boxes) append_chunks(arguments, x, spec);
  spec.has_boxes = tile.kind == Kind::boxed && x.size() > 0;
  if (spec.has_boxes || tile.planes > 1)
    arguments.emplace_back(x.shape(0) > tile.planes && x.stride(0) != 0 ? tile.planes : 0);
  if (spec.has_boxes) append_maps(arguments, x, spec, is_split);
  return spec;
}

}  // namespace

Spec MatrixOperand::append(Arguments& arguments, const Array& x, const TileLayout& tile) {
  return append_as(arguments, x, {tile}, false, tile.planes > 1);
}

Spec MatrixOperand::append(Arguments& arguments, const Array& x, const LoopPlan& plan, Side side, Edge edge) {
  // On an H100, sparing the test for the end of k pays only where few threads hide its wait.
  const bool whole_steps =
      plan.reads_ahead && !plan.sums.unit.is_hardware() && x.shape(3) > 0 && x.shape(3) % plan.depth() == 0;
  const Spec spec{.tile = plan.operand(side), .whole_steps = whole_steps, .sharers = plan.sharers(side), .edge = edge};
  return append_as(arguments, x, spec, plan.roles.has_value(), plan.planes() > 1);
}

MatrixOperand::MatrixOperand(std::string_view name, const Spec& spec) : spec_(spec) {
  const std::string prefix(name);
  if (spec.matrix) matrix_ = Matrix::input(name, *spec.matrix, spec.index_dtype);
  if (spec.has_boxes || spec.tile.planes > 1) outer_step_ = scalar(prefix + "_outer_step", int32);
  if (!spec.has_boxes) return;
  map_ = tensor_map(prefix + "_boxes");
  inner_step_ = scalar(prefix + "_inner_step", int32);
  lines_ = scalar(prefix + "_lines", int32);
  if (has_last_map(spec)) last_map_ = tensor_map(prefix + "_last");
  when(local_id() == 0, [&] { sm90::prefetch_tensor_map(map_); });
}

Chunks MatrixOperand::chunks(const matrix::Batch& batch) const {
  const TileLayout& tile = spec_.tile;
  const Expr first = matrix_.batch_offset({tile.planes > 1 ? batch.outer * outer_step_ : batch.outer, batch.inner});
  const auto find = [tile, x = matrix_, first](const Expr& wanted) {
    const Expr line = select(wanted < x.rows(), wanted, 0);
    const Expr start = first + x.row_offset(line);
    return [=](const Expr& k) {
      const Expr inside = k < x.columns();
      const Expr left = tile.along == Along::k ? x.columns() - k : x.rows() - line;
      return Chunk{start + x.column_offset(select(inside, k, 0)),
                   select(inside, min(left, 16 / itemsize(tile.dtype)), 0)};
    };
  };
  return {matrix_.buffer(), tile.dtype, tile.along, find, spec_.ragged, true, matrix_.batch_offset({1, 0})};
}

Boxes MatrixOperand::boxes(const matrix::Batch& batch, const Expr& first_line) const {
  const TileLayout& layout = spec_.tile;
  const int whole = static_cast<int>(round_up(layout.lines, grain(layout)));
  // A tile along lines may start inside a slab.
  const Expr lines = spec_.edge == Edge::zeros
                         ? lines_
                         : min((max(lines_ - first_line, 0) + (grain(layout) - 1)) & -grain(layout), whole);
  const auto load = [*this, batch, first_line](const SharedTile& tile, const Expr& k, const Expr& mbarrier) {
    const TileLayout& layout = tile.layout;
    const bool along_k = layout.along == Along::k;
    const int slab_length = layout.slab_bytes() / itemsize(layout.dtype), rows = layout.row_count() / spec_.sharers;
    const Expr own_rows = spec_.sharers == 1 ? Expr(0) : group_id() % spec_.sharers * rows;
    for (int slab = 0; slab < layout.row_bytes() / layout.slab_bytes(); ++slab) {
      const Expr line = along_k ? first_line + own_rows : first_line + slab * grain(layout);
      const Expr row = along_k ? line : (layout.complex ? k >> 1 : k) + own_rows;
      const Expr column = along_k ? k + slab * slab_length : layout.complex ? line * 2 : line;
      const Expr map = has_last_map(spec_) ? select(line + rows <= lines_, map_, last_map_) : map_;
      const Expr offset = (own_rows + slab * layout.row_count()) * layout.slab_bytes();
      const auto load_planes = [&] {
        for (int plane = 0; plane < layout.planes; ++plane) {
          sm90::tma_load(sm90::advance(address_of(tile.plane(plane)), offset), map,
                         {batch.outer * outer_step_ + plane, batch.inner * inner_step_, row, column}, mbarrier,
                         spec_.sharers);
        }
      };
      spec_.edge == Edge::zeros ? load_planes() : void(when(line < lines_, load_planes));
    }
  };
  return {lines * (layout.bytes() / whole), load};
}

GlobalTile MatrixOperand::tile(const matrix::Batch& batch) const {
  if (spec_.tile.kind == Kind::widened) return {matrix::strided_loader(matrix_, batch, spec_.whole_steps)};
  GlobalTile tile;
  if (spec_.matrix) tile.chunks = chunks(batch);
  if (spec_.has_boxes) tile.boxes = [*this, batch](const Expr& first_line) { return boxes(batch, first_line); };
  return tile;
}

}  // namespace warploom::kernel::tiles
