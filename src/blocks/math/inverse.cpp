// Inverse hyperbolic functions, and the inverse trigonometric functions of complex numbers. The latter follow Kahan,
// "Branch cuts for complex elementary functions", so that the sign of a zero picks the side of a cut.
#include <numbers>

#include "blocks/math/functions.hpp"

namespace warploom::math {
namespace {

using std::numbers::ln2;

/// Beyond this, 1 is lost beside a square.
double far_limit(const Expr& x) { return format_of(x).pick(0x1p13, 0x1p28); }

/// Also if a part is NaN.
Expr is_far(const Expr& z) { return reaches(real(z), far_limit(real(z))) | reaches(imag(z), far_limit(real(z))); }

Expr root(const Expr& x) { return intrinsic(Intrinsic::sqrt, x); }

/// asin(z) and acos(z) are each an angle, and this imaginary part or its negative.
struct Arcs {
  explicit Arcs(const Expr& z) {
    const Expr x = real(z), y = imag(z);
    const Expr below = complex_sqrt(make_complex(opaque(1 - x), -y)),
               above = complex_sqrt(make_complex(opaque(1 + x), y));
    const Expr far = is_far(z), is_imaginary = bits_of(magnitude(x)) == 0;
    const Expr near = real_asinh(real(below) * imag(above) - imag(below) * real(above));
    height = with_sign_of(unless(far, near, [&] { return real(complex_log(z)) + ln2; }), y);
    const Expr cosine = select(far, magnitude(y), real(below) * real(above) - imag(below) * imag(above));
    sine_angle = select(is_imaginary, x, real_atan2(x, cosine));
    const Expr angle = real_atan2(select(far, magnitude(y), real(below)), select(far, x, real(above)));
    cosine_angle = select(is_imaginary, std::numbers::pi / 2, select(far, angle, angle * 2));
  }

  Expr sine_angle, cosine_angle, height;
};

}  // namespace

Expr real_asinh(const Expr& x) {
  const Expr size = magnitude(x), far = reaches(x, far_limit(x));
  const Expr logarithm = real_log1p(select(far, size, size + size * size / (1 + root(fma(size, size, 1)))));
  return with_sign_of(unless(far, logarithm, [&] { return real_log(size) + ln2; }), x);
}

Expr real_acosh(const Expr& x) {
  const Expr excess = opaque(x - 1);
  const Expr value = unless(reaches(x, far_limit(x)), real_log1p(excess + root(excess * (excess + 2))),
                            [&] { return real_log(x) + ln2; });
  return select(x < 1, not_a_number, value);
}

Expr real_atanh(const Expr& x) {
  const Expr size = magnitude(x);
  return select(size > 1, not_a_number, with_sign_of(real_log1p(2 * size / opaque(1 - size)) * 0.5, x));
}

Expr complex_asin(const Expr& z) {
  const Arcs arcs(z);
  return make_complex(arcs.sine_angle, arcs.height);
}

Expr complex_acos(const Expr& z) {
  const Arcs arcs(z);
  return make_complex(arcs.cosine_angle, -arcs.height);
}

Expr complex_acosh(const Expr& z) {
  const Arcs arcs(z);
  return make_complex(magnitude(arcs.height), with_sign_of(arcs.cosine_angle, imag(z)));
}

Expr complex_atanh(const Expr& z) {
  const Expr x = magnitude(real(z)), y = magnitude(imag(z)), gap = opaque(1 - x);
  const Var length = real_log1p(4 * x / (gap * gap + y * y)) * 0.25;
  const Var angle = real_atan2(2 * y, gap * (1 + x) - y * y) * 0.5;
  // At the pole the square of y could underflow.
  when((x == 1) & (y < 0.5), [&] { length = (real_log(root(4 + y * y)) - real_log(y)) * 0.5; });
  when(is_far(z), [&] {
    // There it is 1 / z, and a quarter turn.
    const Expr half = real_hypot(x * 0.5, y * 0.5), is_endless = is_infinite(x) | is_infinite(y);
    const auto over_square = [&](const Expr& part) { return opaque(opaque(part * 0.25) / half) / half; };
    length = select(is_endless | (bits_of(x) == 0), 0, over_square(x));
    angle = select(is_nan(y), y, std::numbers::pi / 2 - select(is_endless, 0, over_square(y)));
  });
  return make_complex(with_sign_of(length, real(z)), with_sign_of(angle, imag(z)));
}

}  // namespace warploom::math
