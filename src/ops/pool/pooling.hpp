#pragma once

#include "ops/conv/window.hpp"

namespace warploom::ops::pool {

enum class Statistic : std::uint8_t {
  maximum,
  /// The row-major number of the tap at which the maximum lies, as an integer. One past the last if none is inside.
  winner,
  /// Over the taps inside the padded image.
  mean_with_padding,
  /// Over those inside the image.
  mean,
};

/// Arrays are [image, channel, row, column] and not empty, and what is written overlaps nothing else.
struct Pooling {
  Statistic statistic;
  windows::Window window;
  Array x;
  Array y;
  /// For the gradient of a maximum.
  Array winners{};
};

/// Writes y.
void pool(const Pooling& problem);
/// Writes the gradient of x in its place, from that of y in y's.
void spread_gradient(const Pooling& problem);

}  // namespace warploom::ops::pool
