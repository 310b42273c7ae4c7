#pragma once

#include <cstdint>
#include <type_traits>

#include "warploom/dtype.hpp"
#include "warploom/scalar.hpp"

namespace warploom {

namespace lang {
struct Access;
}

/// How much say a value's dtype has in promotion. As in PyTorch, the less firm of two values decides only the kind
/// (bool, integer, real, complex), never the precision.
enum class Firmness : std::uint8_t { number, zero_dim, array };

/// A traced scalar of run-time dtype: one element inside a fused function, or any value inside a kernel.
///
/// It names a value and never changes one: `=` rebinds the name while tracing. A narrow dtype is computed in its
/// `compute_dtype`: float16 arithmetic keeps float32 precision until it is stored, and narrow integers wrap.
class Expr {
 public:
  /// No value yet; using it is an error.
  Expr() = default;
  /// A literal, which takes the precision of the value that it meets.
  Expr(Scalar literal);
  template <class T>
    requires std::is_arithmetic_v<T>
  Expr(T literal) : Expr(Scalar(literal)) {}

  bool defined() const { return is_literal_ || trace_ != 0; }
  DType dtype() const { return dtype_; }
  Firmness firmness() const { return firmness_; }
  /// The number, if this is a literal; else null.
  const Scalar* literal() const { return is_literal_ ? &literal_ : nullptr; }

  /// The host cannot branch on a traced value: use `where`, `select` or `when`, and combine conditions with & and |.
  explicit operator bool() const = delete;

 private:
  friend struct lang::Access;
  Scalar literal_;
  std::uint32_t trace_ = 0;
  std::int32_t real_ = -1;
  std::int32_t imag_ = -1;
  DType dtype_ = float32;
  Firmness firmness_ = Firmness::array;
  bool is_literal_ = false;
};

/// Deriving from this lets argument-dependent lookup find the functions on Expr.
struct ConvertsToExpr {};

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
/// Two integers divide as in C++, truncating; `divide` is true division.
Expr operator/(const Expr& a, const Expr& b);
/// Integers only, as in C++; `remainder` takes the divisor's sign.
Expr operator%(const Expr& a, const Expr& b);
Expr operator-(const Expr& x);

Expr operator&(const Expr& a, const Expr& b);
Expr operator|(const Expr& a, const Expr& b);
Expr operator^(const Expr& a, const Expr& b);
Expr operator~(const Expr& x);
Expr operator!(const Expr& x);
/// Shifts keep the left side's dtype. The count is less than its computed width.
Expr operator<<(const Expr& x, const Expr& count);
Expr operator>>(const Expr& x, const Expr& count);

Expr operator==(const Expr& a, const Expr& b);
Expr operator!=(const Expr& a, const Expr& b);
Expr operator<(const Expr& a, const Expr& b);
Expr operator<=(const Expr& a, const Expr& b);
Expr operator>(const Expr& a, const Expr& b);
Expr operator>=(const Expr& a, const Expr& b);

/// Rounds to nearest even; reals become integers by truncation, and complex numbers real by losing their imaginary
/// part.
Expr cast(const Expr& x, DType dtype);
/// The dtype in which `a + b` is formed.
DType result_dtype(const Expr& a, const Expr& b);

Expr make_complex(const Expr& real, const Expr& imag);
Expr real(const Expr& z);
Expr imag(const Expr& z);
Expr conj(const Expr& z);

}  // namespace warploom
