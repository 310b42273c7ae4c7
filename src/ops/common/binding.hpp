#pragma once

#include "runtime/view.hpp"

// For ops that work through an array in pieces where a device cannot bind all of it to a kernel.
namespace warploom::ops {

inline bool can_bind(const Array& x) { return x.view().end - x.view().begin <= x.device().info().max_buffer_bytes; }

/// The axis along which these strides reach furthest: the one to cut.
inline int widest_axis(const Shape& shape, const Strides& strides) {
  const auto reach = [&](int axis) { return std::abs(strides[axis]) * (shape[axis] - 1); };
  int widest = 0;
  for (int axis = 1; axis < shape.size(); ++axis) widest = reach(axis) > reach(widest) ? axis : widest;
  return widest;
}

/// Where to cut an axis in two. A round length keeps the second half aligned.
constexpr std::int64_t middle_of(std::int64_t length) { return length > 512 ? (length + 511) / 512 * 256 : length / 2; }

}  // namespace warploom::ops
