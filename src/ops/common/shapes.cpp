#include "ops/common/shapes.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "runtime/view.hpp"

namespace warploom::ops {

bool broadcasts_to(const Shape& shape, const Shape& to) {
  const auto fits = [](std::int64_t length, std::int64_t wanted) { return length == 1 || length == wanted; };
  return shape.size() <= to.size() && std::equal(shape.begin(), shape.end(), to.end() - shape.size(), fits);
}

Array broadcast(std::string_view op, const Array& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  return runtime::as_strided(x, shape, broadcast_strides(op, x.shape(), x.strides(), shape));
}

Shape batch_shape(const Array& x, int own_axes) { return Shape(std::span(x.shape().begin(), x.ndim() - own_axes)); }

void check_indices(std::string_view op, const Array& x, int axis, const Array& indices) {
  common_device(op, {x, indices});
  require(is_integer(indices.dtype()), "{}: the indices must be integers, not {}", op, indices.dtype());
  require(x.shape(axis) > 0 || indices.size() == 0, "{}: x is {}, and no index fits an empty axis", op, x.shape());
}

Shape indexed_shape(std::string_view op, const Array& x, int axis, const Array& indices) {
  check_indices(op, x, axis, indices);
  require(x.ndim() - 1 + indices.ndim() <= max_ndim,
          "{}: x is {} and the indices are {}; the result may have only {} axes", op, x.shape(), indices.shape(),
          max_ndim);
  Shape shape = x.shape();
  shape.erase(axis);
  for (int i = 0; i < indices.ndim(); ++i) shape.insert(axis + i, indices.shape(i));
  return shape;
}

}  // namespace warploom::ops
