#pragma once

#include <string_view>

#include "warploom/array.hpp"

// Rules about shapes that several families of ops share. `op` names the caller in error messages.
namespace warploom::ops {

bool broadcasts_to(const Shape& shape, const Shape& to);

/// As `broadcast_to`.
Array broadcast(std::string_view op, const Array& x, const Shape& shape);

/// All axes but the last `own_axes`.
Shape batch_shape(const Array& x, int own_axes = 2);

/// Refuses indices that cannot pick along this axis of x.
void check_indices(std::string_view op, const Array& x, int axis, const Array& indices);
/// Checks them, and gives x's shape with theirs in place of `axis`.
Shape indexed_shape(std::string_view op, const Array& x, int axis, const Array& indices);

}  // namespace warploom::ops
