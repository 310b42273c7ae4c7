#include <numbers>

#include "blocks/math/coefficients.hpp"
#include "blocks/math/functions.hpp"

// exp(x) = 2^k * exp(r), where k is the integer nearest to x / ln(2).
namespace warploom::math {
namespace {

struct Reduced {
  NearestInteger k;
  /// x less k times the first piece of ln(2), which is exact.
  Expr high;
  Expr r;
};

Reduced reduce(const Expr& x) {
  const NearestInteger k = nearest_integer(x, std::numbers::log2e);
  const DoubleWord ln2 = double_word(ln2_pieces, x.dtype());
  const Expr high = opaque(fma(k.value, -ln2.high, x));
  return {k, high, opaque(fma(k.value, -ln2.low, high))};
}

Expr reduced_exp(const Expr& r) { return fma(fma(polynomial(exp_terms, r), r, 1), r, 1); }
Expr reduced_expm1(const Expr& r) { return opaque(fma(polynomial(exp_terms, r), r * r, r)); }

Expr fraction_exp2(const Expr& x, const NearestInteger& k) {
  return reduced_exp(opaque(opaque(x - k.value) * std::numbers::ln2));
}

/// value * 2^k, where both it and the value are normal.
Expr add_to_exponent(const Expr& value, const NearestInteger& k) {
  return bitcast(bits_of(value) + (k.low_bits << format_of(value).fraction_bits), value.dtype());
}

/// value * 2^k for a value near 1, with overflow and gradual underflow. `x` is the argument, of which `step` doubles
/// the result.
Expr scale_result(const Expr& value, const NearestInteger& k, const Expr& x, double step) {
  const Format& format = format_of(x);
  return unless(reaches(x, (format.bias - 2) * step), add_to_exponent(value, k), [&] {
    const Expr exponent = cast(k.value, int32);
    const Expr half = exponent >> 1;
    const Expr scaled = opaque(value * power_of_two(half, format)) * power_of_two(exponent - half, format);
    const Expr saturated = select(is_nan(x), x, select(x > 0, like(x, infinity), 0));
    return select(reaches(x, 1.5 * format.bias * step), saturated, scaled);
  });
}

/// For |x| so small that 2^k is normal.
Expr moderate_expm1(const Expr& x) {
  const Reduced reduced = reduce(x);
  const Expr power = add_to_exponent(like(x, 1), reduced.k);
  return fma(power, reduced_expm1(reduced.r), opaque(power - 1));
}

/// exp(x) / 2, finite for as long as it can be.
Expr half_exp(const Expr& x) {
  const Expr root = real_exp(x * 0.5);
  return opaque(root * 0.5) * root;
}

}  // namespace

Expr real_exp(const Expr& x) {
  if (driver_is_accurate()) return intrinsic(Intrinsic::exp, x);
  const Reduced reduced = reduce(x);
  return scale_result(reduced_exp(reduced.r), reduced.k, x, std::numbers::ln2);
}

Expr real_exp2(const Expr& x) {
  // CUDA's own is not exact at every integer.
  const NearestInteger k = nearest_integer(x, 1);
  return scale_result(fraction_exp2(x, k), k, x, 1);
}

double moderate_limit(const Expr& x) { return format_of(x).pick(86, 707); }

Expr moderate_exp(const Expr& x) {
  const Reduced reduced = reduce(x);
  return add_to_exponent(reduced_exp(reduced.r), reduced.k);
}

Expr moderate_exp2(const Expr& x) {
  const NearestInteger k = nearest_integer(x, 1);
  return add_to_exponent(fraction_exp2(x, k), k);
}

Expr precise_exp(const DoubleWord& x) {
  const Reduced reduced = reduce(x.high);
  const Expr ln2_low = double_word(ln2_pieces, x.high.dtype()).low;
  const DoubleWord r = exact_sum(reduced.high, opaque(fma(reduced.k.value, -ln2_low, x.low)));
  const DoubleWord leading = exact_ordered_sum(like(x.high, 1), r.high);
  const Expr rest = fma(polynomial(exp_terms, r.high), r.high * r.high, opaque(fma(r.low, leading.high, leading.low)));
  return scale_result(leading.high + opaque(rest), reduced.k, x.high, std::numbers::ln2);
}

Expr real_expm1(const Expr& x) {
  if (driver_is_accurate()) return intrinsic(Intrinsic::expm1, x);
  return unless(reaches(x, moderate_limit(x)), with_sign_of(moderate_expm1(x), x), [&] { return real_exp(x) - 1; });
}

Expr real_sinh(const Expr& x) {
  const Expr size = magnitude(x);
  const Expr grown = opaque(driver_is_accurate() ? real_expm1(size) : moderate_expm1(size));
  const Expr usual = opaque(grown + grown / (grown + 1)) * 0.5;
  return with_sign_of(unless(reaches(x, moderate_limit(x)), usual, [&] { return half_exp(size); }), x);
}

Expr real_cosh(const Expr& x) {
  const Expr size = magnitude(x);
  const Expr grown = real_exp(size);
  return unless(reaches(x, moderate_limit(x)), fma(grown, 0.5, 0.5 / grown), [&] { return half_exp(size); });
}

Expr real_tanh(const Expr& x) {
  if (driver_is_accurate()) return intrinsic(Intrinsic::tanh, x);
  // By 20 the quotient has rounded to 1 in either format.
  const Expr size = select(is_nan(x), x, min(magnitude(x), 20));
  const Expr grown = opaque(moderate_expm1(opaque(size + size)));
  return with_sign_of(grown / (grown + 2), x);
}

}  // namespace warploom::math
