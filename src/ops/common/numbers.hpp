#pragma once

#include <string_view>

#include "warploom/scalar.hpp"

namespace warploom::ops {

/// Refuses a whole number that an integer dtype cannot hold.
void require_fits(std::string_view op, Scalar value, DType dtype);

}  // namespace warploom::ops
