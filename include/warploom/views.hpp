#pragma once

#include "warploom/array.hpp"

// Each of these shares its argument's memory.
namespace warploom {

/// One length may be -1. Copies only where no strides can describe the result.
Array reshape(const Array& x, const Shape& shape);
Array permute_dims(const Array& x, const Dims& axes);
Array moveaxis(const Array& x, int source, int destination);
/// Swaps the last two axes.
Array matrix_transpose(const Array& x);
Array broadcast_to(const Array& x, const Shape& shape);
Array expand_dims(const Array& x, int axis = 0);
/// Drops every axis of length 1, or the given ones.
Array squeeze(const Array& x);
Array squeeze(const Array& x, int axis);
Array squeeze(const Array& x, const Dims& axes);
/// Reverses every axis, or the given ones.
Array flip(const Array& x);
Array flip(const Array& x, int axis);
Array flip(const Array& x, const Dims& axes);
/// Adds a last axis that runs over each window along `axis`.
Array sliding_window_view(const Array& x, std::int64_t window, int axis = -1);

}  // namespace warploom
