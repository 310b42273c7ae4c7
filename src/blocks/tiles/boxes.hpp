#pragma once

#include "blocks/sm90/instructions.hpp"
#include "warploom/kernel/tiles/global_tile.hpp"

// Tiles that are `boxed`: how TMA fills them, and how wgmma reads them.
namespace warploom::kernel::tiles {

/// The 16-bit elements in a row of a slab. It is also the rows of one warpgroup.
inline constexpr int box_side = 64;

/// Of an element at the start of a chunk, in a row that the swizzle leaves in order.
Expr address_of(const SharedTile& tile, int line = 0, int k = 0);
/// One instruction's depth of a tile, from line `box_side * first_box + more_lines` on.
sm90::SharedOperand warpgroup_operand(const SharedTile& tile, const Expr& first_box, int more_lines, int k);

/// Describes an array of four axes, dense on the last. An axis of stride 0 is given one element.
TensorMap map_boxes(const Array& x, const TensorMapOptions& options);
/// The same, in boxes of `rows` by `columns` of one matrix.
TensorMap map_matrices(const Array& x, int rows, int columns, int swizzle_bytes, bool round_to_tf32 = false);

/// The one thread that fills stages from some sources.
class BoxCopier {
 public:
  explicit BoxCopier(const std::vector<TileSource>& sources);
  /// Arrives on the mbarrier, which then also waits for the copies.
  void start(const std::vector<SharedTile>& tiles, const Expr& step, const Expr& mbarrier) const;

 private:
  const std::vector<TileSource>& sources_;
  /// A source with no `boxes` has no tile.
  std::vector<Boxes> boxes_;
  Expr bytes_ = 0;
};

/// A thread's place in a ring of stages, and the parity of the mbarrier phase that goes with this lap.
class RingCursor {
 public:
  explicit RingCursor(const Expr& stages) : stages_(stages), index_(0, "stage"), parity_(0, "parity") {}

  Expr index() const { return index_; }
  Expr parity() const { return parity_; }
  void advance() const;
  void skip(const Expr& steps) const;

 private:
  Expr stages_;
  Var<int> index_, parity_;
};

}  // namespace warploom::kernel::tiles
