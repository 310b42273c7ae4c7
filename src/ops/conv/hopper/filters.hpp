#pragma once

#include "ops/conv/gemm/unfolding.hpp"
#include "warploom/kernel/tiles/global_tile.hpp"

// Feeding a main loop with filters, through TMA.
namespace warploom::ops::conv {

/// Whether TMA can read x with this axis innermost.
bool suits_tma(const Array& x, int axis);

struct Filters {
  /// A view, which must be prepared.
  static Filters of(const Convolution& problem);
  /// A copy in which each row of the window is one tap, as `Im2colLayout` folds it.
  static Filters folded(const Convolution& problem, std::int64_t pixel_pitch);

  /// Whether a copy of the filters takes little time beside the convolution.
  static bool pads_cheaply(const Convolution& problem);
  /// For copies that reach this many `channels`. Repacks where TMA needs it, or where copies would hang over the array:
  /// on an H200, each missing line took 10 ns to fill. A copy lies along k.
  void prepare(const Convolution& problem, int tile_columns, std::int64_t channels);

  /// [plane and group, tap's row, tap's column, filter, channel].
  Array array;
  Along along = Along::k;
  bool reversed = false;
};

/// The terms of one step: a tap, and the channels from this one on.
struct TermBlock {
  Expr row, column, channel;
};

/// Gives the terms that start at a k.
using TermsAt = std::function<TermBlock(const Expr& k)>;

class FilterOperand {
 public:
  /// Declares the parameters that `append` fills. With several `layers`, the tile's planes are neighbouring taps of one
  /// row of the window.
  explicit FilterOperand(const kernel::tiles::TileLayout& tile, int layers = 1);
  static void append(kernel::Arguments& arguments, const Filters& filters, const kernel::tiles::TileLayout& tile,
                     int layers = 1);

  kernel::tiles::GlobalTile tile(const Expr& group, const TermsAt& terms_at) const;

 private:
  void load(const kernel::tiles::SharedTile& tile, const Expr& mbarrier, const Expr& group, const Expr& filter,
            const TermBlock& block) const;

  int bytes_, layers_;
  Expr map_, groups_, first_row_, first_column_, direction_;
};

}  // namespace warploom::ops::conv
