// Operators on Expr, and the one-instruction functions of warploom/kernel/value.hpp.
#include <algorithm>

#include "core/require.hpp"
#include "lang/access.hpp"
#include "lang/fold.hpp"
#include "lang/unsigned.hpp"

namespace warploom {
namespace {

using ir::Id;
using ir::Op;
using lang::Access;
using lang::lower;
using lang::Trace;

bool are_literals(const Expr& a, const Expr& b) { return a.literal() != nullptr && b.literal() != nullptr; }
Firmness firmer(const Expr& a, const Expr& b) { return std::max(a.firmness(), b.firmness()); }
bool either_complex(const Expr& a, const Expr& b) { return is_complex(a.dtype()) || is_complex(b.dtype()); }

std::optional<Scalar> fold_literals(Op op, const Expr& a, const Expr& b) {
  return are_literals(a, b) ? lang::fold_numbers(op, *a.literal(), *b.literal()) : std::nullopt;
}

void hide_zeros(Op op, std::vector<Id>& operands) {
  Trace& trace = Trace::current();
  const DType dtype = trace.dtype(operands[0]);
  if (!trace.hides_zeros || !is_floating(dtype) || op > Op::divide) return;
  for (Id& operand : operands) {
    const std::optional<Scalar> number = trace.constant_value(operand);
    const bool cancels = op == Op::subtract && operands[0] == operands[1];
    if (cancels || (number && !number->nonzero())) operand = trace.pure(Op::opaque, dtype, {operand});
  }
}

Expr binary(Op op, const Expr& a, const Expr& b) {
  if (const std::optional<Scalar> folded = fold_literals(op, a, b)) return *folded;
  const DType dtype = result_dtype(a, b);
  if (const std::optional<Expr> bits = dtype == uint64 ? lang::apply_unsigned(op, a, b) : std::nullopt)
    return Access::make(dtype, lower(*bits), firmer(a, b));
  if (dtype == bool_ && (op == Op::add || op == Op::max)) op = Op::bit_or;
  if (dtype == bool_ && (op == Op::multiply || op == Op::min)) op = Op::bit_and;
  std::vector<Id> operands{lower(a, dtype), lower(b, dtype)};
  hide_zeros(op, operands);
  const Id value = Trace::current().pure(op, compute_dtype(dtype), std::move(operands));
  const bool stays_in_range = a.dtype() == b.dtype() && op > Op::divide;
  return Access::make(dtype, stays_in_range ? value : lang::wrap_to(dtype, value), firmer(a, b));
}

Expr unary(Op op, const Expr& x) {
  return lang::map_parts(x, [&](Id part) {
    Trace& trace = Trace::current();
    return lang::wrap_to(lang::standalone_dtype(x), trace.pure(op, trace.dtype(part), {part}));
  });
}

Expr shift(Op op, const Expr& x, const Expr& count) {
  if (const std::optional<Scalar> folded = fold_literals(op, x, count)) return *folded;
  require(!is_inexact(count.dtype()), "a shift count must be an integer; got {}", count.dtype());
  const DType dtype = lang::standalone_dtype(x);
  if (const std::optional<Expr> bits = dtype == uint64 ? lang::apply_unsigned(op, x, count) : std::nullopt)
    return Access::make(dtype, lower(*bits), firmer(x, count));
  const Id value = Trace::current().pure(op, compute_dtype(dtype), {lower(x, dtype), lower(count, uint32)});
  return Access::make(dtype, op == Op::shift_left ? lang::wrap_to(dtype, value) : value, firmer(x, count));
}

/// Whether converting this integer to `dtype` could change it, which promotion allows for the less firm side.
bool exceeds(const Expr& x, DType dtype) {
  if (x.literal() == nullptr) return promote_types(x.dtype(), compute_dtype(dtype)) != compute_dtype(dtype);
  const std::int64_t number = x.literal()->integer();
  return dtype == uint32 ? number >> 32 != 0 : number != static_cast<std::int32_t>(number);
}

Expr compare(Op op, const Expr& left, const Expr& right) {
  if (const std::optional<Scalar> folded = fold_literals(op, left, right)) return *folded;
  const Expr a = left.literal() != nullptr ? lang::comparand(op, false, *left.literal(), right.dtype()) : left;
  const Expr b = right.literal() != nullptr ? lang::comparand(op, true, *right.literal(), left.dtype()) : right;
  if ((a.dtype() == uint64 || b.dtype() == uint64) && !is_inexact(a.dtype()) && !is_inexact(b.dtype()))
    return Access::make(bool_, lower(lang::compare_unsigned(op, a, b)), firmer(a, b));
  DType dtype = result_dtype(a, b);
  if (is_integer(dtype) && (exceeds(a, dtype) || exceeds(b, dtype))) dtype = int64;
  if (dtype == bool_ && op >= Op::less) dtype = int32;
  // A number meets a half as the half that it would be stored as, so that `x == 0.1` finds an x made from 0.1.
  const auto side = [&](const Expr& x) {
    return lower((is_half(dtype) || is_float8(dtype)) && x.firmness() == Firmness::number ? cast(x, dtype) : x, dtype);
  };
  return Access::make(bool_, Trace::current().pure(op, bool_, {side(a), side(b)}), firmer(a, b));
}

/// The parts of x in the precision of a complex result.
struct ComplexOperand {
  ComplexOperand(const Expr& x, const Expr& other) : is_real(!is_complex(x.dtype())) {
    const DType part = real_dtype(result_dtype(x, other));
    const auto convert = [&](const Expr& value) {
      return are_literals(x, other) ? Expr(value.literal()->real())
                                    : Access::make(part, lower(value, part), firmer(x, other));
    };
    re = convert(real(x));
    im = convert(is_real ? Expr(0) : imag(x));
  }
  bool is_real;
  Expr re, im;
};

/// Smith's method, which divides by the larger part first and so does not overflow on the way.
Expr complex_quotient(const ComplexOperand& a, const ComplexOperand& b) {
  using kernel::select;
  const auto size = [](const Expr& x) { return kernel::intrinsic(kernel::Intrinsic::abs, x); };
  const Expr swap = size(b.re) < size(b.im);
  // Each sum below can be twice its larger term, so near overflow both numbers are scaled down.
  const double limit = b.re.dtype() == float64 ? 0x1p1022 : 0x1p126;
  const Expr is_huge = kernel::max(kernel::max(size(a.re), size(a.im)), kernel::max(size(b.re), size(b.im))) > limit;
  const auto shrunk = [&](const Expr& x) { return select(is_huge, x * 0.25, x); };
  const Expr large = shrunk(select(swap, b.im, b.re));
  const Expr small = shrunk(select(swap, b.re, b.im));
  const Expr ratio = select(large == 0, 0, small / large);
  const Expr scale = large + small * ratio;
  const Expr x = shrunk(select(swap, a.im, a.re));
  const Expr y = shrunk(select(swap, a.re, a.im));
  return make_complex((x + y * ratio) / scale, select(swap, x * ratio - y, y - x * ratio) / scale);
}

Expr arithmetic(Op op, const Expr& left, const Expr& right) {
  if (!either_complex(left, right)) return binary(op, left, right);
  const ComplexOperand a(left, right);
  const ComplexOperand b(right, left);
  if (op == Op::add || op == Op::subtract) return make_complex(binary(op, a.re, b.re), binary(op, a.im, b.im));
  if (b.is_real) return make_complex(binary(op, a.re, b.re), binary(op, a.im, b.re));
  if (op == Op::divide) return complex_quotient(a, b);
  if (a.is_real) return make_complex(a.re * b.re, a.re * b.im);
  return make_complex(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}

}  // namespace

Expr operator+(const Expr& a, const Expr& b) { return arithmetic(Op::add, a, b); }
Expr operator-(const Expr& a, const Expr& b) { return arithmetic(Op::subtract, a, b); }
Expr operator*(const Expr& a, const Expr& b) { return arithmetic(Op::multiply, a, b); }
Expr operator/(const Expr& a, const Expr& b) { return arithmetic(Op::divide, a, b); }
Expr operator%(const Expr& a, const Expr& b) { return binary(Op::modulo, a, b); }
Expr operator-(const Expr& x) { return x.literal() != nullptr ? x * -1 : unary(Op::negate, x); }

Expr operator&(const Expr& a, const Expr& b) { return binary(Op::bit_and, a, b); }
Expr operator|(const Expr& a, const Expr& b) { return binary(Op::bit_or, a, b); }
Expr operator^(const Expr& a, const Expr& b) { return binary(Op::bit_xor, a, b); }
Expr operator~(const Expr& x) { return x.literal() != nullptr && x.dtype() == int64 ? x ^ -1 : unary(Op::bit_not, x); }
Expr operator!(const Expr& x) { return x.dtype() == bool_ ? ~x : x == 0; }
Expr operator<<(const Expr& x, const Expr& count) { return shift(Op::shift_left, x, count); }
Expr operator>>(const Expr& x, const Expr& count) { return shift(Op::shift_right, x, count); }

Expr operator==(const Expr& a, const Expr& b) {
  if (!either_complex(a, b)) return compare(Op::equal, a, b);
  const ComplexOperand x(a, b);
  const ComplexOperand y(b, a);
  return (x.re == y.re) & (x.im == y.im);
}
Expr operator!=(const Expr& a, const Expr& b) {
  return either_complex(a, b) ? !(a == b) : compare(Op::not_equal, a, b);
}
Expr operator<(const Expr& a, const Expr& b) { return compare(Op::less, a, b); }
Expr operator<=(const Expr& a, const Expr& b) { return compare(Op::less_equal, a, b); }
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }

namespace kernel {

Expr constant(Scalar value, DType dtype) { return cast(value, dtype); }

Expr expect_dtype(const Expr& x, DType dtype, Location where) {
  const bool adapts = x.firmness() == Firmness::number && result_dtype(x, constant(0, dtype)) == dtype;
  if (!adapts && compute_dtype(x.dtype()) != compute_dtype(dtype)) {
    fail("{}: expected {}, got {}; convert it with cast", Trace::current().place(where), dtype, x.dtype());
  }
  return Access::make(dtype, lang::lower_parts(x, dtype));
}

Expr widen(const Expr& x) {
  const DType dtype = compute_dtype(x.dtype());
  return x.literal() != nullptr ? x : Access::make(dtype, lang::lower_parts(x, dtype), x.firmness());
}

Expr bitcast(const Expr& x, DType dtype) {
  Trace& trace = Trace::current();
  require(dtype == compute_dtype(dtype) && !is_complex(dtype), "{}: cannot bitcast to {}", trace.kernel().name, dtype);
  const bool is_wide = itemsize(dtype) == 8;
  const DType literal_dtype = is_integer(x.dtype()) ? (is_wide ? int64 : int32) : (is_wide ? float64 : float32);
  const Id value = x.literal() != nullptr ? lower(x, literal_dtype) : lower(x);
  return Access::make(dtype,
                      trace.dtype(value) == lang::ir_dtype(dtype) ? value : trace.pure(Op::bitcast, dtype, {value}),
                      x.firmness() == Firmness::zero_dim ? Firmness::zero_dim : Firmness::array);
}

Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  Trace& trace = Trace::current();
  require(condition.dtype() == bool_, "{}: select needs a bool condition; got {}", trace.kernel().name,
          condition.dtype());
  const DType dtype = are_literals(if_true, if_false)
                          ? promote_types(lang::standalone_dtype(if_true), lang::standalone_dtype(if_false))
                          : result_dtype(if_true, if_false);
  const Firmness firmness = firmer(if_true, if_false);
  const bool stays_open = firmness == Firmness::number && !is_complex(dtype);
  if (stays_open && condition.literal() != nullptr && are_literals(if_true, if_false))
    return condition.literal()->nonzero() ? if_true : if_false;
  const lang::Parts a = lang::lower_parts(if_true, dtype);
  const lang::Parts b = lang::lower_parts(if_false, dtype);
  const auto pick = [&](Id yes, Id no) {
    return trace.pure(Op::select, trace.dtype(yes), {lower(condition), yes, no});
  };
  if (!stays_open)
    return Access::make(dtype, {pick(a.real, b.real), is_complex(dtype) ? pick(a.imag, b.imag) : ir::none}, firmness);
  // It is never shared with an equal choice, whose numbers may differ in a wider dtype.
  const Id choice =
      trace.append({.op = Op::select, .operands = {lower(condition), a.real, b.real}}, {trace.dtype(a.real)})[0];
  trace.literal_choices[choice] = {condition, if_true, if_false};
  return Access::make(dtype, choice, firmness);
}

Expr min(const Expr& a, const Expr& b) { return binary(Op::min, a, b); }
Expr max(const Expr& a, const Expr& b) { return binary(Op::max, a, b); }

Expr fma(const Expr& a, const Expr& b, const Expr& c) {
  // The plain form settles the dtype, and is dropped if unused.
  const Expr plain = a * b + c;
  const DType dtype = plain.dtype();
  if (!is_floating(dtype) || plain.literal() != nullptr) return plain;
  const Id value =
      Trace::current().pure(Op::fma, compute_dtype(dtype), {lower(a, dtype), lower(b, dtype), lower(c, dtype)});
  return Access::make(dtype, value, plain.firmness());
}

Expr multiply_high(const Expr& a, const Expr& b) {
  return binary(Op::multiply_high, expect_dtype(a, uint32), expect_dtype(b, uint32));
}

Expr count_leading_zeros(const Expr& x) { return unary(Op::count_leading_zeros, expect_dtype(x, uint32)); }

Expr pack_halves(const Expr& low, const Expr& high, DType dtype) {
  require(is_half(dtype), "pack_halves: the dtype must be float16 or bfloat16; got {}", dtype);
  return Access::make(uint32,
                      Trace::current().pure(Op::pack_halves, uint32, {lower(low, float32), lower(high, float32)},
                                            static_cast<std::uint64_t>(dtype)));
}

Expr unpack_half(const Expr& word, int half, DType dtype) {
  require(is_half(dtype), "unpack_half: the dtype must be float16 or bfloat16; got {}", dtype);
  const Id bits = lower(expect_dtype(word, uint32) >> (16 * half));
  return Access::make(float32,
                      Trace::current().pure(Op::unpack_half, float32, {bits}, static_cast<std::uint64_t>(dtype)));
}

Expr opaque(const Expr& x) { return unary(Op::opaque, x); }

Expr intrinsic(Intrinsic function, const Expr& x) {
  const DType dtype = lang::standalone_dtype(x);
  if (function == Intrinsic::abs && (dtype == bool_ || is_unsigned(dtype))) return x;
  const DType result = function == Intrinsic::is_nan ? bool_ : dtype;
  const Id value =
      Trace::current().pure(Op::intrinsic, compute_dtype(result), {lower(x)}, static_cast<std::uint64_t>(function));
  return Access::make(result, lang::wrap_to(result, value), x.firmness());
}

Expr intrinsic(Intrinsic function, const Expr& a, const Expr& b) {
  const DType dtype = result_dtype(a, b);
  const Id value = Trace::current().pure(Op::intrinsic, compute_dtype(dtype), {lower(a, dtype), lower(b, dtype)},
                                         static_cast<std::uint64_t>(function));
  return Access::make(dtype, value, firmer(a, b));
}

}  // namespace kernel
}  // namespace warploom
