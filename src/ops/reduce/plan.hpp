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
  /// For SIMD lanes: every stretch takes exactly `unroll` loads of each thread.
  bool one_chunk = false;
};

/// Only the choices for `elements` can be forced.
enum class PassOver : std::uint8_t {
  elements,
  partials,
  /// A pass that reduces nothing, but writes a result for each element.
  results,
};

PassPlan plan_pass(const Walk& walk, const DeviceInfo& device, PassCost cost, PassOver over);

}  // namespace warploom::ops::reduce
