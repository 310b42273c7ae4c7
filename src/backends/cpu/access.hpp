#pragma once

#include "backends/cpu/machine.hpp"
#include "warploom/dtype.hpp"

// Steps that move data. They touch the memory of active lanes only.
namespace warploom::backends::cpu {

/// An access's operands are the address of element 0, a scalar `base`, a third that depends on its pattern, and for a
/// store the lane array of values. Narrow integers are widened by their sign, and halves are moved as their bits.
enum class Pattern : std::uint8_t {
  uniform,  ///< element `base`, loaded into a scalar
  linear,   ///< base + lane * stride; a load has a fourth scalar, the lane after which the index stops growing
  /// A linear load that may point its result at the memory itself. `detail` is where its own array lies in the scratch.
  borrowed,
  /// The same from shared or local memory, which is padded so that inactive lanes may read past its end.
  borrowed_scratch,
  indexed32,  ///< base + offsets[lane]
  indexed64,
};

/// In bytes. On an EPYC (Zen 3), half as far gains less and farther gains no more.
inline constexpr int prefetch_distance = 4096;

StepFunction load_function(DType stored, Pattern pattern);
StepFunction store_function(DType stored, Pattern pattern);

/// The lanes below `extent` whose bool is true, and perhaps some beyond.
LaneSet true_lanes(const std::uint32_t* bools, int extent);

}  // namespace warploom::backends::cpu
