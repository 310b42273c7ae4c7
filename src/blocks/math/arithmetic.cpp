#include "blocks/math/functions.hpp"
#include "blocks/math/promotion.hpp"
#include "core/require.hpp"
#include "warploom/kernel/native.hpp"
#include "warploom/standard_math.hpp"

// Arithmetic, rounding, ordering, tests and bits.
namespace warploom {
namespace {

using namespace math;

Promoted numeric(std::string_view op, Promoted type) {
  require(type.dtype != bool_, "{}: takes numbers, not bool; use the logical ops, or cast first", op);
  return type;
}

Promoted integral(std::string_view op, Promoted type) {
  require(!is_inexact(type.dtype), "{}: takes integers, not {}", op, type.dtype);
  return type;
}

struct Division {
  Expr quotient;
  Expr remainder;
};

/// As in C, but defined everywhere: zero divides anything to 0, and the least integer over -1 wraps.
Division truncated_division(const Expr& a, const Expr& b) {
  const Expr negates = is_unsigned(a.dtype()) ? constant(false, bool_) : b == -1;
  const Expr divisor = select((b == 0) | negates, 1, b);
  return {select(b == 0, 0, select(negates, 0 - a, a / divisor)), a % divisor};
}

/// Whether a truncated division's remainder shows that it rounded up.
Expr rounded_up(const Expr& remainder, const Expr& divisor) {
  if (!is_floating(remainder.dtype())) return (remainder != 0) & ((remainder < 0) != (divisor < 0));
  // By its bits, since a device may compare a subnormal as zero.
  return ((bits_of(remainder) << 1) != 0) & (sign_is_set(remainder) != sign_is_set(divisor));
}

Expr real_remainder(const Expr& a, const Expr& b) {
  const Expr rest = real_fmod(a, b);
  return with_sign_of(select(rounded_up(rest, b), rest + b, rest), b);
}

Expr real_floor_divide(const Expr& a, const Expr& b) {
  // floor(a / b) would be one too many where the quotient rounds up to a whole number.
  const Expr rest = opaque(real_fmod(a, b));
  const Expr truncated = intrinsic(Intrinsic::round, opaque(a - rest) / b);
  const Expr quotient = a / b;
  return select(b == 0, quotient, with_sign_of(select(rounded_up(rest, b), truncated - 1, truncated), quotient));
}

/// The usual exponents have cheap forms, and all threads take the same branch.
Expr pow_by_number(const Expr& x, const Expr& y) {
  const Expr squared = x * x;
  const Var result = select(y == 2, squared, squared * x);
  when((y != 2) & (y != 3), [&] {
    when((magnitude(y) == 0.5) | (y == -1), [&] {
      // Unlike a square root, this power of -0 is 0, and of -inf is inf.
      const Expr root = magnitude(select(is_infinite(x), x, sqrt(x)));
      result = root;
      when(y < 0, [&] { result = 1 / select(y == -1, x, root); });
    }).otherwise([&] { result = real_pow(x, y); });
  });
  return result;
}

Expr integer_pow(const Expr& base, const Expr& exponent) {
  const Var result = like(base, 1);
  const Var factor = base;
  // Of negative powers only those of 1 and -1 do not truncate to zero, and there only the parity counts.
  const Var bits = select(exponent < 0, exponent & 1, exponent);
  loop_while([&] { return bits != 0; },
             [&] {
               result = select((bits & 1) != 0, result * factor, result);
               factor *= factor;
               bits = bits >> 1;
             });
  if (is_unsigned(base.dtype())) return result;
  return select((exponent < 0) & (base != 1) & (base != -1), 0, result);
}

Expr unit_sign(const Expr& x) { return cast(x > 0, x.dtype()) - cast(x < 0, x.dtype()); }

Expr rounding(std::string_view op, Intrinsic function, const Expr& x) {
  const Promoted type = promote(x).real(op);
  return is_floating(type.dtype) ? type.result(intrinsic(function, type.operand(x))) : x;
}

Expr real_extreme(const Expr& a, const Expr& b, bool greater) {
  // max.NaN came with the same devices as mma.sync on bfloat16.
  if (a.dtype() == float32 && target().capabilities.inline_ptx && target().capabilities.warp_mma) {
    return native({.text = greater ? "max.NaN.f32 %0, %1, %2;" : "min.NaN.f32 %0, %1, %2;",
                   .results = {float32},
                   .inputs = {a, b},
                   .pure = true,
                   .touches_memory = false})[0];
  }
  const Expr keeps_a = is_nan(a) | (greater ? a > b : a < b);
  return select(keeps_a, a, b);
}

/// The primitives differ only in their derivatives at a tie.
Expr extreme(std::string_view op, std::string_view primitive, const Expr& first, const Expr& second, bool greater) {
  const Promoted type = promote(first, second).real(op);
  const Expr a = type.operand(first);
  const Expr b = type.operand(second);
  if (type.dtype == bool_) return type.result(greater ? a | b : a & b);
  if (is_integer(type.dtype)) return type.result(greater ? max(a, b) : min(a, b));
  return type.apply(primitive, {a, b}, [greater](const Exprs& v) { return real_extreme(v[0], v[1], greater); });
}

/// A bound beyond an integer dtype's range holds nothing back, so the end of the range can stand for it.
Expr within_range(const Expr& bound, DType dtype, bool is_upper) {
  if (dtype == uint64 && bound.dtype() == int64 && !is_upper) return max(bound, 0);
  if (!is_integer(dtype) || itemsize(dtype) == 8 || itemsize(bound.dtype()) <= itemsize(dtype)) return bound;
  const std::int64_t count = std::int64_t{1} << 8 * itemsize(dtype);
  const std::int64_t least = is_unsigned(dtype) ? 0 : -count / 2;
  return is_upper ? min(bound, least + count - 1) : max(bound, least);
}

/// What a test says of x, which has as much say in promotion as x has.
Expr verdict(const Expr& x, const Expr& holds) { return Promoted{bool_, x.firmness()}.result(holds); }

Expr either_part(const Expr& x, Expr (*test)(const Expr&)) {
  const Expr value = promote(x).operand(x);
  if (is_complex(x.dtype())) return verdict(x, test(real(value)) | test(imag(value)));
  return verdict(x, is_floating(x.dtype()) ? test(value) : constant(false, bool_));
}

/// Works on the bits of `dtype`, in which neighbouring magnitudes are neighbouring integers.
Expr step_toward(const Expr& x, const Expr& toward, DType dtype) {
  const auto bits = [&](const Expr& value) {
    return is_half(dtype) ? cast(pack_halves(value, 0, dtype) << 16, int32) >> 16 : bits_of(value);
  };
  const std::int64_t sign = std::numeric_limits<std::int64_t>::min() >> (64 - 8 * itemsize(dtype));
  const auto rank = [&](const Expr& word) { return select(word < 0, -(word & ~sign), word); };
  const Expr from = bits(x), to = bits(toward);
  const Expr moved =
      select(rank(from) == 0, (to & sign) | 1, select((rank(from) < rank(to)) == (from < 0), from - 1, from + 1));
  const Expr word = select(rank(from) == rank(to), to, moved);
  const Expr value = is_half(dtype) ? unpack_half(cast(word, uint32), 0, dtype) : bitcast(word, dtype);
  return select(is_nan(x) | is_nan(toward), not_a_number, value);
}

Expr truth(const Expr& x) { return verdict(x, cast(x, bool_)); }

Expr shift(std::string_view op, const Expr& x, const Expr& count, bool left) {
  const Promoted type = numeric(op, integral(op, promote(x, count)));
  const Expr value = type.operand(x);
  const Expr places = type.operand(count);
  const int last = 8 * itemsize(value.dtype()) - 1;
  const Expr within = (places >= 0) & (places <= last);
  const Expr bounded = select(within, places, last);
  if (!left && !is_unsigned(value.dtype())) return type.result(value >> bounded);
  return type.result(select(within, left ? value << bounded : value >> bounded, 0));
}

void require_ordered(std::string_view op, const Expr& a, const Expr& b) { promote(a, b).real(op); }

}  // namespace

Expr add(const Expr& a, const Expr& b) { return a + b; }
Expr multiply(const Expr& a, const Expr& b) { return a * b; }
Expr scale(const Expr& x, const Expr& factor) { return x * factor; }
Expr square(const Expr& x) { return x * x; }
Expr reciprocal(const Expr& x) { return divide(1, x); }
Expr positive(const Expr& x) { return x; }

Expr subtract(const Expr& a, const Expr& b) {
  numeric("subtract", promote(a, b));
  return a - b;
}

Expr negative(const Expr& x) {
  numeric("negative", promote(x));
  return -x;
}

Expr divide(const Expr& a, const Expr& b) {
  const Promoted type = promote(a, b);
  if (is_inexact(type.dtype)) return a / b;
  return type.inexact().result(type.inexact().operand(a) / type.inexact().operand(b));
}

Expr floor_divide(const Expr& a, const Expr& b) {
  const Promoted type = numeric("floor_divide", promote(a, b));
  if (is_inexact(type.dtype)) return apply_inexact("floor_divide", a, b, real_floor_divide);
  const auto [quotient, rest] = truncated_division(type.operand(a), type.operand(b));
  return type.result(select(rounded_up(rest, type.operand(b)), quotient - 1, quotient));
}

Expr remainder(const Expr& a, const Expr& b) {
  const Promoted type = numeric("remainder", promote(a, b));
  if (is_inexact(type.dtype)) return apply_inexact("remainder", a, b, real_remainder);
  const Expr divisor = type.operand(b);
  const Expr rest = truncated_division(type.operand(a), divisor).remainder;
  return type.result(select(rounded_up(rest, divisor), rest + divisor, rest));
}

Expr fmod(const Expr& a, const Expr& b) {
  const Promoted type = numeric("fmod", promote(a, b));
  if (is_inexact(type.dtype)) return apply_inexact("fmod", a, b, real_fmod);
  return type.result(truncated_division(type.operand(a), type.operand(b)).remainder);
}

Expr pow(const Expr& base, const Expr& exponent) {
  const Promoted type = numeric("pow", promote(base, exponent));
  const Expr x = type.operand(base);
  if (const Scalar* power = exponent.literal(); power != nullptr && power->imag() == 0) {
    if (power->real() == 1) return type.result(x);
    if (power->real() == 2) return type.result(x * x);
    if (power->real() == 3) return type.result(x * x * x);
  }
  const Expr y = type.operand(exponent);
  Binary function = exponent.firmness() == Firmness::number ? pow_by_number : real_pow;
  if (!is_floating(type.dtype)) function = is_integer(type.dtype) ? integer_pow : complex_pow;
  return type.apply(function == pow_by_number ? "pow_by_number" : "pow", {x, y},
                    [function](const Exprs& v) { return function(v[0], v[1]); });
}

Expr abs(const Expr& x) {
  const Promoted type = promote(x);
  if (type.dtype == bool_ || is_unsigned(type.dtype)) return x;
  const Expr value = type.operand(x);
  // Drivers take their own abs never to be negative, but that of the least integer is.
  if (is_integer(type.dtype)) return type.result(select(value < 0, -value, value));
  return type.result(is_complex(type.dtype) ? hypot(real(value), imag(value)) : magnitude(value));
}

Expr sign(const Expr& x) {
  const Promoted type = promote(x);
  if (type.dtype == bool_) return x;
  const Expr value = type.operand(x);
  if (is_integer(type.dtype)) return type.result(unit_sign(value));
  return apply_inexact("sign", x, [](const Expr& r) { return select(is_nan(r), r, unit_sign(r)); }, complex_sign);
}

Expr signbit(const Expr& x) { return verdict(x, sign_is_set(promote(x).inexact().real("signbit").operand(x))); }

Expr copysign(const Expr& magnitude, const Expr& sign) {
  return apply_inexact("copysign", magnitude, sign, with_sign_of);
}

Expr added::nextafter(const Expr& x, const Expr& toward) {
  const Promoted type = promote(x, toward).inexact().real("nextafter");
  require<Unsupported>(!is_float8(type.dtype), "nextafter: does not take {}", type.dtype);
  return type.apply("nextafter", {x, toward},
                    [dtype = type.dtype](const Exprs& v) { return step_toward(v[0], v[1], dtype); });
}

Expr floor(const Expr& x) { return rounding("floor", Intrinsic::floor, x); }
Expr ceil(const Expr& x) { return rounding("ceil", Intrinsic::ceil, x); }
Expr trunc(const Expr& x) { return rounding("trunc", Intrinsic::trunc, x); }

Expr round(const Expr& x) {
  if (is_complex(x.dtype())) return promote(x).result(make_complex(round(real(x)), round(imag(x))));
  return rounding("round", Intrinsic::round, x);
}

Expr maximum(const Expr& a, const Expr& b) { return extreme("maximum", "maximum", a, b, true); }
Expr minimum(const Expr& a, const Expr& b) { return extreme("minimum", "minimum", a, b, false); }

Expr clip(const Expr& x, const Expr& min, const Expr& max) {
  if (!min.defined() && !max.defined()) return x;
  // Both steps take the result's dtype, so that the first rounds nothing that the second would keep.
  Promoted type = promote(x, min.defined() ? min : max).real("clip");
  if (max.defined()) type = promote(type.result(type.operand(x)), max).real("clip");
  Expr value = type.operand(x);
  const auto bound = [&](const Expr& given, bool is_upper) {
    return type.operand(within_range(given, type.dtype, is_upper));
  };
  if (min.defined()) value = extreme("clip", "clip_below", value, bound(min, false), true);
  if (max.defined()) value = extreme("clip", "clip_above", value, bound(max, true), false);
  return type.result(value);
}

Expr where(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  const Expr chosen = select(truth(condition), if_true, if_false);
  const bool of_numbers = chosen.firmness() == Firmness::number;
  if (chosen.literal() != nullptr || (of_numbers && is_inexact(chosen.dtype()))) return chosen;
  // As outside a kernel, any other choice has its condition's shape, and does not narrow to what it meets.
  const DType dtype = of_numbers && is_integer(chosen.dtype()) ? int64 : chosen.dtype();
  return Promoted{dtype, std::max(chosen.firmness(), condition.firmness())}.result(chosen);
}

Expr isnan(const Expr& x) { return either_part(x, is_nan); }
Expr isinf(const Expr& x) { return either_part(x, is_infinite); }
Expr isfinite(const Expr& x) {
  return !either_part(x, [](const Expr& part) { return reaches(part, infinity); });
}

Expr equal(const Expr& a, const Expr& b) { return a == b; }
Expr not_equal(const Expr& a, const Expr& b) { return a != b; }

Expr less(const Expr& a, const Expr& b) {
  require_ordered("less", a, b);
  return a < b;
}

Expr less_equal(const Expr& a, const Expr& b) {
  require_ordered("less_equal", a, b);
  return a <= b;
}

Expr greater(const Expr& a, const Expr& b) {
  require_ordered("greater", a, b);
  return a > b;
}

Expr greater_equal(const Expr& a, const Expr& b) {
  require_ordered("greater_equal", a, b);
  return a >= b;
}

Expr logical_and(const Expr& a, const Expr& b) { return truth(a) & truth(b); }
Expr logical_or(const Expr& a, const Expr& b) { return truth(a) | truth(b); }
Expr logical_xor(const Expr& a, const Expr& b) { return truth(a) ^ truth(b); }
Expr logical_not(const Expr& x) { return !truth(x); }

Expr bitwise_and(const Expr& a, const Expr& b) { return integral("bitwise_and", promote(a, b)).result(a & b); }
Expr bitwise_or(const Expr& a, const Expr& b) { return integral("bitwise_or", promote(a, b)).result(a | b); }
Expr bitwise_xor(const Expr& a, const Expr& b) { return integral("bitwise_xor", promote(a, b)).result(a ^ b); }
Expr bitwise_invert(const Expr& x) { return integral("bitwise_invert", promote(x)).result(~x); }
Expr bitwise_left_shift(const Expr& x, const Expr& count) { return shift("bitwise_left_shift", x, count, true); }
Expr bitwise_right_shift(const Expr& x, const Expr& count) { return shift("bitwise_right_shift", x, count, false); }

}  // namespace warploom
