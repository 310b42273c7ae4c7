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
  /// Whether neighbouring clusters take tiles side by side, and so read the same lines of a, rather than of b. An H100
  /// merges such reads on their way to the L2 cache, which is worth most for the operand that a cluster does not share.
  bool walks_across() const {
    return sharing == Sharing::b || (sharing == Sharing::none && loop.a_tile().bytes() > loop.b_tile().bytes());
  }
  /// The cluster's tile as the TileGrid sees it: transposed, if it `walks_across`.
  kernel::matrix::TileShape walked_tile() const {
    kernel::matrix::TileShape shape = cluster_tile();
    if (walks_across()) std::swap(shape.rows, shape.columns);
    return shape;
  }
};

/// Whether the consumers have the registers for a whole tile each. On an H100, taking turns is then never slower.
bool can_alternate(const kernel::sm90::LoopPlan& loop);

/// The operands whose rows do not all start at multiples of 32 bytes, over which TMA takes several times as long.
struct Misaligned {
  bool a = false;
  bool b = false;
};

/// Takes the tile, the cluster, and the parts and band of `sizes` that a model of the device says are fastest.
/// `operands` gives the dtype, the axes and the planes.
HopperPlan plan_hopper(const Product& product, const kernel::sm90::LoopPlan& operands, Misaligned misaligned,
                       kernel::matrix::GridSizes& sizes);

}  // namespace warploom::ops::products
