#include <cmath>
#include <numbers>

#include "blocks/math/coefficients.hpp"
#include "blocks/math/functions.hpp"

namespace warploom::math {
namespace {

/// erfc(|x|).
Expr erfc_of_magnitude(const Expr& x) {
  const Expr size = select(is_nan(x), x, min(magnitude(x), 30));
  return gaussian(size, 1) * scaled_erfc(size);
}

struct Unpacked {
  Expr significand;
  /// Biased, as an int32.
  Expr exponent;
};

Unpacked unpack(const Expr& positive) {
  const int fraction_bits = format_of(positive).fraction_bits;
  const Expr exponent = max(bits_of(positive) >> fraction_bits, 1);
  return {bits_of(positive) - ((exponent - 1) << fraction_bits), cast(exponent, int32)};
}

/// The remainder of two numbers that are not negative, by long division of their significands.
Expr long_division_remainder(const Expr& a, const Expr& b) {
  const Format& format = format_of(a);
  const Expr undefined = reaches(a, infinity) | is_nan(b) | (bits_of(b) == 0);
  const Var result = select(undefined, like(a, not_a_number), a);
  when((!undefined) & (bits_of(a) >= bits_of(b)), [&] {
    const Unpacked dividend = unpack(a);
    const Unpacked divisor = unpack(b);
    const int spare_bits = format.width - format.fraction_bits - 2;
    const Expr gap = dividend.exponent - divisor.exponent;
    const Var rest = dividend.significand % divisor.significand;
    for (const Expr done : loop(0, gap, spare_bits, {.unroll = 1})) {
      rest = (rest << min(gap - done, spare_bits)) % divisor.significand;
    }
    const Expr fraction = opaque(cast(rest, format.dtype) * std::ldexp(1.0, -format.fraction_bits));
    const Expr product = fraction * power_of_two(divisor.exponent - format.bias, format);
    // Some devices would flush a subnormal product to zero, and `remainder` must know that it is not.
    const Expr subnormal = bitcast(rest << min(divisor.exponent - 1, format.fraction_bits), format.dtype);
    result = select(bits_of(product) == 0, subnormal, product);
  });
  return result;
}

}  // namespace

Expr normal_tail(const Expr& x) { return moderate_exp2(opaque(polynomial(normal_tail_terms, x))); }

Expr scaled_erfc(const Expr& x) {
  const Expr divisor = opaque(x + 2.5);
  return polynomial(erfc_terms, opaque(opaque(x - 2.5) / divisor)) / divisor;
}

Expr gaussian(const Expr& x, double factor) {
  const DoubleWord square = exact_product(x, opaque(x * -factor));
  const Expr leading = real_exp(square.high);
  return opaque(fma(leading, square.low, leading));
}

Expr real_erf(const Expr& x) {
  if (driver_is_accurate()) return intrinsic(Intrinsic::erf, x);
  const Expr near_zero = fma(polynomial(erf_terms, x * x), x, x);
  return unless(reaches(x, 1), near_zero, [&] {
    if (x.dtype() == float64) return with_sign_of(1 - erfc_of_magnitude(x), x);
    const Expr tail = normal_tail(min(magnitude(x) * std::numbers::sqrt2, 8));
    return select(is_nan(x), x, with_sign_of(fma(tail, -2, 1), x));
  });
}

Expr real_erfc(const Expr& x) {
  if (driver_is_accurate()) return intrinsic(Intrinsic::erfc, x);
  const Expr tail = erfc_of_magnitude(x);
  // Near zero the short series is the more accurate, and gives exactly 1 there.
  const Expr near_zero = 1 - opaque(fma(polynomial(erf_terms, x * x), x, x));
  return select(reaches(x, 0.5), select(sign_is_set(x), 2 - tail, tail), near_zero);
}

Expr real_hypot(const Expr& a, const Expr& b) {
  // CUDA's own overflows at the largest float64.
  if (driver_is_accurate() && a.dtype() == float32) return intrinsic(Intrinsic::hypot, a, b);
  const Format& format = format_of(a);
  const auto length = [](const Expr& x, const Expr& y) { return intrinsic(Intrinsic::sqrt, fma(x, x, y * y)); };
  const Expr usual = length(a, b);
  const Expr tiny = !reaches(usual, format.pick(0x1p-50, 0x1p-450));
  return unless(tiny | reaches(usual, infinity), usual, [&] {
    const double up = format.pick(0x1p100, 0x1p700);
    const double down = format.pick(0x1p-70, 0x1p-600);
    const Expr scale = select(tiny, like(a, up), down);
    const Expr scaled = opaque(length(opaque(a * scale), opaque(b * scale))) * select(tiny, like(a, 1 / up), 1 / down);
    return select(is_infinite(a) | is_infinite(b), like(a, infinity), scaled);
  });
}

Expr real_fmod(const Expr& a, const Expr& b) {
  if (driver_is_accurate()) return intrinsic(Intrinsic::fmod, a, b);
  const Expr dividend = magnitude(a);
  const Expr divisor = magnitude(b);
  if (!target().capabilities.exact_fma) return with_sign_of(long_division_remainder(dividend, divisor), a);
  // Whatever the quotient's error, a rest that is smaller than the divisor is exact. That of a tiny divisor may be
  // subnormal, and flushed.
  const Expr rest = fma(-intrinsic(Intrinsic::trunc, dividend / divisor), divisor, dividend);
  const Expr is_tiny = !reaches(divisor, format_of(a).pick(0x1p-103, 0x1p-970));
  const Expr result = unless(is_tiny | !(magnitude(rest) < divisor), select(rest < 0, rest + divisor, rest),
                             [&] { return long_division_remainder(dividend, divisor); });
  return with_sign_of(result, a);
}

}  // namespace warploom::math
