#pragma once

#include <string>

#include "core/element.hpp"

namespace warploom {

/// Whether an integer dtype holds this number, less its fraction.
inline bool holds_integer(DType dtype, Scalar value) {
  std::int64_t element = 0;
  write_element(&element, dtype, value);
  const Scalar stored = read_element(&element, dtype);
  if (value.kind() > Scalar::Kind::integer && value.real() >= 0x1p63) return stored.exceeds_int64();
  return stored.integer() == value.integer() && stored.exceeds_int64() == value.exceeds_int64();
}

/// Of a whole number, also one from 2^63 on.
inline std::string integer_text(Scalar value) {
  const std::int64_t bits = value.integer();
  return value.exceeds_int64() ? std::to_string(static_cast<std::uint64_t>(bits)) : std::to_string(bits);
}

}  // namespace warploom
