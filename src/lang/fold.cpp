#include "lang/fold.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/integers.hpp"

namespace warploom::lang {
namespace {

using ir::Op;
using Kind = Scalar::Kind;

std::optional<Scalar> fold_integers(Op op, std::int64_t a, std::int64_t b) {
  if (const std::optional<std::int64_t> result = ir::integer_result(op, a, b)) return *result;
  return ir::compared(op, a, b);
}

// Rounding these through double gives what float32 arithmetic gives, since double has over twice its digits.
std::optional<Scalar> fold_reals(Op op, double a, double b) {
  switch (op) {
    case Op::add:
      return a + b;
    case Op::subtract:
      return a - b;
    case Op::multiply:
      return a * b;
    case Op::divide:
      return a / b;
    default:
      return ir::compared(op, a, b);
  }
}

}  // namespace

std::optional<Scalar> fold_numbers(Op op, Scalar a, Scalar b) {
  const Kind kind = std::max(a.kind(), b.kind());
  if (kind == Kind::integer && (a.exceeds_int64() || b.exceeds_int64())) return std::nullopt;
  if (kind == Kind::integer) return fold_integers(op, a.integer(), b.integer());
  return kind == Kind::real ? fold_reals(op, a.real(), b.real()) : std::nullopt;
}

Scalar comparand(Op op, bool on_right, Scalar number, DType dtype) {
  if (!rounds_to_compare(dtype, number.default_dtype())) return number;
  const double value = number.real();
  if (dtype == uint64 && value >= 0x1p63 && value < 0x1p64) return static_cast<std::uint64_t>(value);
  if (!(value >= -0x1p63 && value < 0x1p63)) return value * std::numeric_limits<double>::infinity();
  const double whole = (op == Op::less) == on_right ? std::ceil(value) : std::floor(value);
  if (op < Op::less && whole != value) return std::numeric_limits<double>::quiet_NaN();
  return static_cast<std::int64_t>(whole);
}

bool is_commutative(Op op) { return op == Op::add || op == Op::multiply || (op >= Op::bit_and && op <= Op::bit_xor); }

bool is_right_identity(Op op, Scalar number) {
  switch (op) {
    case Op::multiply:
    case Op::divide:
      return number.real() == 1;
    case Op::bit_and:
      return number.kind() == Kind::boolean && number.nonzero();
    // Not for reals: -0 + 0 is 0.
    case Op::add:
    case Op::subtract:
    case Op::bit_or:
    case Op::bit_xor:
    case Op::shift_left:
    case Op::shift_right:
      return number.kind() <= Kind::integer && !number.nonzero();
    default:
      return false;
  }
}

bool absorbs(Op op, Scalar number) {
  if (op == Op::bit_or) return number.kind() == Kind::boolean && number.nonzero();
  return (op == Op::multiply || op == Op::bit_and) && number.kind() <= Kind::integer && !number.nonzero();
}

}  // namespace warploom::lang
