#pragma once

#include <vector>

#include "warploom/expr.hpp"

// Values inside kernels, and the operations that are one instruction on every device. The mathematical functions,
// with NumPy's meaning at every edge, are in warploom/math.hpp.
namespace warploom::kernel {

/// Where in the kernel's own C++ source something was written, for error messages.
struct Location {
  const char* file = "";
  int line = 0;
  static constexpr Location here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
};

using Exprs = std::vector<Expr>;

/// A literal with a dtype of its own. A literal left alone, as a Var's first value, is int32 or float32.
Expr constant(Scalar value, DType dtype);

/// Gives a literal that dtype, and refuses a traced value that is computed in another.
Expr expect_dtype(const Expr& x, DType dtype, Location where = Location::here());

/// An immutable Expr whose dtype is spelled out and checked while tracing.
template <class T>
class Value : public Expr {
 public:
  template <class From>
    requires std::is_convertible_v<const From&, Expr>
  Value(const From& x, Location where = Location::here()) : Expr(expect_dtype(x, dtype_of<T>, where)) {}
  Value(const Value&) = default;
  Value& operator=(const Value&) = delete;
};

/// The same value with its `compute_dtype`; costs nothing.
Expr widen(const Expr& x);
/// The same bits as another dtype of that size: int32, uint32 and float32, or int64 and float64.
Expr bitcast(const Expr& x, DType dtype);

/// Both sides are evaluated.
Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false);
/// With a NaN operand the result is either operand; `minimum` and `maximum` propagate it.
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
/// a * b + c, rounded once where the device has `exact_fma`.
Expr fma(const Expr& a, const Expr& b, const Expr& c);
/// The upper half of the product of two uint32.
Expr multiply_high(const Expr& a, const Expr& b);
/// Of a uint32; 32 for zero.
Expr count_leading_zeros(const Expr& x);

/// Rounds two float32 to `dtype` (float16 or bfloat16) and packs them into a uint32, `low` in the low half.
Expr pack_halves(const Expr& low, const Expr& high, DType dtype);
/// The float32 value of the low (0) or high (1) half of a uint32.
Expr unpack_half(const Expr& word, int half, DType dtype);

/// The same value, but the compiler can neither reassociate nor contract across it: for error-free sums and products.
Expr opaque(const Expr& x);

/// The device's own functions of a real number, which warploom/math.hpp builds on.
enum class Intrinsic : std::uint8_t {
  // On every device. `abs` also takes integers, and `round` goes to even.
  abs,
  sqrt,
  floor,
  ceil,
  trunc,
  round,
  is_nan,
  // Only with `accurate_math`.
  rsqrt,
  exp,
  exp2,
  expm1,
  log,
  log2,
  log10,
  log1p,
  sin,
  cos,
  tanh,
  erf,
  erfc,
  pow,
  atan2,
  fmod,
  hypot,
};
Expr intrinsic(Intrinsic function, const Expr& x);
Expr intrinsic(Intrinsic function, const Expr& a, const Expr& b);

}  // namespace warploom::kernel
