#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "warploom/expr.hpp"
#include "warploom/operand.hpp"

// Cut down to an op's dtype, a bound or a divisor would give nonsense, so as in NumPy a whole number that does not fit
// is refused. In a traced function a literal is checked at once, and an argument by each call.
namespace warploom::ops {

/// An operand of an elementwise op, by its place among all that the op could be given.
struct OperandPlace {
  std::string_view op;
  int position;
  bool operator==(const OperandPlace&) const = default;
};

/// Refuses a whole number that a result of `dtype` cannot hold, unless it is a condition, or a bound that excludes
/// nothing.
void require_number_fits(OperandPlace place, Scalar number, DType dtype);

/// Whether this is a comparison in which a number of dtype `number` would make `other` lose digits.
bool needs_comparand(OperandPlace place, DType number, DType other);
/// The number that then gives the exact answer.
Scalar comparand(OperandPlace place, Scalar number, DType other);

/// An op of a traced function takes one of its arguments as this dtype.
struct NumberLimit {
  OperandPlace place;
  int argument;
  DType dtype;
  bool operator==(const NumberLimit&) const = default;
};

/// While it lives, it gathers the limits on the arguments of the function that this thread is tracing.
class NumberLimits {
 public:
  explicit NumberLimits(std::span<const Expr> arguments);
  ~NumberLimits();
  NumberLimits(const NumberLimits&) = delete;
  NumberLimits& operator=(const NumberLimits&) = delete;

  /// Says that an op, whose name outlives every trace, made a result of `dtype` from this operand.
  static void note(OperandPlace place, const Expr& operand, DType dtype);

  const std::vector<NumberLimit>& found() const { return found_; }

 private:
  std::span<const Expr> arguments_;
  std::uint32_t trace_;
  NumberLimits* outer_;
  std::vector<NumberLimit> found_;
};

void require_within(std::span<const NumberLimit> limits, std::span<const Operand> arguments);

}  // namespace warploom::ops
