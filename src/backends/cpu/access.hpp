#pragma once

#include "backends/cpu/machine.hpp"
#include "warploom/dtype.hpp"

// Steps that move data. They touch the memory of active lanes only.
namespace warploom::backends::cpu {

/// An access's operands are the address of element 0, a scalar `base`, a third that depends on its pattern, and for a
/// store the lane array of values. Narrow integers are widened by their sign, and halves are moved as their bits.
enum class Pattern : std::uint8_t {
  uniform,  ///< element `base`, loaded into a scalar
  linear,   ///< base + lane * stride, with a scalar stride
  /// A linear load that may point its result at the memory itself. `detail` is where its own array lies in the scratch.
  borrowed,
  indexed32,  ///< base + offsets[lane]
  indexed64,
};

StepFunction load_function(DType stored, Pattern pattern);
StepFunction store_function(DType stored, Pattern pattern);

/// The lanes below `extent` whose bool is true, and perhaps some beyond.
LaneSet true_lanes(const std::uint32_t* bools, int extent);

}  // namespace warploom::backends::cpu
