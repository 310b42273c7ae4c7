#pragma once

#include <array>

#include "runtime/driver.hpp"

namespace warploom::runtime {

/// The tensor memory accelerator's im2col mode, on an array [images, height, width, channels] that is aligned as for a
/// TensorMap. A copy walks a box of window corners, across, down and on into the next image, and takes some channels
/// of the pixel at one offset from each. Pairs are (height, width).
struct Im2colOptions {
  /// The box's first corner, and how far its last lies past the image's last pixel: from -128 to 127.
  std::array<int, 2> lower{};
  std::array<int, 2> upper{};
  /// Between corners; at most 8.
  std::array<int, 2> steps{1, 1};
  /// What one copy moves.
  int pixels = 0;
  int channels = 0;
  int swizzle_bytes = 0;
  bool round_to_tf32 = false;
};

/// What a Driver with `warpgroup_mma` also is, unless it is offline.
class Im2colEncoder {
 public:
  virtual Descriptor encode_im2col_map(const Array& images, const Im2colOptions& options) = 0;

 protected:
  ~Im2colEncoder() = default;
};

}  // namespace warploom::runtime
