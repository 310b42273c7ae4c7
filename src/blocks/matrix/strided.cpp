#include "warploom/kernel/matrix/strided.hpp"

#include <algorithm>
#include <cstdlib>
#include <string>

#include "blocks/variables.hpp"
#include "runtime/view.hpp"
#include "warploom/kernel/matrix/loader.hpp"

namespace warploom::kernel::matrix {

MatrixSpec MatrixSpec::of(const Array& x, int max_vector) {
  const Shape& shape = x.shape();
  const Strides& strides = x.strides();
  const auto spread = [&](int axis) {
    return shape[axis] == 1 || strides[axis] == 0 ? INT64_MAX : std::abs(strides[axis]);
  };
  const int near = spread(2) < spread(3) ? 2 : 3;
  MatrixSpec spec{.dtype = x.dtype(), .column_major = near == 2, .dense = strides[near] == 1 || shape[near] == 1};
  if (!spec.dense || max_vector <= 1) return spec;

  std::int64_t multiples = max_vector | shape[near] | std::max(runtime::alignment(x) / itemsize(x.dtype()), 1);
  for (int axis = 0; axis < 4; ++axis) {
    if (axis != near && shape[axis] > 1) multiples |= strides[axis];
  }
  spec.vector = static_cast<int>(multiples & -multiples);
  return spec;
}

Matrix::Matrix(std::string_view name, const MatrixSpec& spec, DType index_dtype, const Buffer& buffer)
    : spec_(spec), index_dtype_(index_dtype), buffer_(buffer) {
  const std::string prefix(name);
  rows_ = scalar(prefix + "_rows", int32);
  columns_ = scalar(prefix + "_columns", int32);
  outer_stride_ = scalar(prefix + "_outer_stride", index_dtype);
  inner_stride_ = scalar(prefix + "_inner_stride", index_dtype);
  row_stride_ = scalar(prefix + "_row_stride", index_dtype);
  column_stride_ = scalar(prefix + "_column_stride", index_dtype);
}

Matrix Matrix::input(std::string_view name, const MatrixSpec& spec, DType index_dtype, BufferOptions options) {
  return {name, spec, index_dtype, kernel::input(name, spec.dtype, options)};
}

Matrix Matrix::output(std::string_view name, const MatrixSpec& spec, DType index_dtype) {
  return {name, spec, index_dtype, kernel::output(name, spec.dtype)};
}

void Matrix::append(Arguments& arguments, const Array& x) {
  const Shape& shape = x.shape();
  arguments.emplace_back(x);
  arguments.emplace_back(shape[2]);
  arguments.emplace_back(shape[3]);
  for (int axis = 0; axis < 4; ++axis) arguments.emplace_back(shape[axis] == 1 ? 0 : x.strides()[axis]);
}

Expr Matrix::batch_offset(const Batch& batch) const {
  return cast(batch.outer, index_dtype_) * outer_stride_ + cast(batch.inner, index_dtype_) * inner_stride_;
}

Expr Matrix::row_offset(const Expr& row) const {
  const Expr position = cast(row, index_dtype_);
  return spec_.dense && spec_.column_major ? position : position * row_stride_;
}

Expr Matrix::column_offset(const Expr& column) const {
  const Expr position = cast(column, index_dtype_);
  return spec_.dense && !spec_.column_major ? position : position * column_stride_;
}

Exprs Matrix::load(const Expr& index, int count) const {
  Exprs values = count == 1 ? Exprs{buffer_.load(index)} : buffer_.load_vector(index, count);
  for (Expr& value : values) value = widen(value);
  return values;
}

void Matrix::store(const Tile& tile, const Accumulators& values) const {
  const int width = spec_.column_major ? 1 : std::min(values.run, spec_.vector);
  const Expr corner = batch_offset(tile.batch) + column_offset(tile.column);
  const Expr columns_left = columns_ - tile.column;
  for (int i = 0; i < values.row_count(); ++i) {
    const Expr row = tile.row + values.rows[i];
    const Expr row_start = corner + row_offset(row);
    const Expr limit = select(row < rows_, columns_left, 0);
    for (int j = 0; j < values.column_count(); j += width) {
      when(values.columns[j] < limit, [&] {
        const Expr index = row_start + column_offset(values.columns[j]);
        if (width == 1) {
          buffer_.store(index, values.at(i, j));
        } else {
          buffer_.store_vector(index, std::span(&values.at(i, j), width));
        }
      });
    }
  }
}

Loader strided_loader(const Matrix& operand, const Batch& batch, bool whole_steps) {
  const MatrixSpec& spec = operand.spec();
  const auto line = [operand, batch, spec, whole_steps](const Expr& wanted) -> Loader::Reader {
    const Expr inside = min(wanted, operand.rows() - (spec.column_major ? spec.vector : 1));
    const Expr start = operand.batch_offset(batch) + operand.row_offset(inside);
    return [operand, start, spec, whole_steps](const Expr& k) {
      // What is fetched for the step after the last goes unused.
      const Expr last = operand.columns() - (spec.column_major ? 1 : spec.vector);
      if (whole_steps) return operand.load(start + operand.column_offset(min(k, last)), spec.vector);
      return fetch_or_zeros(k < operand.columns(), spec.vector, compute_dtype(spec.dtype),
                            [&] { return operand.load(start + operand.column_offset(k), spec.vector); });
    };
  };
  return {spec.along(), spec.vector, line};
}

}  // namespace warploom::kernel::matrix
