#pragma once

#include <string_view>
#include <vector>

#include "warploom/kernel/divisor.hpp"

// Walking several strided arrays together.
namespace warploom::ops {

/// One shape, and each operand's strides over it.
struct Layout {
  Shape shape;
  std::vector<Strides> strides;

  /// Reorders the axes so that this operand's strides fall in size. Only for walks whose order does not matter.
  void sort_axes_by(int operand);
  /// Drops axes of length 1 and joins neighbours that every operand walks as one. At least one axis remains.
  void merge_axes();
  /// 1, 2, 4 or 8: kernels are specialised on this, not on the number of axes.
  int rank_class() const;
};

/// Inside a kernel, turns a row-major position in a Layout into each operand's offset.
class Indexer {
 public:
  /// Declares the parameters that `append` fills, with names that start with `name`.
  Indexer(std::string_view name, int rank_class, int operands, DType index_dtype);
  static void append(kernel::Arguments& arguments, const Layout& layout, int rank_class, DType index_dtype);

  kernel::Exprs offsets(const Expr& position) const;

 private:
  std::vector<kernel::Divisor> inner_lengths_;
  std::vector<kernel::Exprs> strides_;
};

}  // namespace warploom::ops
