#pragma once

#include "ir/ir.hpp"

namespace warploom::ir {

/// Turns each atomic add of a float32 into a loop of compare-and-swap, for a device that has no instruction for it.
/// The memory then holds uint32, since WGSL cannot see one array as both. `canonicalize` should follow.
void lower_float_atomics(Kernel& kernel);

}  // namespace warploom::ir
