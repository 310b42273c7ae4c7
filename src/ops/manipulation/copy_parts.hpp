#pragma once

#include <span>

#include "warploom/array.hpp"

namespace warploom::ops {

/// Copies `parts`, which do not overlap `out`, side by side into it along `axis`.
void copy_parts(std::span<const Array> parts, int axis, const Array& out);

}  // namespace warploom::ops
