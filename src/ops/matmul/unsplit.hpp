#pragma once

#include "ops/matmul/product.hpp"

namespace warploom::ops::products {

/// Whether matrix units must take each of the product's values as three bfloat16, to keep float32's accuracy.
inline bool splits(const Product& product) {
  return real_dtype(product.dtype()) == float32 && product.precision == Precision::highest;
}

/// Whether such a product is large enough to repay the split, which takes a pass over an operand and a launch. A short
/// plain sum is also more accurate.
bool repays_split(const Product& product);

/// A product's operands as they were before they were split.
class Unsplit {
 public:
  Unsplit() = default;
  /// Declares the parameters that `append` fills.
  Unsplit(DType dtype, DType index_dtype);
  static void append(kernel::Arguments& arguments, const Product& product);

  /// Splitting turns infinities into NaN, and the small products may overflow with the wrong sign. So wherever a sum is
  /// not finite, its thread computes it again with plain multiply-adds, and gets what they would.
  kernel::matrix::Accumulators redo_where_not_finite(const kernel::matrix::Tile& tile, int depth,
                                                     kernel::matrix::Accumulators sums) const;

 private:
  kernel::matrix::Matrix a_, b_;
};

}  // namespace warploom::ops::products
