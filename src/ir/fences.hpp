#pragma once

#include <vector>

#include "ir/ir.hpp"

namespace warploom::ir {

/// The barriers that a store to a buffer may come before. Only these need order more than shared memory, which is dear
/// in WGSL and Metal.
std::vector<const Instruction*> barriers_after_buffer_stores(const Kernel& kernel);

/// The kernel with a barrier at the end of each side of every branch that holds one. Each new barrier has a positive
/// number of its own in `bits`.
Kernel with_branches_fenced(Kernel kernel);

/// Whether a thread may load from an input after a barrier or a store to a buffer. A compiler can start such a load
/// sooner only if it is told that inputs never change.
bool loads_input_late(const Kernel& kernel);

}  // namespace warploom::ir
