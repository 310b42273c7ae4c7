#pragma once

#include "backends/cpu/listing.hpp"
#include "backends/cpu/values.hpp"
#include "warploom/device.hpp"

// The matrix instructions of the simulated GPUs.
namespace warploom::backends::cpu {

/// Makes their accesses to memory and to variables ordinary instructions, so that those are checked like any other.
/// What is left of `mma` takes (a's words..., b's words..., sums...) and gives the new sums, and `load_matrices` takes
/// the four words of the thread's own row.
ir::Kernel expand_matrix_instructions(ir::Kernel kernel, const DeviceInfo& device);

/// Lists the steps for one of those two.
void lower_matrix_instruction(const ir::Kernel& kernel, const DeviceInfo& device, const ir::Instruction& instruction,
                              Values& values, Listing& listing);

}  // namespace warploom::backends::cpu
