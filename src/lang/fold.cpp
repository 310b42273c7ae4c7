#include "lang/fold.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace warploom::lang {
namespace {

using ir::Op;
using Kind = Scalar::Kind;

template <class T>
std::optional<Scalar> fold_comparison(Op op, T a, T b) {
  switch (op) {
    case Op::equal:
      return a == b;
    case Op::not_equal:
      return a != b;
    case Op::less:
      return a < b;
    case Op::less_equal:
      return a <= b;
    default:
      return std::nullopt;
  }
}

std::optional<Scalar> fold_integers(Op op, std::int64_t a, std::int64_t b) {
  const auto wrapping = static_cast<std::uint64_t>(a);
  switch (op) {
    case Op::add:
      return static_cast<std::int64_t>(wrapping + b);
    case Op::subtract:
      return static_cast<std::int64_t>(wrapping - b);
    case Op::multiply:
      return static_cast<std::int64_t>(wrapping * b);
    case Op::divide:
      return b > 0 ? std::optional<Scalar>(a / b) : std::nullopt;
    case Op::modulo:
      return b > 0 ? std::optional<Scalar>(a % b) : std::nullopt;
    case Op::min:
      return std::min(a, b);
    case Op::max:
      return std::max(a, b);
    case Op::bit_and:
      return a & b;
    case Op::bit_or:
      return a | b;
    case Op::bit_xor:
      return a ^ b;
    case Op::shift_left:
      return static_cast<std::int64_t>(wrapping << (b & 63));
    case Op::shift_right:
      return a >> (b & 63);
    default:
      return fold_comparison(op, a, b);
  }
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
      return fold_comparison(op, a, b);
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
