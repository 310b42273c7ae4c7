#pragma once

#include <cstdint>
#include <type_traits>

#include "warploom/dtype.hpp"

namespace warploom {

/// A number on the host. Like a Python number it has a kind but no precision, and takes that of the array it meets.
class Scalar {
 public:
  enum class Kind : std::uint8_t { boolean, integer, real, complex };

  constexpr Scalar() = default;

  template <class T>
    requires std::is_integral_v<T>
  constexpr Scalar(T value)
      : kind_(std::is_same_v<T, bool> ? Kind::boolean : Kind::integer),
        integer_(static_cast<std::int64_t>(value)),
        real_(static_cast<double>(value)) {}

  template <class T>
    requires std::is_floating_point_v<T>
  constexpr Scalar(T value) : kind_(Kind::real), real_(static_cast<double>(value)) {}

  template <ComplexNumber T>
  constexpr Scalar(const T& value) : Scalar(complex(value.real(), value.imag())) {}

  static constexpr Scalar complex(double real, double imag) {
    Scalar result(real);
    result.kind_ = Kind::complex;
    result.imag_ = imag;
    return result;
  }

  Kind kind() const { return kind_; }
  double real() const { return real_; }
  double imag() const { return imag_; }
  /// Truncates a real number, and throws InvalidArgument if int64 cannot hold it.
  std::int64_t integer() const;
  /// Whether it is a whole number from 2^63 to 2^64 - 1, which only uint64 holds. `integer()` gives its bits.
  bool exceeds_int64() const { return kind_ == Kind::integer && integer_ < 0 && real_ > 0; }
  bool nonzero() const { return real_ != 0 || imag_ != 0; }
  /// bool, int64, float32 or complex64: the dtype of an array made from this number alone.
  DType default_dtype() const;

 private:
  Kind kind_ = Kind::integer;
  std::int64_t integer_ = 0;
  double real_ = 0;
  double imag_ = 0;
};

}  // namespace warploom
