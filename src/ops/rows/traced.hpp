#pragma once

#include "blocks/lines.hpp"
#include "ops/reduce/reducers.hpp"

// What a function for the row engine can ask about its element's line. A `tag` becomes the call's `variant`.
namespace warploom::ops::rows {

/// A driver's compiler needs minutes and gigabytes for a much longer function. The interpreter is quicker.
inline std::size_t instruction_limit(const DeviceInfo& device) {
  return device.capabilities.host_memory ? 1 << 18 : 1 << 15;
}

/// The number of elements, in a compute dtype.
Expr line_length(DType dtype);

/// Has the reduction's result dtype, but is not rounded to it. `centre_tag` is for the mean inside a variance.
Expr reduced(reduce::Kind kind, const Expr& x, double correction = 0, int tag = 0, int centre_tag = 0);

/// The distribution whose logits are a line's x, in their compute dtype.
struct Distribution {
  explicit Distribution(const Expr& x, int tag = 0);
  Expr probability(const Expr& scale = 1) const;
  Expr log_probability(const Expr& logit) const;

  Expr logits;
  /// Near the greatest logit, and the sum of exp(logit - reference): NaN for a line with +inf or nothing but -inf.
  Expr reference, total;
};

/// These two only make results, never what a reduction takes. `position` is one int64 for the line, and within it.
/// `value` at that position, and zero elsewhere.
Expr only_at(const Expr& position, const Expr& value);
/// The element at that position of the function's `argument`, which has this dtype.
Expr element_at(const Expr& position, int argument, DType dtype);

/// The reducer that a primitive of `reduced` stands for; none for any other.
std::optional<reduce::Kind> reducer_of(const lang::Primitive& primitive);

}  // namespace warploom::ops::rows
