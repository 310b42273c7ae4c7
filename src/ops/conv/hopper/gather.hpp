#pragma once

#include "warploom/kernel/tiles/loop_plan.hpp"
#include "warploom/kernel/tiles/pipeline.hpp"

namespace warploom::ops::conv {

/// Rows of a that lie anywhere in shared memory, at multiples of 16 bytes, and go to wgmma through the registers. The
/// plan's a has no planes. Unless it `adds_steps`, its b has a plane for each *layer*, and those follow one another in
/// k.
struct Gather {
  /// How many times 32 bytes of each layer's depth are multiplied.
  int slices = 0;
  /// From a row in one plane to the same in the next.
  int plane_bytes = 0;
  /// Waits for a step's rows. For each layer, and each of the warp's blocks, lane l gives the address of byte l & 16 of
  /// row l % 16.
  std::function<kernel::Exprs()> find{};
  /// Runs once they have been read.
  kernel::Body release{};

  /// One step's products.
  void multiply(const kernel::tiles::LoopPlan& plan, const kernel::tiles::Sums& sums,
                kernel::tiles::Stage& stage) const;
};

}  // namespace warploom::ops::conv
