#include "warploom/kernel/tiles/global_tile.hpp"

#include "blocks/matrix/packing.hpp"
#include "blocks/sm90/tma_operand.hpp"
#include "blocks/tiles/warpgroups.hpp"
#include "core/shape.hpp"
#include "runtime/context.hpp"
#include "runtime/view.hpp"
#include "warploom/views.hpp"

namespace warploom::kernel::tiles {

using matrix::Matrix;

GlobalTile GlobalTile::computed(std::function<Expr(const Expr&, const Expr&)> element) {
  return {.element = std::move(element)};
}

GlobalTile GlobalTile::strided(const Matrix& operand, const matrix::Batch& batch) {
  return computed([operand, batch](const Expr& line, const Expr& k) {
    const Expr index = operand.batch_offset(batch) + operand.row_offset(min(line, operand.rows() - 1)) +
                       operand.column_offset(min(k, operand.columns() - 1));
    return select(k < operand.columns(), operand.load(index, 1)[0], 0);
  });
}

PackedOperand::Spec PackedOperand::append(Arguments& arguments, const Array& x, Along along) {
  const int near = along == Along::k ? 3 : 2;
  const int chunk = 16 / itemsize(x.dtype());
  Array packed = matrix::pack(x, {along});
  // A plain load reads the last chunk whole. Even a device with cp.async uses those, in a pipeline of one stage.
  const bool reads_past_end = packed.shape(near) % chunk != 0;
  if (reads_past_end && round_up(packed.view().end, 16) > packed.view().storage->allocation().bytes) {
    packed = matrix::pack(x, {.along = along, .padded = true});
  }
  const std::size_t first = arguments.size();
  Matrix::append(arguments, packed);
  if (reads_past_end) {
    Shape whole_chunks = packed.shape();
    whole_chunks[near] = round_up(whole_chunks[near], chunk);
    arguments[first].array = runtime::as_strided(packed, whole_chunks, packed.strides());
  }
  const DeviceInfo& device = x.device().info();
  const bool has_boxes = Unit::best(device, x.dtype()).has_warpgroups(device) && packed.size() > 0;
  if (has_boxes) {
    arguments.emplace_back(
        sm90::map_matrices(along == Along::k ? packed : matrix_transpose(packed), box_side, box_side, 128));
  }
  // What lies past the last line may be read as anything.
  return {x.dtype(), along, reads_past_end && along == Along::k, has_boxes};
}

PackedOperand::PackedOperand(std::string_view name, const Spec& spec, DType index_dtype)
    : spec_(spec),
      matrix_(Matrix::input(name, {word_dtype(spec.dtype), spec.along == Along::lines, true}, index_dtype)),
      map_(spec.has_boxes ? tensor_map(std::string(name) + "_boxes") : Expr()) {}

GlobalTile PackedOperand::tile(const matrix::Batch& batch) const {
  const auto chunks = [spec = spec_, x = matrix_, batch](const Expr& wanted) {
    const Expr line = select(wanted < x.rows(), wanted, 0);
    const Expr start = x.batch_offset(batch) + x.row_offset(line);
    return [=](const Expr& k) {
      const Expr inside = k < x.columns();
      const Expr left = spec.along == Along::k ? x.columns() - k : x.rows() - line;
      return Chunk{start + x.column_offset(select(inside, k, 0)),
                   select(inside, min(left, 16 / itemsize(spec.dtype)), 0)};
    };
  };
  GlobalTile tile{matrix_.buffer(), chunks, spec_.ragged, true};
  if (!spec_.has_boxes) return tile;
  // The map has only one matrix along an axis that is broadcast.
  const Expr outer = select(matrix_.batch_offset({1, 0}) == 0, 0, batch.outer);
  const Expr inner = select(matrix_.batch_offset({0, 1}) == 0, 0, batch.inner);
  tile.box = [=, map = map_, along_k = spec_.along == Along::k](const Expr& line, const Expr& k) {
    return Box{map, {outer, inner, along_k ? line : k, along_k ? k : line}};
  };
  return tile;
}

}  // namespace warploom::kernel::tiles
