#pragma once

#include "ops/matmul/product.hpp"
#include "warploom/kernel/tiles/loop_plan.hpp"

namespace warploom::ops::products {

/// The operands whose rows do not all start at multiples of 32 bytes, over which TMA takes several times as long.
struct Misaligned {
  bool a = false;
  bool b = false;
};

/// Gives a plan with roles the tile, the cluster, and the parts and band of `sizes` that a model of the device says are
/// fastest.
kernel::tiles::LoopPlan plan_hopper(const Product& product, const kernel::tiles::LoopPlan& operands,
                                    Misaligned misaligned, kernel::matrix::GridSizes& sizes);

}  // namespace warploom::ops::products
