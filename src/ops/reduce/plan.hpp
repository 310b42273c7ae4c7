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

/// A problem too small to fill a GPU takes as long as one trip to memory, whatever its plan. So it gets a coarse plan,
/// whose kernel serves every length and alignment up to a limit: each thread loads a few single elements, once.
inline constexpr int coarse_threads = 256, coarse_unroll = 4;
/// The threads that share a line in the coarse plan, or 0 if the walk takes a plan of its own.
int choose_coarse_height(const Walk& walk, const DeviceInfo& device);

PassPlan plan_pass(const Walk& walk, const DeviceInfo& device, PassCost cost, PassOver over);

}  // namespace warploom::ops::reduce
