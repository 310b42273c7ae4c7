#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

namespace warploom {

/// Each keeps its number for good, so new ones come last: ask the predicates below for a dtype's kind.
enum class DType : std::uint8_t {
  bool_,
  int8,
  uint8,
  int16,
  int32,
  uint32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
  uint16,
  uint64,
  float8_e4m3fn,
  float8_e5m2,
};
using enum DType;

/// The thirteen dtypes of version 0.1. The list never grows, since programs size and index their tables by it.
inline constexpr DType all_dtypes[] = {bool_,   int8,     uint8,   int16,   int32,     uint32,    int64,
                                       float16, bfloat16, float32, float64, complex64, complex128};

/// Every dtype of this version, in the order of their numbers. Later versions may add to it.
inline constexpr DType known_dtypes[] = {bool_,      int8,    uint8,    int16,         int32,      uint32,
                                         int64,      float16, bfloat16, float32,       float64,    complex64,
                                         complex128, uint16,  uint64,   float8_e4m3fn, float8_e5m2};

/// Bytes that one element takes in memory.
constexpr int itemsize(DType dtype) {
  constexpr int sizes[] = {1, 1, 1, 2, 4, 4, 8, 2, 2, 4, 8, 8, 16, 2, 8, 1, 1};
  return sizes[static_cast<int>(dtype)];
}

constexpr bool is_unsigned(DType dtype) {
  return dtype == uint8 || dtype == uint16 || dtype == uint32 || dtype == uint64;
}
constexpr bool is_integer(DType dtype) { return (dtype >= int8 && dtype <= int64) || is_unsigned(dtype); }
constexpr bool is_float8(DType dtype) { return dtype == float8_e4m3fn || dtype == float8_e5m2; }
constexpr bool is_floating(DType dtype) { return (dtype >= float16 && dtype <= float64) || is_float8(dtype); }
constexpr bool is_half(DType dtype) { return dtype == float16 || dtype == bfloat16; }
constexpr bool is_complex(DType dtype) { return dtype == complex64 || dtype == complex128; }
constexpr bool is_inexact(DType dtype) { return is_floating(dtype) || is_complex(dtype); }

/// The dtype of a complex number's parts; any other dtype itself.
constexpr DType real_dtype(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == complex64 ? float32 : float64;
}

/// The narrowest complex dtype that keeps this one's precision.
constexpr DType complex_dtype(DType dtype) { return real_dtype(dtype) == float64 ? complex128 : complex64; }

/// The dtype in which kernels compute on values stored as `dtype`.
constexpr DType compute_dtype(DType dtype) {
  if (is_half(dtype) || is_float8(dtype)) return float32;
  return is_integer(dtype) && itemsize(dtype) < 4 ? int32 : dtype;
}

/// PyTorch's promotion, and NumPy's where PyTorch has none.
DType promote_types(DType a, DType b);

/// The dtype of real numbers where nothing else decides it, as in `zeros` and `linspace`: float32 until it is set.
DType default_dtype();
/// To float32 or float64, for all threads.
void set_default_dtype(DType dtype);

std::string_view to_string(DType dtype);

/// Reads "float32" and the short form "f32", in any letter case.
DType parse_dtype(std::string_view name);

/// Matches std::complex without the cost of its header.
template <class T>
concept ComplexNumber = std::is_floating_point_v<typename T::value_type> && requires(T z) { z.real() + z.imag(); };

/// The dtype that stores a C++ type.
template <class T>
inline constexpr DType dtype_of = [] {
  if constexpr (ComplexNumber<T>) {
    return complex_dtype(dtype_of<typename T::value_type>);
  } else if constexpr (std::is_same_v<T, bool>) {
    return bool_;
  } else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double>) {
    return sizeof(T) == 4 ? float32 : float64;
  } else if constexpr (std::is_integral_v<T> && std::is_signed_v<T>) {
    constexpr DType by_size[] = {int8, int16, int32, int32, int64};
    return by_size[sizeof(T) / 2];
  } else {
    static_assert(std::is_unsigned_v<T> && sizeof(T) <= 8, "no dtype stores this type");
    constexpr DType by_size[] = {uint8, uint16, uint32, uint32, uint64};
    return by_size[sizeof(T) / 2];
  }
}();

}  // namespace warploom
