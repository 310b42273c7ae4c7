#pragma once

#include <span>
#include <vector>

#include "ir/ir.hpp"
#include "warploom/device.hpp"

// Every kernel has been through `canonicalize` and `verify` before a back end sees it.
namespace warploom::ir {

/// Drops what nothing uses, and orders and numbers the rest by its uses, so that the result does not depend on the
/// order in which a C++ compiler evaluates operands. Nothing moves across a statement. `outputs` are kept, and
/// renumbered.
void canonicalize(Kernel& kernel, std::span<Id> outputs = {});

/// Which values and variables are the same in every thread of a workgroup that reaches them.
struct Uniformity {
  std::vector<bool> values;
  std::vector<bool> variables;
  /// Whether all threads enter each block together and none leaves it early.
  std::vector<bool> blocks;
};
Uniformity find_uniformity(const Kernel& kernel);

/// Throws Error if the dtypes of one instruction are wrong.
void check_types(const Kernel& kernel, const Instruction& instruction);

/// Checks types, scopes and barrier uniformity, and that the device has all that the kernel uses.
void verify(const Kernel& kernel, const DeviceInfo& device);

}  // namespace warploom::ir
