#pragma once

#include "ops/fft/passes.hpp"

namespace warploom::ops::fft {

/// y[i] is term `start` + i of the full convolution of x and h, the shorter of the two. All have the same number of
/// axes, and the other axes of x and h broadcast to y's. None is empty.
struct Convolution {
  Signals x;
  Signals h;
  Signals y;
  std::int64_t start = 0;

  Device device() const { return y.side.array.device(); }
  DType dtype() const { return y.side.array.dtype(); }
  std::int64_t taps() const { return h.side.length; }
};

/// The most taps that `convolve_short` takes.
inline constexpr int max_short_taps = 32;

/// Sums the products, with the filter's length compiled in and each sample read from memory once.
void convolve_short(const Convolution& problem);
/// Sums the products, a thread for each result.
void convolve_direct(const Convolution& problem);

}  // namespace warploom::ops::fft
