#pragma once

#include "blocks/math/floats.hpp"

// What math.hpp's functions come down to once dtypes are settled: all arguments are float32, or all float64, or
// complex numbers of those. Most real functions are the driver's own where that is accurate, and else are built here.
namespace warploom::math {

inline bool driver_is_accurate() { return target().capabilities.accurate_math; }

// exponential.cpp
Expr real_exp(const Expr& x);
Expr real_exp2(const Expr& x);
/// Below it exp(x) and exp(-x) are normal.
double moderate_limit(const Expr& x);
/// These two are for |x| so small that the result is normal.
Expr moderate_exp(const Expr& x);
Expr moderate_exp2(const Expr& x);
Expr real_expm1(const Expr& x);
/// exp(x.high + x.low), exact wherever the result is representable.
Expr precise_exp(const DoubleWord& x);
Expr real_sinh(const Expr& x);
Expr real_cosh(const Expr& x);
Expr real_tanh(const Expr& x);

// logarithm.cpp
Expr real_log(const Expr& x);
Expr real_log2(const Expr& x);
Expr real_log10(const Expr& x);
Expr real_log1p(const Expr& x);
Expr real_pow(const Expr& base, const Expr& exponent);

// trigonometric.cpp
struct SinCos {
  Expr sin;
  Expr cos;
};
/// The one that goes unused costs nothing.
SinCos real_sin_cos(const Expr& x);
Expr real_atan2(const Expr& y, const Expr& x);

// special.cpp
Expr real_erf(const Expr& x);
Expr real_erfc(const Expr& x);
/// The chance that a standard normal number exceeds x, for a float32 from 0 to 8. It takes half the instructions that
/// erfc does, and its error grows with x^2, as that of rounding x would.
Expr normal_tail(const Expr& x);
/// exp(x^2) * erfc(x), for x from 0 to 30.
Expr scaled_erfc(const Expr& x);
/// exp(-factor * x^2) without the error of rounding the square. The factor is a power of two, and |x| <= 64.
Expr gaussian(const Expr& x, double factor);
Expr real_hypot(const Expr& a, const Expr& b);
Expr real_fmod(const Expr& a, const Expr& b);

// complex.cpp
Expr complex_sign(const Expr& z);
Expr complex_sqrt(const Expr& z);
Expr complex_exp(const Expr& z);
Expr complex_expm1(const Expr& z);
Expr complex_log(const Expr& z);
Expr complex_log1p(const Expr& z);
Expr complex_pow(const Expr& base, const Expr& exponent);
Expr complex_sinh(const Expr& z);
Expr complex_cosh(const Expr& z);
Expr complex_tanh(const Expr& z);

// inverse.cpp
Expr real_asinh(const Expr& x);
Expr real_acosh(const Expr& x);
Expr real_atanh(const Expr& x);
Expr complex_asin(const Expr& z);
Expr complex_acos(const Expr& z);
Expr complex_acosh(const Expr& z);
Expr complex_atanh(const Expr& z);

}  // namespace warploom::math
