#pragma once

#include "warploom/array.hpp"

namespace warploom {

/// A row-major copy; with `out`, x broadcast and cast into it.
Array copy(const Array& x, const OutOptions& options = {});

/// Sets every element of x, and returns x.
Array fill(const Array& x, Scalar value);

}  // namespace warploom
