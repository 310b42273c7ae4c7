#include "warploom/views.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "runtime/view.hpp"

namespace warploom {
namespace {

using runtime::as_strided;

Dims all_axes(const Array& x) {
  Dims axes;
  for (int axis = 0; axis < x.ndim(); ++axis) axes.push_back(axis);
  return axes;
}

}  // namespace

Array Array::slice(int axis, std::optional<std::int64_t> start, std::optional<std::int64_t> stop,
                   std::int64_t step) const {
  axis = normalize_axis("slice", axis, ndim());
  require(step != 0, "slice: the step cannot be 0");
  const std::int64_t length = shape()[axis];
  step = std::clamp(step, -length - 1, length + 1);
  const std::int64_t lowest = step > 0 ? 0 : -1;
  const std::int64_t highest = step > 0 ? length : length - 1;
  const auto position = [&](std::int64_t index) {
    return std::clamp(index < 0 ? index + length : index, lowest, highest);
  };
  const std::int64_t first = start ? position(*start) : (step > 0 ? lowest : highest);
  const std::int64_t limit = stop ? position(*stop) : (step > 0 ? highest : lowest);

  Shape lengths = shape();
  Strides steps = strides();
  lengths[axis] = std::max<std::int64_t>(0, step > 0 ? ceil_div(limit - first, step) : ceil_div(first - limit, -step));
  if (lengths[axis] > 1) steps[axis] *= step;
  return as_strided(*this, lengths, steps, first * strides()[axis]);
}

Array Array::select(int axis, std::int64_t index) const {
  axis = normalize_axis("index", axis, ndim());
  const std::int64_t length = shape()[axis];
  require(index >= -length && index < length, "index {} is out of range for axis {} of shape {}", index, axis, shape());
  return squeeze(slice(axis, index, index == -1 ? length : index + 1), axis);
}

Array Array::T() const {
  Dims axes = all_axes(*this);
  std::reverse(axes.begin(), axes.end());
  return permute_dims(*this, axes);
}

Array permute_dims(const Array& x, const Dims& axes) {
  require(axes.size() == x.ndim(), "permute_dims: axes {} must name each axis of shape {} once", axes, x.shape());
  Shape shape;
  Strides strides;
  for (const std::int64_t axis : normalize_axes("permute_dims", axes, x.ndim())) {
    shape.push_back(x.shape(static_cast<int>(axis)));
    strides.push_back(x.stride(static_cast<int>(axis)));
  }
  return as_strided(x, shape, strides);
}

Array moveaxis(const Array& x, int source, int destination) {
  Dims axes = all_axes(x);
  source = normalize_axis("moveaxis", source, x.ndim());
  axes.erase(source);
  axes.insert(normalize_axis("moveaxis", destination, x.ndim()), source);
  return permute_dims(x, axes);
}

Array matrix_transpose(const Array& x) {
  require(x.ndim() >= 2, "matrix_transpose: needs at least 2 axes; got shape {}", x.shape());
  return moveaxis(x, -1, -2);
}

Array broadcast_to(const Array& x, const Shape& shape) {
  return as_strided(x, shape, broadcast_strides("broadcast_to", x.shape(), x.strides(), shape));
}

Array expand_dims(const Array& x, int axis) {
  axis = normalize_axis("expand_dims", axis, x.ndim() + 1);
  Shape shape = x.shape();
  Strides strides = x.strides();
  shape.insert(axis, 1);
  strides.insert(axis, axis < x.ndim() ? x.shape(axis) * x.stride(axis) : 1);
  return as_strided(x, shape, strides);
}

Array squeeze(const Array& x) {
  Dims axes;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (x.shape(axis) == 1) axes.push_back(axis);
  }
  return squeeze(x, axes);
}

Array squeeze(const Array& x, int axis) { return squeeze(x, Dims{axis}); }

Array squeeze(const Array& x, const Dims& axes) {
  const Dims dropped = normalize_axes("squeeze", axes, x.ndim());
  Shape shape = x.shape();
  Strides strides = x.strides();
  for (int axis = x.ndim() - 1; axis >= 0; --axis) {
    if (std::find(dropped.begin(), dropped.end(), axis) == dropped.end()) continue;
    require(shape[axis] == 1, "squeeze: axis {} of shape {} does not have length 1", axis, x.shape());
    shape.erase(axis);
    strides.erase(axis);
  }
  return as_strided(x, shape, strides);
}

Array flip(const Array& x) { return flip(x, all_axes(x)); }

Array flip(const Array& x, int axis) { return flip(x, Dims{axis}); }

Array flip(const Array& x, const Dims& axes) {
  Array flipped = x;
  for (const std::int64_t axis : normalize_axes("flip", axes, x.ndim()))
    flipped = flipped.slice(static_cast<int>(axis), {}, {}, -1);
  return flipped;
}

Array sliding_window_view(const Array& x, std::int64_t window, int axis) {
  axis = normalize_axis("sliding_window_view", axis, x.ndim());
  require(window >= 0 && window <= x.shape(axis),
          "sliding_window_view: a window of {} does not fit axis {} of shape {}", window, axis, x.shape());
  Shape shape = x.shape();
  Strides strides = x.strides();
  shape[axis] -= window - 1;
  shape.push_back(window);
  strides.push_back(x.stride(axis));
  return as_strided(x, shape, strides);
}

}  // namespace warploom
