#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "warploom/expr.hpp"

// The elementwise ops on traced values, for kernels, `fuse` and ODEs. Each has the name and meaning of the op on arrays
// (elementwise.hpp), so one generic lambda serves both. Edges follow C and NumPy on every device, and real functions of
// integers give float32. `real`, `imag`, `conj` and the operators are in expr.hpp.
namespace warploom {

Expr add(const Expr& a, const Expr& b);
Expr subtract(const Expr& a, const Expr& b);
Expr multiply(const Expr& a, const Expr& b);
/// True division, also of integers.
Expr divide(const Expr& a, const Expr& b);
/// Rounds toward minus infinity. An integer divided by zero gives 0, here and in the next two.
Expr floor_divide(const Expr& a, const Expr& b);
/// Has the divisor's sign.
Expr remainder(const Expr& a, const Expr& b);
/// Has the dividend's sign.
Expr fmod(const Expr& a, const Expr& b);
Expr pow(const Expr& base, const Expr& exponent);
Expr negative(const Expr& x);
Expr positive(const Expr& x);
Expr square(const Expr& x);
Expr reciprocal(const Expr& x);
Expr scale(const Expr& x, const Expr& factor);

Expr abs(const Expr& x);
Expr sign(const Expr& x);
Expr signbit(const Expr& x);
Expr copysign(const Expr& magnitude, const Expr& sign);
Expr floor(const Expr& x);
Expr ceil(const Expr& x);
Expr trunc(const Expr& x);
/// Halves go to even.
Expr round(const Expr& x);

/// These three propagate NaN. A bound of `clip` may be left undefined.
Expr maximum(const Expr& a, const Expr& b);
Expr minimum(const Expr& a, const Expr& b);
Expr clip(const Expr& x, const Expr& min, const Expr& max);
Expr where(const Expr& condition, const Expr& if_true, const Expr& if_false);

Expr isnan(const Expr& x);
Expr isinf(const Expr& x);
Expr isfinite(const Expr& x);
Expr equal(const Expr& a, const Expr& b);
Expr not_equal(const Expr& a, const Expr& b);
Expr less(const Expr& a, const Expr& b);
Expr less_equal(const Expr& a, const Expr& b);
Expr greater(const Expr& a, const Expr& b);
Expr greater_equal(const Expr& a, const Expr& b);

Expr logical_and(const Expr& a, const Expr& b);
Expr logical_or(const Expr& a, const Expr& b);
Expr logical_xor(const Expr& a, const Expr& b);
Expr logical_not(const Expr& x);
Expr bitwise_and(const Expr& a, const Expr& b);
Expr bitwise_or(const Expr& a, const Expr& b);
Expr bitwise_xor(const Expr& a, const Expr& b);
Expr bitwise_invert(const Expr& x);
/// Unlike the operators, these two take any count: one that is negative or past the width shifts every bit out.
Expr bitwise_left_shift(const Expr& x, const Expr& count);
Expr bitwise_right_shift(const Expr& x, const Expr& count);

Expr sqrt(const Expr& x);
Expr rsqrt(const Expr& x);
Expr hypot(const Expr& a, const Expr& b);
Expr exp(const Expr& x);
Expr exp2(const Expr& x);
Expr expm1(const Expr& x);
Expr log(const Expr& x);
Expr log2(const Expr& x);
Expr log10(const Expr& x);
Expr log1p(const Expr& x);
Expr logaddexp(const Expr& a, const Expr& b);
Expr sin(const Expr& x);
Expr cos(const Expr& x);
Expr tan(const Expr& x);
Expr asin(const Expr& x);
Expr acos(const Expr& x);
Expr atan(const Expr& x);
Expr atan2(const Expr& y, const Expr& x);
Expr sinh(const Expr& x);
Expr cosh(const Expr& x);
Expr tanh(const Expr& x);
Expr erf(const Expr& x);
Expr erfc(const Expr& x);
/// The argument of a complex number, in [-pi, pi].
Expr angle(const Expr& z);

struct GeluForm {
  /// "none" or "tanh".
  std::string_view approximate = "none";
};

Expr relu(const Expr& x);
Expr sigmoid(const Expr& x);
Expr swish(const Expr& x);
Expr softplus(const Expr& x);
Expr gelu(const Expr& x, GeluForm form = {});
/// x is the forward input, and y the forward output.
Expr relu_backward(const Expr& grad, const Expr& x);
Expr swish_backward(const Expr& grad, const Expr& x);
Expr gelu_backward(const Expr& grad, const Expr& x, GeluForm form = {});
Expr sigmoid_backward(const Expr& grad, const Expr& y);
Expr tanh_backward(const Expr& grad, const Expr& y);

/// An activation chosen at run time, as for a matrix product's epilogue.
enum class Activation : std::uint8_t { none, relu, sigmoid, tanh, swish, gelu, gelu_tanh };
/// Reads an enumerator's name, "silu" for swish, or "" for none. `op` names the caller in the error message.
Activation parse_activation(std::string_view op, std::string_view name);
std::string_view to_string(Activation activation);
Expr activate(const Expr& x, Activation activation);

/// Whether the registry's op of this name is elementwise, and so can be traced.
bool is_elementwise(std::string_view name);
/// Traces the elementwise op of this name. `operands` are its parameters of the kind `operand`, in order, undefined
/// for None. `mode` is the value of its one string parameter, such as gelu's `approximate`; empty for the default.
Expr trace_elementwise(std::string_view name, std::span<const Expr> operands, std::string_view mode = {});

}  // namespace warploom
