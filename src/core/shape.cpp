#include "core/shape.hpp"

#include <algorithm>

#include "core/overflow.hpp"
#include "core/require.hpp"

namespace warploom {

Dims::Dims(std::initializer_list<std::int64_t> values) : Dims(std::span(values.begin(), values.size())) {}

Dims::Dims(std::span<const std::int64_t> values) : size_(static_cast<int>(values.size())) {
  require(values.size() <= max_ndim, "an array has at most {} axes; got {}", max_ndim, values.size());
  std::copy(values.begin(), values.end(), values_);
}

Dims Dims::filled(int count, std::int64_t value) {
  Dims dims;
  for (int i = 0; i < count; ++i) dims.push_back(value);
  return dims;
}

void Dims::insert(int position, std::int64_t value) {
  require(size_ < max_ndim, "an array has at most {} axes; {} cannot take another", max_ndim, *this);
  for (int i = size_++; i > position; --i) values_[i] = values_[i - 1];
  values_[position] = value;
}

void Dims::erase(int position) {
  --size_;
  for (int i = position; i < size_; ++i) values_[i] = values_[i + 1];
}

bool Dims::operator==(const Dims& other) const { return std::equal(begin(), end(), other.begin(), other.end()); }

std::string to_string(const Dims& dims) {
  std::string text;
  for (const std::int64_t value : dims) text += fmt::format("{}{}", text.empty() ? "" : ", ", value);
  return "[" + text + "]";
}

std::int64_t element_count(std::string_view op, const Shape& shape) {
  // Leaves room for the widest element, and for rounding sizes up.
  constexpr std::int64_t limit = std::int64_t{1} << 58;
  std::int64_t count = 1;
  bool is_empty = false;
  for (const std::int64_t length : shape) {
    require(length >= 0, "{}: shape {} has a negative length", op, shape);
    is_empty |= length == 0;
    // Lengths beside a 0 still multiply into the strides.
    const bool overflows = !try_multiply(count, std::max<std::int64_t>(length, 1));
    require(!overflows && count <= limit, "{}: the size of shape {} overflows; the limit is 2^58 elements", op, shape);
  }
  return is_empty ? 0 : count;
}

Strides row_major_strides(const Shape& shape) {
  Strides strides = shape;
  std::int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (int axis = 0; axis < shorter.size(); ++axis) {
    std::int64_t& length = result[axis + result.size() - shorter.size()];
    require(length == shorter[axis] || length == 1 || shorter[axis] == 1,
            "{}: shapes {} and {} do not broadcast; counting from the last axis, lengths must be equal or 1", op, a, b);
    if (length == 1) length = shorter[axis];
  }
  return result;
}

Strides broadcast_strides(std::string_view op, const Shape& shape, const Strides& strides, const Shape& to) {
  const int added = to.size() - shape.size();
  bool fits = added >= 0;
  Strides result = to;
  for (int axis = 0; fits && axis < to.size(); ++axis) {
    const bool is_kept = axis >= added && shape[axis - added] == to[axis];
    fits = is_kept || axis < added || shape[axis - added] == 1;
    result[axis] = is_kept ? strides[axis - added] : 0;
  }
  require(fits, "{}: shape {} does not broadcast to {}", op, shape, to);
  return result;
}

int normalize_axis(std::string_view op, std::int64_t axis, int ndim) {
  require(axis >= -ndim && axis < ndim, "{}: axis {} is out of range for an array of {} axes", op, axis, ndim);
  return static_cast<int>(axis < 0 ? axis + ndim : axis);
}

Dims normalize_axes(std::string_view op, const Dims& axes, int ndim) {
  Dims result;
  for (const std::int64_t axis : axes) {
    const int position = normalize_axis(op, axis, ndim);
    require(std::find(result.begin(), result.end(), position) == result.end(), "{}: axes {} name axis {} twice", op,
            axes, position);
    result.push_back(position);
  }
  return result;
}

}  // namespace warploom
