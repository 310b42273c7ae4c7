#pragma once

#include "ops/conv/gemm/unfolding.hpp"
#include "warploom/kernel/tiles/loop_plan.hpp"

// The one kernel of the variants `mma` and `portable`, which differ in their plans.
namespace warploom::ops::conv {

struct GemmPlan {
  kernel::tiles::LoopPlan loop;
  kernel::matrix::GridSizes sizes;
  /// On a matrix unit, the axis of both operands' chunks. Each is 16 bytes of one pixel's channels, or zeros.
  Along along = Along::k;
  /// See ResultSpec.
  bool pixels_across = false;
};

/// With an `alarm` it does nothing unless that is raised, and then replaces only the results that are not finite.
void run_implicit_gemm(const Convolution& problem, const GemmPlan& plan, const Array& alarm = {});

}  // namespace warploom::ops::conv
