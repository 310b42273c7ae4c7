#pragma once

#include "blocks/sm90/instructions.hpp"
#include "warploom/kernel/tiles/pipeline.hpp"

// What the tile layer does only on Hopper: wgmma's operands, and a ring of stages that TMA fills.
namespace warploom::kernel::tiles {

/// A box is a square of 16-bit elements, as wide as a slab. It also has the rows of one warpgroup.
inline constexpr int box_side = 64;

/// One instruction's depth of a tile, from line `box_side * first_box` on.
sm90::SharedOperand warpgroup_operand(const SharedTile& tile, const Expr& first_box, int k);

/// Keeps track of a pipeline's stages with no barrier, so that one warpgroup may multiply while another does other
/// work. The last warp to be done with a stage refills it.
class BoxRing {
 public:
  static constexpr int bytes_per_stage = 16;

  /// Starts the first copies. A `barrier` must follow.
  BoxRing(int stages, const Expr& steps, const std::vector<TileSource>& sources,
          std::function<Stage(const Expr& index)> stage);

  /// Runs `consume` on each stage once it is full. It must call `release_last` once, for the stage before.
  void run(const std::function<void(const Expr& step, const Expr& index, const Body& release_last)>& consume) const;

 private:
  Expr mbarrier(const Expr& index) const;
  void fill(const Expr& step, const Expr& index) const;

  int stages_;
  Expr steps_;
  const std::vector<TileSource>& sources_;
  std::function<Stage(const Expr&)> stage_;
  /// For each stage: an mbarrier of two words, and a count of the warps that have released it.
  Memory state_;
};

}  // namespace warploom::kernel::tiles
