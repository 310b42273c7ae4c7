#pragma once

#include "ops/matmul/product.hpp"
#include "warploom/kernel/tiles/tile_store.hpp"

// The one kernel of the variants `hopper`, `mma` and `portable`, which differ in their plans.
namespace warploom::ops::products {

/// `a` and `b` are the product's operands as the loop takes them: packed, split or real. The product is one that
/// `run_in_parts` gave. If the store has an activation, it is the product's.
void launch_tiled(const Product& product, const Array& a, const Array& b, const kernel::tiles::LoopPlan& loop,
                  const kernel::tiles::StorePlan& store, const kernel::matrix::GridSizes& sizes);
/// The same for a whole product, with the usual store.
void run_tiled(const Product& product, const Array& a, const Array& b, const kernel::tiles::LoopPlan& loop,
               const kernel::matrix::GridSizes& sizes);

}  // namespace warploom::ops::products
