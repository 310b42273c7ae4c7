#include <cmath>
#include <numbers>

#include "blocks/math/functions.hpp"

// No step overflows or underflows unless the result does. Branch cuts and signed zeros are those of C's Annex G.
namespace warploom::math {
namespace {

Expr is_zero(const Expr& x) { return bits_of(magnitude(x)) == 0; }

/// z's parts times 4^exponent, so that their hypotenuse is neither subnormal nor near overflow.
struct Rescaled {
  Expr x;
  Expr y;
  Expr exponent;
};

Rescaled rescale(const Expr& z) {
  const Expr x = real(z);
  const Expr y = imag(z);
  const Format& format = format_of(x);
  const auto either_reaches = [&](double limit) { return reaches(x, limit) | reaches(y, limit); };
  const Expr otherwise = select(either_reaches(format.smallest_normal * 16), constant(0, int32), format.width / 2);
  const Expr exponent = select(either_reaches(format.largest / 8), -2, otherwise);
  const Expr factor = power_of_two(exponent * 2, format);
  return {opaque(x * factor), opaque(y * factor), exponent};
}

/// factor * exp(x) * (a + ib), for a and b of at most 1 in size. A zero stays zero.
Expr times_exp(const Expr& x, double factor, const Expr& a, const Expr& b) {
  const Expr grown = real_exp(x) * factor;
  const Var first = grown * a;
  const Var second = grown * b;
  when(reaches(grown, infinity), [&] {
    // Even the least subnormal overflows within four such factors.
    const Expr root = real_exp(x * 0.25);
    const auto grow = [&](const Expr& part) {
      return select(is_zero(part), part, opaque(opaque(opaque(opaque(part * root) * factor) * root) * root) * root);
    };
    first = grow(a);
    second = grow(b);
  });
  return make_complex(first, second);
}

/// The sine and cosine of z's imaginary part. An infinite real part decides a result's size even where they are NaN.
SinCos direction(const Expr& z) {
  const auto [sine, cosine] = real_sin_cos(imag(z));
  return {sine, select(is_infinite(real(z)) & reaches(imag(z), infinity), 1, cosine)};
}

/// sinh(z) is (sinh x cos y, cosh x sin y), and cosh(z) is (cosh x cos y, sinh x sin y).
Expr hyperbolic(const Expr& z, bool is_sinh) {
  const Expr x = real(z);
  const auto [sine, cosine] = direction(z);
  const Expr odd = real_sinh(x);
  const Expr even = real_cosh(x);
  const Expr odd_part = is_sinh ? cosine : sine;
  const Expr even_part = is_sinh ? sine : cosine;
  const Expr parts = unless(
      reaches(even, infinity), make_complex(select(is_zero(x) & is_nan(odd_part), x, odd * odd_part), even * even_part),
      [&] { return times_exp(magnitude(x), 0.5, select(sign_is_set(x), -odd_part, odd_part), even_part); });
  return is_sinh ? parts : make_complex(imag(parts), real(parts));
}

/// x^2 + y^2 + extra, where they may cancel.
Expr sum_of_squares(const Expr& x, const Expr& y, const Expr& extra) {
  const DoubleWord xx = exact_product(x, x);
  const DoubleWord yy = exact_product(y, y);
  const DoubleWord first = exact_sum(xx.high, extra);
  const DoubleWord second = exact_sum(first.high, yy.high);
  return second.high + opaque(first.low + second.low + xx.low + yy.low);
}

Expr log_of_length(const Expr& z) {
  const Rescaled scaled = rescale(z);
  const Expr length = real_hypot(scaled.x, scaled.y);
  const Expr far = fma(cast(scaled.exponent, length.dtype()), -2 * std::numbers::ln2, real_log(length));
  return unless(reaches(length, 0.6) & !reaches(length, 2), far,
                [&] { return real_log1p(sum_of_squares(scaled.x, scaled.y, like(length, -1))) * 0.5; });
}

}  // namespace

Expr complex_sign(const Expr& z) {
  const Rescaled scaled = rescale(z);
  const Expr length = real_hypot(scaled.x, scaled.y);
  const Expr divisor = select(is_zero(length), 1, length);
  const auto unit = [&](const Expr& part, const Expr& other) {
    return select(is_infinite(part) & !reaches(other, infinity), with_sign_of(like(part, 1), part),
                  select(is_nan(other), other, part / divisor));
  };
  return make_complex(unit(scaled.x, scaled.y), unit(scaled.y, scaled.x));
}

Expr complex_sqrt(const Expr& z) {
  const Expr x = real(z);
  const Expr y = imag(z);
  const Rescaled scaled = rescale(z);
  // The larger part comes from a sum that cannot cancel, and the smaller from their product, y / 2.
  const Expr root = intrinsic(Intrinsic::sqrt, (magnitude(scaled.x) + real_hypot(scaled.x, scaled.y)) * 0.5);
  const Expr larger =
      opaque(select(is_infinite(y), magnitude(y), opaque(root) * power_of_two(-scaled.exponent, format_of(x))));
  const Expr quotient = select(is_zero(larger), 0, magnitude(y) / opaque(larger + larger));
  const Expr smaller = select(is_infinite(y), larger, quotient);
  const Expr leftward = sign_is_set(x);
  return make_complex(select(leftward, smaller, larger), with_sign_of(select(leftward, larger, smaller), y));
}

Expr complex_exp(const Expr& z) {
  const Expr x = real(z);
  const auto [sine, cosine] = direction(z);
  const Expr vanishes = is_infinite(x) & sign_is_set(x) & reaches(imag(z), infinity);
  return times_exp(x, 1, cosine, select(vanishes, with_sign_of(like(x, 0), imag(z)), sine));
}

Expr complex_expm1(const Expr& z) {
  const Expr x = real(z);
  const Expr whole = complex_exp(z);
  const Expr real_part = unless(!reaches(x, 1), real(whole) - 1, [&] {
    const Expr half_sine = real_sin_cos(imag(z) * 0.5).sin;
    const Expr versine = half_sine * half_sine * 2;
    return fma(real_expm1(x), 1 - versine, -versine);
  });
  return make_complex(real_part, imag(whole));
}

Expr complex_log(const Expr& z) { return make_complex(log_of_length(z), real_atan2(imag(z), real(z))); }

Expr complex_log1p(const Expr& z) {
  const Expr x = real(z);
  const Expr y = imag(z);
  const Expr shifted = complex_log(make_complex(opaque(x + 1), y));
  const Expr real_part = unless(!(reaches(x, 0.5) | reaches(y, 1)), real(shifted),
                                [&] { return real_log1p(sum_of_squares(x, y, opaque(x + x))) * 0.5; });
  return make_complex(real_part, imag(shifted));
}

Expr complex_pow(const Expr& base, const Expr& exponent) {
  const Expr power = real(exponent);
  // Small whole powers are products, which keeps i^2 exactly -1.
  const Expr whole = is_zero(imag(exponent)) & !reaches(power, 32) & (intrinsic(Intrinsic::trunc, power) == power);
  const Var result = constant(1, base.dtype());
  when(whole, [&] {
    const Expr count = cast(magnitude(power), int32);
    Expr factor = select(power < 0, 1 / base, base);
    for (int bit = 1; bit < 32; bit *= 2) {
      const Expr first = (count & (bit - 1)) == 0;
      result = select((count & bit) != 0, select(first, factor, result * factor), result);
      factor = factor * factor;
    }
  }).otherwise([&] {
    const Expr vanishes = is_zero(real(base)) & is_zero(imag(base)) & (power > 0);
    const Expr logarithm = complex_log(base);
    const Expr product = exponent * logarithm;
    // A real exponent keeps an infinity whose direction is unknown.
    const Expr size = select(is_zero(imag(exponent)), power * real(logarithm), real(product));
    result = select(vanishes, 0, complex_exp(make_complex(size, imag(product))));
  });
  return result;
}

Expr complex_sinh(const Expr& z) { return hyperbolic(z, true); }
Expr complex_cosh(const Expr& z) { return hyperbolic(z, false); }

Expr complex_tanh(const Expr& z) {
  // (sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y), whose sums cannot cancel.
  const Expr x = real(z);
  const Expr y = imag(z);
  const auto [sine, cosine] = real_sin_cos(y);
  const Expr odd = real_sinh(x);
  const Expr divisor = fma(odd, odd, cosine * cosine);
  const Expr usual = make_complex(select(is_zero(x), x, odd * intrinsic(Intrinsic::sqrt, fma(odd, odd, 1)) / divisor),
                                  select(is_zero(y), y, sine * cosine / divisor));
  return unless(reaches(x, 20) & !is_nan(x), usual, [&] {
    const Expr decay = real_exp(-magnitude(x));
    const Expr settled = is_infinite(x) & reaches(y, infinity);
    const Expr size = select(reaches(y, infinity) & !settled, like(x, not_a_number), 1);
    return make_complex(with_sign_of(size, x),
                        select(settled, with_sign_of(like(y, 0), y), opaque(sine * cosine * 4 * decay) * decay));
  });
}

}  // namespace warploom::math
