#pragma once

#include <string_view>

#include "warploom/kernel/launch.hpp"
#include "warploom/kernel/value.hpp"

namespace warploom::kernel {

/// A positive launch argument that non-negative indices are divided by. With int32 indices a division is one multiply
/// and one shift, by numbers that the host works out.
class Divisor {
 public:
  /// Declares the parameters that `append` fills.
  Divisor(std::string_view name, DType index_dtype);
  static void append(Arguments& arguments, std::int64_t divisor, DType index_dtype);

  const Expr& value() const { return value_; }

  struct Result {
    Expr quotient;
    Expr remainder;
  };
  Result divide(const Expr& index) const;

 private:
  Expr value_;
  Expr multiplier_;
  Expr shift_;
};

}  // namespace warploom::kernel
