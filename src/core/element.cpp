#include "core/element.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/require.hpp"

namespace warploom {
namespace {

struct HalfFormat {
  int fraction_bits;
  int bias;
  int sign = 0x8000;
  /// Without it, the last binade holds numbers too, and only its last code is NaN.
  bool has_infinity = true;
  /// The greatest magnitude that is not NaN.
  int limit() const { return has_infinity ? (2 * bias + 1) << fraction_bits : sign - 2; }
};

HalfFormat half_format(DType dtype) {
  if (is_float8(dtype)) return dtype == float8_e5m2 ? HalfFormat{2, 15, 0x80} : HalfFormat{3, 7, 0x80, false};
  return dtype == float16 ? HalfFormat{10, 15} : HalfFormat{7, 127};
}

template <class T>
T read_as(const void* element, int position = 0) {
  T value;
  std::memcpy(&value, static_cast<const char*>(element) + position * sizeof(T), sizeof(T));
  return value;
}

template <class T, class From>
void write_as(void* element, From value, int position = 0) {
  const auto converted = static_cast<T>(value);
  std::memcpy(static_cast<char*>(element) + position * sizeof(T), &converted, sizeof(T));
}

/// A double that rounds to any narrower dtype as the number itself does. Of an integer too long for a double, the
/// digits that are dropped leave a trace in the last one kept.
double before_narrowing(Scalar value) {
  const bool is_long = value.kind() == Scalar::Kind::integer && std::abs(value.real()) >= 0x1p53;
  if (!is_long) return value.real();
  constexpr std::int64_t dropped = 0x7ff;
  const std::int64_t kept = (value.integer() | ((value.integer() & dropped) + dropped)) & ~dropped;
  return value.exceeds_int64() ? static_cast<double>(static_cast<std::uint64_t>(kept)) : static_cast<double>(kept);
}

}  // namespace

std::int64_t Scalar::integer() const {
  if (kind_ <= Kind::integer) return integer_;
  require(real_ >= -0x1p63 && real_ < 0x1p63, "{} cannot be converted to an integer", real_);
  return static_cast<std::int64_t>(real_);
}

DType Scalar::default_dtype() const {
  constexpr DType by_kind[] = {bool_, int64, float32, complex64};
  return exceeds_int64() ? uint64 : by_kind[static_cast<int>(kind_)];
}

std::uint16_t half_bits(double value, DType dtype) {
  const HalfFormat format = half_format(dtype);
  if (std::isnan(value)) return static_cast<std::uint16_t>(format.sign - 1);
  int magnitude = format.limit();
  if (std::abs(value) < std::ldexp(1.0, format.bias + 2)) {
    const int exponent = std::max(std::ilogb(value), 1 - format.bias);
    // The significand's leading 1, and a carry from rounding, add to the exponent field.
    const auto significand =
        static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), format.fraction_bits - exponent)));
    magnitude = std::min(((exponent + format.bias - 1) << format.fraction_bits) + significand, format.limit());
  }
  return static_cast<std::uint16_t>(magnitude | (std::signbit(value) ? format.sign : 0));
}

float half_value(std::uint16_t bits, DType dtype) {
  const HalfFormat format = half_format(dtype);
  const int magnitude = bits & (format.sign - 1);
  if (magnitude > format.limit()) return std::numeric_limits<float>::quiet_NaN();
  const int field = std::max(magnitude >> format.fraction_bits, 1);
  const auto significand = static_cast<float>(magnitude - ((field - 1) << format.fraction_bits));
  const float value = format.has_infinity && magnitude == format.limit()
                          ? std::numeric_limits<float>::infinity()
                          : std::ldexp(significand, field - format.bias - format.fraction_bits);
  return (bits & format.sign) != 0 ? -value : value;
}

Scalar read_element(const void* element, DType dtype) {
  switch (dtype) {
    case bool_:
      return read_as<std::uint8_t>(element) != 0;
    case int8:
      return read_as<std::int8_t>(element);
    case uint8:
      return read_as<std::uint8_t>(element);
    case int16:
      return read_as<std::int16_t>(element);
    case uint16:
      return read_as<std::uint16_t>(element);
    case uint64:
      return read_as<std::uint64_t>(element);
    case int32:
      return read_as<std::int32_t>(element);
    case uint32:
      return read_as<std::uint32_t>(element);
    case int64:
      return read_as<std::int64_t>(element);
    case float32:
      return read_as<float>(element);
    case float64:
      return read_as<double>(element);
    case complex64:
      return Scalar::complex(read_as<float>(element), read_as<float>(element, 1));
    case complex128:
      return Scalar::complex(read_as<double>(element), read_as<double>(element, 1));
    case float8_e4m3fn:
    case float8_e5m2:
      return half_value(read_as<std::uint8_t>(element), dtype);
    default:
      return half_value(read_as<std::uint16_t>(element), dtype);
  }
}

void write_element(void* element, DType dtype, Scalar value) {
  switch (dtype) {
    case bool_:
      return write_as<std::uint8_t>(element, value.nonzero());
    case int8:
    case uint8:
      return write_as<std::uint8_t>(element, value.integer());
    case int16:
    case uint16:
      return write_as<std::uint16_t>(element, value.integer());
    case int32:
    case uint32:
      return write_as<std::uint32_t>(element, value.integer());
    case uint64:
      if (value.kind() > Scalar::Kind::integer && value.real() >= 0x1p63 && value.real() < 0x1p64)
        return write_as<std::uint64_t>(element, value.real());
      [[fallthrough]];
    case int64:
      return write_as<std::int64_t>(element, value.integer());
    case complex64:
      write_as<float>(element, value.imag(), 1);
      [[fallthrough]];
    case float32:
      return write_as<float>(element, before_narrowing(value));
    case complex128:
      write_as<double>(element, value.imag(), 1);
      [[fallthrough]];
    case float64:
      return write_as<double>(element, value.real());
    case float8_e4m3fn:
    case float8_e5m2:
      return write_as<std::uint8_t>(element, half_bits(value.real(), dtype));
    default:
      return write_as<std::uint16_t>(element, half_bits(before_narrowing(value), dtype));
  }
}

}  // namespace warploom
