#include "warploom/kernel/tiles/global_tile.hpp"

#include "blocks/matrix/packing.hpp"
#include "core/shape.hpp"
#include "runtime/context.hpp"
#include "runtime/view.hpp"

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
  // What lies past the last line may be read as anything.
  return {x.dtype(), along, reads_past_end && along == Along::k};
}

PackedOperand::PackedOperand(std::string_view name, const Spec& spec, DType index_dtype)
    : spec_(spec),
      matrix_(Matrix::input(name, {word_dtype(spec.dtype), spec.along == Along::lines, true}, index_dtype)) {}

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
  return {matrix_.buffer(), chunks, spec_.ragged, true};
}

}  // namespace warploom::kernel::tiles
