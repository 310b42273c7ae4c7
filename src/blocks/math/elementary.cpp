#include <numbers>

#include "blocks/math/functions.hpp"
#include "blocks/math/promotion.hpp"
#include "warploom/standard_math.hpp"

// Roots, exponentials, logarithms and trigonometry.
namespace warploom {
namespace {

using namespace math;

Expr real_sqrt(const Expr& x) { return intrinsic(Intrinsic::sqrt, x); }

Expr times_i(const Expr& z) { return make_complex(-imag(z), real(z)); }
Expr over_i(const Expr& z) { return make_complex(imag(z), -real(z)); }
/// Unlike a complex product, it keeps an infinite part from spoiling the other.
Expr times_real(const Expr& z, double factor) { return make_complex(real(z) * factor, imag(z) * factor); }

/// sqrt(1 - x^2).
Expr other_leg(const Expr& x) { return real_sqrt(opaque(1 - x) * opaque(1 + x)); }

}  // namespace

Expr sqrt(const Expr& x) { return apply_inexact("sqrt", x, real_sqrt, complex_sqrt); }

Expr rsqrt(const Expr& x) {
  return apply_inexact(
      "rsqrt", x,
      [](const Expr& r) { return driver_is_accurate() ? intrinsic(Intrinsic::rsqrt, r) : 1 / real_sqrt(r); },
      [](const Expr& z) { return 1 / complex_sqrt(z); });
}

Expr hypot(const Expr& a, const Expr& b) { return apply_inexact("hypot", a, b, real_hypot); }
Expr exp(const Expr& x) { return apply_inexact("exp", x, real_exp, complex_exp); }
Expr expm1(const Expr& x) { return apply_inexact("expm1", x, real_expm1, complex_expm1); }

Expr exp2(const Expr& x) {
  return apply_inexact("exp2", x, real_exp2,
                       [](const Expr& z) { return complex_exp(times_real(z, std::numbers::ln2)); });
}

Expr log(const Expr& x) { return apply_inexact("log", x, real_log, complex_log); }
Expr log1p(const Expr& x) { return apply_inexact("log1p", x, real_log1p, complex_log1p); }

Expr log2(const Expr& x) {
  return apply_inexact("log2", x, real_log2,
                       [](const Expr& z) { return times_real(complex_log(z), std::numbers::log2e); });
}

Expr log10(const Expr& x) {
  return apply_inexact("log10", x, real_log10,
                       [](const Expr& z) { return times_real(complex_log(z), std::numbers::log10e); });
}

Expr logaddexp(const Expr& a, const Expr& b) {
  return apply_inexact("logaddexp", a, b, [](const Expr& x, const Expr& y) {
    // Equal infinities have no difference.
    const Expr gap = select(bits_of(x) == bits_of(y), 0, magnitude(x - y));
    return maximum(x, y) + real_log1p(real_exp(-gap));
  });
}

Expr sin(const Expr& x) {
  return apply_inexact(
      "sin", x, [](const Expr& r) { return real_sin_cos(r).sin; },
      [](const Expr& z) { return over_i(complex_sinh(times_i(z))); });
}

Expr cos(const Expr& x) {
  return apply_inexact(
      "cos", x, [](const Expr& r) { return real_sin_cos(r).cos; },
      [](const Expr& z) { return complex_cosh(times_i(z)); });
}

Expr tan(const Expr& x) {
  const auto on_real = [](const Expr& r) {
    const SinCos both = real_sin_cos(r);
    return both.sin / both.cos;
  };
  return apply_inexact("tan", x, on_real, [](const Expr& z) { return over_i(complex_tanh(times_i(z))); });
}

Expr asin(const Expr& x) {
  return apply_inexact("asin", x, [](const Expr& r) { return real_atan2(r, other_leg(r)); }, complex_asin);
}
Expr acos(const Expr& x) {
  return apply_inexact("acos", x, [](const Expr& r) { return real_atan2(other_leg(r), r); }, complex_acos);
}
Expr atan(const Expr& x) {
  return apply_inexact(
      "atan", x, [](const Expr& r) { return real_atan2(r, like(r, 1)); },
      [](const Expr& z) { return over_i(complex_atanh(times_i(z))); });
}
Expr atan2(const Expr& y, const Expr& x) { return apply_inexact("atan2", y, x, real_atan2); }
Expr sinh(const Expr& x) { return apply_inexact("sinh", x, real_sinh, complex_sinh); }
Expr cosh(const Expr& x) { return apply_inexact("cosh", x, real_cosh, complex_cosh); }
Expr tanh(const Expr& x) { return apply_inexact("tanh", x, real_tanh, complex_tanh); }
Expr added::asinh(const Expr& x) {
  return apply_inexact("asinh", x, real_asinh, [](const Expr& z) { return times_i(complex_asin(over_i(z))); });
}
Expr added::acosh(const Expr& x) { return apply_inexact("acosh", x, real_acosh, complex_acosh); }
Expr added::atanh(const Expr& x) { return apply_inexact("atanh", x, real_atanh, complex_atanh); }
Expr erf(const Expr& x) { return apply_inexact("erf", x, real_erf); }
Expr erfc(const Expr& x) { return apply_inexact("erfc", x, real_erfc); }

Expr angle(const Expr& z) {
  if (is_complex(z.dtype())) return atan2(imag(z), real(z));
  return apply_inexact("angle", z, [](const Expr& x) {
    return select(is_nan(x), x, select(sign_is_set(x), like(x, std::numbers::pi), 0));
  });
}

}  // namespace warploom
