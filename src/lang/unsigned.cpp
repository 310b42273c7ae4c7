#include "lang/unsigned.hpp"

#include <limits>

#include "lang/access.hpp"

namespace warploom::lang {
namespace {

using kernel::select;

constexpr std::int64_t top_bit = std::numeric_limits<std::int64_t>::min();

/// An integer's low 64 bits, as int64.
Expr bits_of(const Expr& x) { return Access::make(int64, lower(x, int64)); }

Expr is_below(const Expr& a, const Expr& b) { return (a ^ top_bit) < (b ^ top_bit); }

Expr shifted_right(const Expr& x, const Expr& count) {
  return (x >> count) & ~((kernel::constant(top_bit, int64) >> count) << 1);
}

/// Half of the dividend fits int64, and twice its quotient is short by at most one.
Expr quotient_of(const Expr& a, const Expr& b) {
  const Expr estimate = select(b < 0, 0, (shifted_right(a, 1) / b) << 1);
  return estimate + cast(!is_below(a - estimate * b, b), int64);
}

}  // namespace

std::optional<Expr> apply_unsigned(Op op, const Expr& a, const Expr& b) {
  const Expr x = bits_of(a), y = bits_of(b);
  switch (op) {
    case Op::divide:
      return quotient_of(x, y);
    case Op::modulo:
      return x - quotient_of(x, y) * y;
    case Op::min:
      return select(is_below(x, y), x, y);
    case Op::max:
      return select(is_below(x, y), y, x);
    case Op::shift_right:
      return shifted_right(x, y);
    default:
      return std::nullopt;
  }
}

Expr compare_unsigned(Op op, const Expr& a, const Expr& b) {
  const Expr x = bits_of(a), y = bits_of(b);
  const Expr a_is_negative = (x < 0) & (a.dtype() != uint64), b_is_negative = (y < 0) & (b.dtype() != uint64);
  const Expr equal = (x == y) & (!(a_is_negative | b_is_negative));
  if (op == Op::equal || op == Op::not_equal) return op == Op::equal ? equal : !equal;
  const Expr less = a_is_negative | ((!b_is_negative) & is_below(x, y));
  return op == Op::less ? less : less | equal;
}

Expr convert_unsigned(const Expr& x, DType dtype) {
  if (dtype == uint64) {
    const Expr real = kernel::widen(x), is_high = real >= 0x1p63;
    return cast(select(is_high, real - 0x1p63, real), int64) ^ (cast(is_high, int64) << 63);
  }
  // The bit that halving drops still decides a tie.
  const Expr bits = bits_of(x), fitting = cast(select(bits < 0, shifted_right(bits, 1) | (bits & 1), bits), dtype);
  return select(bits < 0, fitting * 2, fitting);
}

}  // namespace warploom::lang
