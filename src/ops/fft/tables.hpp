#pragma once

#include "ops/fft/plan.hpp"
#include "warploom/array.hpp"

// The constants that kernels read. The host works them out in extended precision and rounds them once, so no device's
// sin or cos matters. All are cached. Below, w(k, n) is exp(-2 pi i k / n).
namespace warploom::ops::fft {

/// Where each part of a tile's table starts. It begins with the twiddles: a stage that joins `radix` transforms of
/// length `span` finds w(q k, span radix) at q span + k. Those for a plane's height follow those for its width.
struct TileTableLayout {
  explicit TileTableLayout(const TilePlan& plan);

  /// The twiddles for the radices in reverse, with which a convolution transforms back.
  int reversed = 0;
  /// The transform of what Rader or Bluestein convolves with, divided by its length.
  int spectrum = 0;
  /// Bluestein's w(k^2, 2 n).
  int chirp = 0;
  /// (1 - i w(k, n)) / 2, which relates the transform of n reals to that of their pairs.
  int unpacking = 0;
  int size = 0;
};
Array tile_table(Device device, const TilePlan& plan);

/// Rader's order of a sequence of prime length, as int32.
Array permutation_table(Device device, int prime);

/// Gives w(k, n) for any k < n as coarse + coarse * fine, from about 2 sqrt(n) entries. With `bits` low bits of k, the
/// table holds w(low, n) - 1 at `low`, and then w(high << bits, n). The fine part is so small that its rounding is
/// lost.
struct RootTable {
  Array table;
  int bits = 0;
};
RootTable root_table(Device device, DType dtype, std::int64_t n);

/// w(k^2, 2 n) for k < n.
Array chirp_table(Device device, DType dtype, std::int64_t n);

}  // namespace warploom::ops::fft
