#pragma once

#include <limits>

#include "runtime/view.hpp"

namespace warploom::runtime {

/// int32 if a kernel can index the array with that, with room to step past its end; else int64.
inline DType index_dtype_of(const Array& x) {
  constexpr std::int64_t limit = std::numeric_limits<std::int32_t>::max() - (1 << 24);
  const View& view = x.view();
  // Kernels index a complex array by its parts.
  return view.size > limit || (view.end - view.begin) / itemsize(real_dtype(view.dtype)) > limit ? int64 : int32;
}

}  // namespace warploom::runtime
