#pragma once

#include <cstdint>
#include <string_view>

#include "warploom/dims.hpp"

// Arithmetic on sizes and shapes. `op` names the caller in error messages.
namespace warploom {

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t multiple) { return ceil_div(a, multiple) * multiple; }

/// Refuses negative lengths, and shapes whose bytes could overflow.
std::int64_t element_count(std::string_view op, const Shape& shape);
Strides row_major_strides(const Shape& shape);
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);
/// The strides with which an array of `shape` reads as one of `to`.
Strides broadcast_strides(std::string_view op, const Shape& shape, const Strides& strides, const Shape& to);

/// Turns a negative axis into its position.
int normalize_axis(std::string_view op, std::int64_t axis, int ndim);
/// Also refuses an axis given twice.
Dims normalize_axes(std::string_view op, const Dims& axes, int ndim);

}  // namespace warploom
