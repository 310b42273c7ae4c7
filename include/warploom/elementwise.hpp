#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "warploom/operand.hpp"

// The elementwise ops on arrays. Operands broadcast, and may be numbers. Each op's meaning is that of the function of
// the same name in math.hpp.
namespace warploom {

/// Calls an elementwise op by name. `mode` is the value of its string parameter, such as gelu's `approximate`.
Array elementwise(std::string_view name, std::initializer_list<Operand> operands, const OutOptions& options = {},
                  std::string_view mode = {});

inline Array add(const Operand& a, const Operand& b, const OutOptions& o = {}) { return elementwise("add", {a, b}, o); }
inline Array subtract(const Operand& a, const Operand& b, const OutOptions& o = {}) {
  return elementwise("subtract", {a, b}, o);
}
inline Array multiply(const Operand& a, const Operand& b, const OutOptions& o = {}) {
  return elementwise("multiply", {a, b}, o);
}
inline Array divide(const Operand& a, const Operand& b, const OutOptions& o = {}) {
  return elementwise("divide", {a, b}, o);
}
inline Array floor_divide(const Operand& a, const Operand& b, const OutOptions& o = {}) {
  return elementwise("floor_divide", {a, b}, o);
}
inline Array remainder(const Operand& a, const Operand& b, const OutOptions& o = {}) {
  return elementwise("remainder", {a, b}, o);
}
inline Array fmod(const Operand& a, const Operand& b, const OutOptions& o = {}) {
  return elementwise("fmod", {a, b}, o);
}
inline Array pow(const Operand& base, const Operand& exponent, const OutOptions& o = {}) {
  return elementwise("pow", {base, exponent}, o);
}
inline Array scale(const Operand& x, const Operand& factor, const OutOptions& o = {}) {
  return elementwise("scale", {x, factor}, o);
}
inline Array negative(const Array& x, const OutOptions& o = {}) { return elementwise("negative", {x}, o); }
inline Array positive(const Array& x, const OutOptions& o = {}) { return elementwise("positive", {x}, o); }
inline Array square(const Array& x, const OutOptions& o = {}) { return elementwise("square", {x}, o); }
inline Array reciprocal(const Array& x, const OutOptions& o = {}) { return elementwise("reciprocal", {x}, o); }
inline Array abs(const Array& x, const OutOptions& o = {}) { return elementwise("abs", {x}, o); }
inline Array sign(const Array& x, const OutOptions& o = {}) { return elementwise("sign", {x}, o); }
inline Array signbit(const Array& x, const OutOptions& o = {}) { return elementwise("signbit", {x}, o); }
inline Array floor(const Array& x, const OutOptions& o = {}) { return elementwise("floor", {x}, o); }
inline Array ceil(const Array& x, const OutOptions& o = {}) { return elementwise("ceil", {x}, o); }
inline Array trunc(const Array& x, const OutOptions& o = {}) { return elementwise("trunc", {x}, o); }
inline Array round(const Array& x, const OutOptions& o = {}) { return elementwise("round", {x}, o); }
inline Array copysign(const Operand& magnitude, const Operand& sign, const OutOptions& o = {}) {
  return elementwise("copysign", {magnitude, sign}, o);
}
/// y += a * x, in place. Returns y.
Array axpy(const Operand& a, const Array& x, const Array& y);

struct ClipOptions {
  std::optional<Operand> min{};
  std::optional<Operand> max{};
  Array out{};
};

inline Array maximum(const Operand& a, const Operand& b, const OutOptions& o = {}) {
  return elementwise("maximum", {a, b}, o);
}
inline Array minimum(const Operand& a, const Operand& b, const OutOptions& o = {}) {
  return elementwise("minimum", {a, b}, o);
}
Array clip(const Array& x, const ClipOptions& options);
inline Array clip(const Array& x, const Operand& min, const Operand& max, const OutOptions& o = {}) {
  return elementwise("clip", {x, min, max}, o);
}
inline Array where(const Array& condition, const Operand& if_true, const Operand& if_false, const OutOptions& o = {}) {
  return elementwise("where", {condition, if_true, if_false}, o);
}

inline Array isnan(const Array& x, const OutOptions& o = {}) { return elementwise("isnan", {x}, o); }
inline Array isinf(const Array& x, const OutOptions& o = {}) { return elementwise("isinf", {x}, o); }
inline Array isfinite(const Array& x, const OutOptions& o = {}) { return elementwise("isfinite", {x}, o); }
inline Array equal(const Operand& a, const Operand& b, const OutOptions& o = {}) {
  return elementwise("equal", {a, b}, o);
}
inline Array not_equal(const Operand& a, const Operand& b, const OutOptions& o = {}) {
  return elementwise("not_equal", {a, b}, o);
}
inline Array less(const Operand& a, const Operand& b, const OutOptions& o = {}) {
  return elementwise("less", {a, b}, o);
}
inline Array less_equal(const Operand& a, const Operand& b, const OutOptions& o = {}) {
  return elementwise("less_equal", {a, b}, o);
}
inline Array greater(const Operand& a, const Operand& b, const OutOptions& o = {}) {
  return elementwise("greater", {a, b}, o);
}
inline Array greater_equal(const Operand& a, const Operand& b, const OutOptions& o = {}) {
  return elementwise("greater_equal", {a, b}, o);
}

inline Array logical_and(const Operand& a, const Operand& b, const OutOptions& o = {}) {
  return elementwise("logical_and", {a, b}, o);
}
inline Array logical_or(const Operand& a, const Operand& b, const OutOptions& o = {}) {
  return elementwise("logical_or", {a, b}, o);
}
inline Array logical_xor(const Operand& a, const Operand& b, const OutOptions& o = {}) {
  return elementwise("logical_xor", {a, b}, o);
}
inline Array logical_not(const Array& x, const OutOptions& o = {}) { return elementwise("logical_not", {x}, o); }
inline Array bitwise_and(const Operand& a, const Operand& b, const OutOptions& o = {}) {
  return elementwise("bitwise_and", {a, b}, o);
}
inline Array bitwise_or(const Operand& a, const Operand& b, const OutOptions& o = {}) {
  return elementwise("bitwise_or", {a, b}, o);
}
inline Array bitwise_xor(const Operand& a, const Operand& b, const OutOptions& o = {}) {
  return elementwise("bitwise_xor", {a, b}, o);
}
inline Array bitwise_invert(const Array& x, const OutOptions& o = {}) { return elementwise("bitwise_invert", {x}, o); }
inline Array bitwise_left_shift(const Operand& x, const Operand& count, const OutOptions& o = {}) {
  return elementwise("bitwise_left_shift", {x, count}, o);
}
inline Array bitwise_right_shift(const Operand& x, const Operand& count, const OutOptions& o = {}) {
  return elementwise("bitwise_right_shift", {x, count}, o);
}

inline Array sqrt(const Array& x, const OutOptions& o = {}) { return elementwise("sqrt", {x}, o); }
inline Array rsqrt(const Array& x, const OutOptions& o = {}) { return elementwise("rsqrt", {x}, o); }
inline Array exp(const Array& x, const OutOptions& o = {}) { return elementwise("exp", {x}, o); }
inline Array exp2(const Array& x, const OutOptions& o = {}) { return elementwise("exp2", {x}, o); }
inline Array expm1(const Array& x, const OutOptions& o = {}) { return elementwise("expm1", {x}, o); }
inline Array log(const Array& x, const OutOptions& o = {}) { return elementwise("log", {x}, o); }
inline Array log2(const Array& x, const OutOptions& o = {}) { return elementwise("log2", {x}, o); }
inline Array log10(const Array& x, const OutOptions& o = {}) { return elementwise("log10", {x}, o); }
inline Array log1p(const Array& x, const OutOptions& o = {}) { return elementwise("log1p", {x}, o); }
inline Array sin(const Array& x, const OutOptions& o = {}) { return elementwise("sin", {x}, o); }
inline Array cos(const Array& x, const OutOptions& o = {}) { return elementwise("cos", {x}, o); }
inline Array tan(const Array& x, const OutOptions& o = {}) { return elementwise("tan", {x}, o); }
inline Array asin(const Array& x, const OutOptions& o = {}) { return elementwise("asin", {x}, o); }
inline Array acos(const Array& x, const OutOptions& o = {}) { return elementwise("acos", {x}, o); }
inline Array atan(const Array& x, const OutOptions& o = {}) { return elementwise("atan", {x}, o); }
inline Array sinh(const Array& x, const OutOptions& o = {}) { return elementwise("sinh", {x}, o); }
inline Array cosh(const Array& x, const OutOptions& o = {}) { return elementwise("cosh", {x}, o); }
inline Array tanh(const Array& x, const OutOptions& o = {}) { return elementwise("tanh", {x}, o); }
inline Array erf(const Array& x, const OutOptions& o = {}) { return elementwise("erf", {x}, o); }
inline Array erfc(const Array& x, const OutOptions& o = {}) { return elementwise("erfc", {x}, o); }
inline Array atan2(const Operand& y, const Operand& x, const OutOptions& o = {}) {
  return elementwise("atan2", {y, x}, o);
}
inline Array hypot(const Operand& a, const Operand& b, const OutOptions& o = {}) {
  return elementwise("hypot", {a, b}, o);
}
inline Array logaddexp(const Operand& a, const Operand& b, const OutOptions& o = {}) {
  return elementwise("logaddexp", {a, b}, o);
}

inline Array real(const Array& x, const OutOptions& o = {}) { return elementwise("real", {x}, o); }
inline Array imag(const Array& x, const OutOptions& o = {}) { return elementwise("imag", {x}, o); }
inline Array conj(const Array& x, const OutOptions& o = {}) { return elementwise("conj", {x}, o); }
inline Array angle(const Array& x, const OutOptions& o = {}) { return elementwise("angle", {x}, o); }

struct GeluOptions {
  /// "none" or "tanh".
  std::string approximate = "none";
  Array out{};
};

inline Array relu(const Array& x, const OutOptions& o = {}) { return elementwise("relu", {x}, o); }
inline Array sigmoid(const Array& x, const OutOptions& o = {}) { return elementwise("sigmoid", {x}, o); }
inline Array swish(const Array& x, const OutOptions& o = {}) { return elementwise("swish", {x}, o); }
inline Array softplus(const Array& x, const OutOptions& o = {}) { return elementwise("softplus", {x}, o); }
inline Array gelu(const Array& x, const GeluOptions& o = {}) {
  return elementwise("gelu", {x}, {o.out}, o.approximate);
}
inline Array relu_backward(const Operand& grad, const Operand& x, const OutOptions& o = {}) {
  return elementwise("relu_backward", {grad, x}, o);
}
inline Array swish_backward(const Operand& grad, const Operand& x, const OutOptions& o = {}) {
  return elementwise("swish_backward", {grad, x}, o);
}
inline Array sigmoid_backward(const Operand& grad, const Operand& y, const OutOptions& o = {}) {
  return elementwise("sigmoid_backward", {grad, y}, o);
}
inline Array tanh_backward(const Operand& grad, const Operand& y, const OutOptions& o = {}) {
  return elementwise("tanh_backward", {grad, y}, o);
}
inline Array gelu_backward(const Operand& grad, const Operand& x, const GeluOptions& o = {}) {
  return elementwise("gelu_backward", {grad, x}, {o.out}, o.approximate);
}

// Python's operators: `/` is true division, `%` is `remainder`, and comparisons give arrays of bool.
Array operator+(const Operand& a, const Operand& b);
Array operator-(const Operand& a, const Operand& b);
Array operator*(const Operand& a, const Operand& b);
Array operator/(const Operand& a, const Operand& b);
Array operator%(const Operand& a, const Operand& b);
Array operator&(const Operand& a, const Operand& b);
Array operator|(const Operand& a, const Operand& b);
Array operator^(const Operand& a, const Operand& b);
Array operator<<(const Operand& a, const Operand& b);
Array operator>>(const Operand& a, const Operand& b);
Array operator==(const Operand& a, const Operand& b);
Array operator!=(const Operand& a, const Operand& b);
Array operator<(const Operand& a, const Operand& b);
Array operator<=(const Operand& a, const Operand& b);
Array operator>(const Operand& a, const Operand& b);
Array operator>=(const Operand& a, const Operand& b);
Array operator+(const Array& x);
Array operator-(const Array& x);
Array operator~(const Array& x);
Array operator!(const Array& x);

// These write to a's elements, which every handle to them then sees.
const Array& operator+=(const Array& a, const Operand& b);
const Array& operator-=(const Array& a, const Operand& b);
const Array& operator*=(const Array& a, const Operand& b);
const Array& operator/=(const Array& a, const Operand& b);
const Array& operator%=(const Array& a, const Operand& b);
const Array& operator&=(const Array& a, const Operand& b);
const Array& operator|=(const Array& a, const Operand& b);
const Array& operator^=(const Array& a, const Operand& b);
const Array& operator<<=(const Array& a, const Operand& b);
const Array& operator>>=(const Array& a, const Operand& b);

}  // namespace warploom
