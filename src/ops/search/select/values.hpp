#pragma once

#include "ops/search/select/shortlist.hpp"

// Rows of values, as the kernels of `topk` read them.
namespace warploom::ops::search {

/// The smaller key is the better. NaN counts as the largest value.
Expr key_of_value(const Expr& stored, bool largest);

struct ValuesSpec {
  DType dtype;
  DType offset_dtype;
  bool largest;
  /// Neighbours that are loaded at once. It divides the length.
  int vector;
  auto operator<=>(const ValuesSpec&) const = default;

  /// x is [rows, length].
  static ValuesSpec of(const Array& x, bool largest);
};

class ValueRows {
 public:
  static constexpr std::int64_t longest = 1 << 30;

  /// Declares the parameters that `append` fills.
  explicit ValueRows(const ValuesSpec& spec);
  static void append(Arguments& arguments, const Array& x);

  const Expr& length() const { return length_; }
  Expr value(const Expr& row, const Expr& position) const { return x_[offset(row, position)]; }
  /// Of `count` values from `first` on, both multiples of the vector. Past the row's end they are anything.
  Exprs keys(const Expr& row, const Expr& first, int count) const;

 private:
  Expr offset(const Expr& row, const Expr& position) const;

  ValuesSpec spec_;
  Buffer x_;
  Expr row_stride_, stride_, length_;
};

}  // namespace warploom::ops::search
