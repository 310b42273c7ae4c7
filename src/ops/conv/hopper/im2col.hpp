#pragma once

#include <bit>

#include "ops/conv/hopper/filters.hpp"

// Feeding a main loop with windows. TMA's im2col mode copies one tap of many consecutive pixels at a time, and
// supplies the padding.
namespace warploom::ops::conv {

/// How x is presented to TMA.
struct Im2colLayout {
  /// For a convolution whose operands are `split` into planes or not, in copies of `depth` channels.
  Im2colLayout(const Convolution& problem, bool split, int depth);

  bool split;
  /// With few channels, each row of the window becomes one tap of many channels: x is copied with its left and right
  /// padding, and viewed as pixels that overlap.
  bool folded = false;
  /// Of a pixel of x, where it is folded.
  std::int64_t pixel_pitch = 0;
  /// What TMA sees. Where x is folded and the windows do not overlap downward, each row of them is an image.
  Window window;
  std::int64_t image_count = 0;
  Size2d image;
  Size2d result;
  std::int64_t channels = 0;
  /// Between the first channels of two groups. A copy never reads from two, lest one's NaN reach the other.
  std::int64_t group_pitch = 0;

  /// Whether the window is within TMA's limits.
  bool fits() const;
  /// Of a copy of x.
  std::int64_t scratch_bytes(const Convolution& problem) const;
  /// x as [plane and image, height, width, channel]: a view if that will do, else a copy.
  Array images(const Convolution& problem) const;
};

class Im2colOperand {
 public:
  /// Declares the parameters that `append` fills.
  explicit Im2colOperand(const kernel::tiles::TileLayout& tile);
  /// Along k, a copy is `tile.lines` pixels; along the lines, 64 channels of `tile.depth` pixels.
  static void append(kernel::Arguments& arguments, const Convolution& problem, const Im2colLayout& layout,
                     const kernel::tiles::TileLayout& tile);

  /// The `index`th block of terms: taps in row-major order, and within each, the channels of one copy.
  TermBlock block(const Expr& index) const;
  /// The same for a tile along k.
  TermBlock terms_at(const Expr& k) const { return block(k >> std::countr_zero(static_cast<unsigned>(tile_.depth))); }

  /// For a tile along k, whose lines are pixels.
  kernel::tiles::GlobalTile pixels(const Expr& group, const TermsAt& terms_at) const;
  /// For one along lines, which are terms, up to the end of `last_block`. Its k counts the pixels.
  kernel::tiles::GlobalTile terms(const Expr& group, const Expr& last_block) const;

 private:
  /// The image, and the window's top and left.
  using Corner = std::array<Expr, 3>;
  Corner corner(const Expr& pixel) const;
  /// Starts a copy for each plane.
  void load(const Expr& destination, const Expr& mbarrier, const Expr& group, const Corner& corner,
            const TermBlock& block) const;

  struct Axis {
    Expr stride, padding, dilation;
  };
  kernel::tiles::TileLayout tile_;
  Expr map_;
  Numbering pixels_;
  kernel::Divisor blocks_per_tap_;
  kernel::Divisor taps_across_;
  Expr images_;
  Expr group_pitch_;
  std::array<Axis, 2> axes_;
};

}  // namespace warploom::ops::conv
