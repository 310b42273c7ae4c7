#pragma once

#include "ops/fft/tile.hpp"

namespace warploom::ops::fft {

struct OnChip {
  const Tile& tile;
  /// For Rader's algorithm, the `permutation_table`.
  kernel::Buffer permutation;
  /// For a convolution, the spectrum to multiply by.
  std::function<Values(const Run&)> spectrum;
};

/// Does to every sequence what the tile's plan says. Packed reals come and go in pairs, each as one complex number.
void transform_on_chip(const OnChip& chip, const Source& source, const Sink& sink);

}  // namespace warploom::ops::fft
