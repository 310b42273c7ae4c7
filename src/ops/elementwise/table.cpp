#include "ops/elementwise/table.hpp"

#include "warploom/standard_math.hpp"

namespace warploom::ops {
namespace {

using Operands = std::span<const Expr>;

ElementwiseRow unary(std::string_view name, Expr (*function)(const Expr&), std::string_view summary) {
  return {name, {"x"}, [function](Operands x, std::string_view) { return function(x[0]); }, summary};
}

ElementwiseRow binary(std::string_view name, Expr (*function)(const Expr&, const Expr&), std::string_view summary,
                      std::string_view first = "a", std::string_view second = "b") {
  return {name, {first, second}, [function](Operands x, std::string_view) { return function(x[0], x[1]); }, summary};
}

}  // namespace

const std::vector<ElementwiseRow>& elementwise_rows() {
  static const auto& rows = *new std::vector<ElementwiseRow>{
      binary("add", add, "a + b."),
      binary("subtract", subtract, "a - b."),
      binary("multiply", multiply, "a * b."),
      binary("divide", divide, "a / b; integers give float32."),
      binary("floor_divide", floor_divide, "a / b, rounded toward minus infinity."),
      binary("remainder", remainder, "The remainder of a / b, with the sign of b."),
      binary("fmod", fmod, "The remainder of a / b, with the sign of a."),
      binary("pow", pow, "base to the power of exponent.", "base", "exponent"),
      binary("scale", scale, "x * s.", "x", "s"),
      unary("negative", negative, "-x."),
      unary("positive", positive, "+x."),
      unary("square", square, "x * x."),
      unary("reciprocal", reciprocal, "1 / x."),

      unary("abs", abs, "The absolute value."),
      unary("sign", sign, "x / abs(x), and 0 for zero."),
      unary("signbit", signbit, "Whether the sign bit is set, as it is in -0.0."),
      binary("copysign", copysign, "The size of one number with the sign of another.", "magnitude", "sign"),
      binary("nextafter", nextafter, "The neighbour of x, in its dtype, on the way to another number.", "x", "toward"),
      unary("floor", floor, "Rounds down."),
      unary("ceil", ceil, "Rounds up."),
      unary("trunc", trunc, "Rounds toward zero."),
      unary("round", round, "Rounds to the nearest whole number, and halves to even."),

      binary("maximum", maximum, "The greater of a and b; NaN if either is."),
      binary("minimum", minimum, "The lesser of a and b; NaN if either is."),
      {.name = "clip",
       .operands = {"x", "min", "max"},
       .definition = [](Operands x, std::string_view) { return clip(x[0], x[1], x[2]); },
       .summary = "minimum(maximum(x, min), max); either bound may be left out.",
       .optional = 2},
      {.name = "where",
       .operands = {"condition", "a", "b"},
       .definition = [](Operands x, std::string_view) { return where(x[0], x[1], x[2]); },
       .summary = "a where the condition holds, and b elsewhere."},

      unary("isnan", isnan, "Whether x is NaN."),
      unary("isinf", isinf, "Whether x is infinite."),
      unary("isfinite", isfinite, "Whether x is neither infinite nor NaN."),
      binary("equal", equal, "a == b."),
      binary("not_equal", not_equal, "a != b."),
      binary("less", less, "a < b."),
      binary("less_equal", less_equal, "a <= b."),
      binary("greater", greater, "a > b."),
      binary("greater_equal", greater_equal, "a >= b."),

      binary("logical_and", logical_and, "Whether both are nonzero."),
      binary("logical_or", logical_or, "Whether either is nonzero."),
      binary("logical_xor", logical_xor, "Whether exactly one is nonzero."),
      unary("logical_not", logical_not, "Whether x is zero."),
      binary("bitwise_and", bitwise_and, "a & b."),
      binary("bitwise_or", bitwise_or, "a | b."),
      binary("bitwise_xor", bitwise_xor, "a ^ b."),
      unary("bitwise_invert", bitwise_invert, "~x."),
      binary("bitwise_left_shift", bitwise_left_shift, "x << count.", "x", "count"),
      binary("bitwise_right_shift", bitwise_right_shift, "x >> count, keeping the sign.", "x", "count"),

      unary("sqrt", sqrt, "The square root."),
      unary("rsqrt", rsqrt, "1 / sqrt(x)."),
      binary("hypot", hypot, "sqrt(a * a + b * b), without overflow on the way."),
      unary("exp", exp, "e to the power of x."),
      unary("exp2", exp2, "2 to the power of x."),
      unary("expm1", expm1, "exp(x) - 1, accurate near zero."),
      unary("log", log, "The natural logarithm."),
      unary("log2", log2, "The logarithm to base 2."),
      unary("log10", log10, "The logarithm to base 10."),
      unary("log1p", log1p, "log(1 + x), accurate near zero."),
      binary("logaddexp", logaddexp, "log(exp(a) + exp(b)), without overflow on the way."),
      unary("sin", sin, "The sine of radians."),
      unary("cos", cos, "The cosine of radians."),
      unary("tan", tan, "The tangent of radians."),
      unary("asin", asin, "The inverse sine."),
      unary("acos", acos, "The inverse cosine."),
      unary("atan", atan, "The inverse tangent."),
      binary("atan2", atan2, "The angle of the point (x, y), in [-pi, pi].", "y", "x"),
      unary("sinh", sinh, "The hyperbolic sine."),
      unary("cosh", cosh, "The hyperbolic cosine."),
      unary("tanh", tanh, "The hyperbolic tangent."),
      unary("asinh", asinh, "The inverse hyperbolic sine."),
      unary("acosh", acosh, "The inverse hyperbolic cosine."),
      unary("atanh", atanh, "The inverse hyperbolic tangent."),
      unary("erf", erf, "The error function."),
      unary("erfc", erfc, "1 - erf(x), accurate for large x."),

      unary("real", real, "A copy of the real part."),
      unary("imag", imag, "A copy of the imaginary part."),
      unary("conj", conj, "The complex conjugate."),
      unary("angle", angle, "The angle of a complex number, in [-pi, pi]."),

      unary("relu", relu, "maximum(x, 0)."),
      unary("sigmoid", sigmoid, "1 / (1 + exp(-x))."),
      unary("swish", swish, "x * sigmoid(x), also known as SiLU."),
      unary("softplus", softplus, "log(1 + exp(x))."),
      {.name = "gelu",
       .operands = {"x"},
       .definition = [](Operands x, std::string_view mode) { return gelu(x[0], {mode}); },
       .summary = "x times the normal distribution's cumulative probability at x, or its approximation by tanh.",
       .mode_name = "approximate",
       .modes = {"none", "tanh"}},
      binary("relu_backward", relu_backward, "The gradient of relu, from its input x.", "grad", "x"),
      binary("sigmoid_backward", sigmoid_backward, "The gradient of sigmoid, from its output y.", "grad", "y"),
      binary("tanh_backward", tanh_backward, "The gradient of tanh, from its output y.", "grad", "y"),
      binary("swish_backward", swish_backward, "The gradient of swish, from its input x.", "grad", "x"),
      {.name = "gelu_backward",
       .operands = {"grad", "x"},
       .definition = [](Operands x, std::string_view mode) { return gelu_backward(x[0], x[1], {mode}); },
       .summary = "The gradient of gelu, from its input x.",
       .mode_name = "approximate",
       .modes = {"none", "tanh"}},
  };
  return rows;
}

}  // namespace warploom::ops
