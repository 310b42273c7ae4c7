#pragma once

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

}  // namespace warploom
