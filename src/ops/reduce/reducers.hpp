#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "warploom/kernel/value.hpp"

// What each reduction computes, apart from how threads share the work.
namespace warploom::ops::reduce {

enum class Kind : std::uint8_t {
  sum,
  mean,
  min,
  max,
  argmin,
  argmax,
  any,
  all,
  logsumexp,
  var,
  std,
  norm_1,
  norm_2,
  norm_inf,
  prod,
};

/// Some elements of one line, in one thread's registers.
struct Chunk {
  kernel::Exprs values{};
  kernel::Exprs positions{};
  /// Which of them count; undefined for the first ones, or all, if they do for certain. One that does not repeats one
  /// of the line's that does.
  kernel::Exprs present{};

  /// `terms`, one for each value, with `filler` for those that do not count.
  kernel::Exprs counted(kernel::Exprs terms, int filler = 0) const;
};

/// One number of a reduction's state.
struct Field {
  DType dtype;
  /// Its value before any element.
  Scalar identity;
};

struct Reducer;

/// A cheaper reduction that is mostly just as good. Where arithmetic is dearer than memory, it is tried first.
struct Shortcut {
  const Reducer* reducer = nullptr;
  /// These take its state.
  Expr (*fails)(const kernel::Exprs&) = nullptr;
  kernel::Exprs (*full_state)(const kernel::Exprs&) = nullptr;
};

struct Reducer {
  std::string_view name;
  /// These two take the elements' dtype.
  DType (*result_dtype)(DType);
  std::vector<Field> (*fields)(DType, DType index_dtype);

  kernel::Exprs (*summarize)(const Chunk&);
  kernel::Exprs (*merge)(const kernel::Exprs&, const kernel::Exprs&);
  /// `divisor` is the line's length, less any correction.
  Expr (*finish)(const kernel::Exprs& state, const Expr& divisor);

  /// The result for no elements, if there is one.
  std::optional<double> of_nothing{};
  bool takes_complex = true;
  /// The result does not change when the line's first element is subtracted from all, which spares it cancellation.
  bool shifted = false;
  bool uses_positions = false;
  Shortcut shortcut{};
};

const Reducer& reducer(Kind kind);

/// float32, float64 or a complex dtype: the one in which real functions of this one are computed.
DType inexact_dtype(DType dtype);
/// x, computed before what uses it even by a compiler that reassociates.
Expr in_order(const Expr& x);
/// x - origin in their `inexact_dtype`. Integers are subtracted before they are rounded.
Expr difference(const Expr& x, const Expr& origin);
/// The greatest of the values, made finite so that -inf less it is no NaN.
Expr exponent_reference(const kernel::Exprs& values);
/// exp(x - reference), for a reference that is at least x.
Expr relative_exp(const Expr& x, const Expr& reference);

}  // namespace warploom::ops::reduce
