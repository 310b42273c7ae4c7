#pragma once

#include "warploom/plan.hpp"

namespace warploom::runtime {

/// The plan that `observe_plan` is filling on this thread, or null.
Plan* observed_plan();
/// Whether this thread's choices are neither forced, tuned, observed nor logged, so that an op may reuse earlier ones.
bool choices_are_free();

}  // namespace warploom::runtime
