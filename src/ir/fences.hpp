#pragma once

#include <vector>

#include "ir/ir.hpp"

namespace warploom::ir {

/// The barriers that a store to a buffer may come before. Only these need order more than shared memory, which is dear
/// in WGSL and Metal.
std::vector<const Instruction*> barriers_after_buffer_stores(const Kernel& kernel);

}  // namespace warploom::ir
