#pragma once

#include "warploom/plan.hpp"

namespace warploom::runtime {

/// The plan that `observe_plan` is filling on this thread, or null.
Plan* observed_plan();

}  // namespace warploom::runtime
