#pragma once

#include "blocks/sm90/main_loop.hpp"
#include "ops/matmul/product.hpp"

namespace warploom::ops::products {

/// Which operand the two workgroups of a cluster load for each other. With b they take tiles one above the other, and
/// with a, side by side.
enum class Sharing : std::uint8_t { none, b, a };

struct HopperPlan {
  kernel::sm90::LoopPlan loop;
  Sharing sharing = Sharing::none;
  auto operator<=>(const HopperPlan&) const = default;

  int a_sharers() const { return sharing == Sharing::a ? 2 : 1; }
  int b_sharers() const { return sharing == Sharing::b ? 2 : 1; }
  /// What a whole cluster computes.
  kernel::matrix::TileShape cluster_tile() const {
    return {loop.tile.rows * b_sharers(), loop.tile.columns * a_sharers(), loop.tile.depth};
  }
};

/// Takes the tile, the cluster, and the parts and band of `sizes` that a model of the device says are fastest.
/// `operands` gives the dtype, the axes and the planes.
HopperPlan plan_hopper(const Product& product, const kernel::sm90::LoopPlan& operands,
                       kernel::matrix::GridSizes& sizes);

}  // namespace warploom::ops::products
