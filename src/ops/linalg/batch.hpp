#pragma once

#include <string_view>

#include "ops/common/shapes.hpp"
#include "warploom/array.hpp"

// From the arrays that users give to the batches of matrices.hpp, and back.
namespace warploom::ops::matrices {

using ops::batch_shape;

/// The dtype in which matrices of this one are factorised.
DType working_dtype(std::string_view op, Device device, DType dtype);
void require_matrices(std::string_view op, const Array& x);
void require_square(std::string_view op, const Array& x);

/// x as [batch, rows, columns] in its working dtype.
Array as_batch(std::string_view op, const Array& x);
/// Gives a result, whose first axis is the batch, that batch's own axes.
Array unbatched(const Array& result, const Shape& batch);

/// The two sides of a x = b.
struct System {
  /// Checks them. b is one vector, or matrices.
  System(std::string_view op, const Array& matrices, const Array& sides);
  /// Drops the last axis of a result if b was a vector.
  Array like_b(const Array& result) const { return is_vector ? result.select(-1, 0) : result; }

  bool is_vector;
  /// In one working dtype, with their own batch axes. b has a last axis in any case.
  Array a, b;
  /// To which theirs broadcast.
  Shape batch;
};

}  // namespace warploom::ops::matrices
