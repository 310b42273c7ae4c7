#include "ops/linalg/batch.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::matrices {

DType working_dtype(std::string_view op, Device device, DType dtype) {
  const DType working = is_inexact(dtype) ? compute_dtype(dtype) : default_dtype();
  require_arithmetic(op, device, working);
  return working;
}

void require_matrices(std::string_view op, const Array& x) {
  require(x.ndim() >= 2, "{}: a matrix has two axes, and a batch of them more; got the shape {}", op, x.shape());
}

void require_square(std::string_view op, const Array& x) {
  require_matrices(op, x);
  require(x.shape(-2) == x.shape(-1), "{}: the matrices must be square; got the shape {}", op, x.shape());
}

Array as_batch(std::string_view op, const Array& x) {
  require_matrices(op, x);
  const Shape shape{element_count(op, batch_shape(x)), x.shape(-2), x.shape(-1)};
  constexpr std::int64_t most = 1 << 30;
  require<Unsupported>(std::ranges::max(shape) <= most,
                       "{}: there may be up to 2^30 matrices, rows and columns; got {}", op, x.shape());
  return reshape(x.astype(working_dtype(op, x.device(), x.dtype())), shape);
}

Array unbatched(const Array& result, const Shape& batch) {
  Shape shape = batch;
  for (int axis = 1; axis < result.ndim(); ++axis) shape.push_back(result.shape(axis));
  return reshape(result, shape);
}

System::System(std::string_view op, const Array& matrices, const Array& sides) : is_vector(sides.ndim() == 1) {
  const Device device = common_device(op, {matrices, sides});
  require_matrices(op, matrices);
  require(sides.ndim() > 0 && sides.shape(is_vector ? 0 : -2) == matrices.shape(-2),
          "{}: a is {} and b is {}; b must be a vector or matrices with as many rows as a", op, matrices.shape(),
          sides.shape());
  const DType dtype = working_dtype(op, device, promote_types(matrices.dtype(), sides.dtype()));
  a = matrices.astype(dtype);
  b = (is_vector ? expand_dims(sides, 1) : sides).astype(dtype);
  batch = broadcast_shapes(op, batch_shape(a), batch_shape(b));
}

}  // namespace warploom::ops::matrices
