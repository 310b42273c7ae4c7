#pragma once

#include <cstdint>

#include "warploom/dtype.hpp"
#include "warploom/scalar.hpp"

// Elements on the host. `dtype` is float16, bfloat16 or a float8 for the first two.
namespace warploom {

/// Rounds once, to nearest even.
std::uint16_t half_bits(double value, DType dtype);
float half_value(std::uint16_t bits, DType dtype);

Scalar read_element(const void* element, DType dtype);
/// Converts as `astype` does.
void write_element(void* element, DType dtype, Scalar value);

}  // namespace warploom
