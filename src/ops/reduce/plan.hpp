#pragma once

#include "ops/reduce/walk.hpp"

namespace warploom::ops::reduce {

/// What a pass costs each thread.
struct PassCost {
  int state_bytes = 4;
  /// For each element; 0 without a function.
  int instructions = 0;
};

struct PassPlan {
  Tiling tiling;
  int unroll = 1;
  /// Each line is cut into `splits` stretches of `stretch` units.
  std::int64_t splits = 1;
  std::int64_t stretch = 0;
};

/// Only the first pass's choices can be forced.
PassPlan plan_pass(const Walk& walk, const DeviceInfo& device, PassCost cost, bool first_pass);

}  // namespace warploom::ops::reduce
