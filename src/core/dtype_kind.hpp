#pragma once

#include "warploom/dtype.hpp"

namespace warploom {

/// 0 for bool, 1 for integers, 2 for reals and 3 for complex numbers: the order in which kinds promote.
constexpr int kind_of(DType dtype) { return (dtype != bool_) + is_inexact(dtype) + is_complex(dtype); }

}  // namespace warploom
