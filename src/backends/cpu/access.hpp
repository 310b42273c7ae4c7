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
  surveyed,  ///< as `indexed32`, with a Survey for the offsets
};

/// What is worth knowing of offsets that are the same in every workgroup. They follow it, in a lane array of 8 bytes.
struct Survey {
  /// The lanes after which the offset grows by one, and those after which it does not change.
  LaneSet rises;
  LaneSet stays;
  /// The greatest powers of two, up to `lane_block`, such that all aligned groups of as many lanes rise, or stay.
  int rising = 1;
  int level = 1;

  std::uint32_t* offsets() { return reinterpret_cast<std::uint32_t*>(this + 1); }
  const std::uint32_t* offsets() const { return reinterpret_cast<const std::uint32_t*>(this + 1); }
};
static_assert(sizeof(Survey) <= lane_block * sizeof(std::uint32_t));

/// In bytes. On an EPYC (Zen 3), half as far gains less and farther gains no more.
inline constexpr int prefetch_distance = 4096;

StepFunction load_function(DType stored, Pattern pattern);
StepFunction store_function(DType stored, Pattern pattern);
/// (32-bit offsets) -> their Survey.
StepFunction survey_function();

// The same as links (chain.hpp), for the patterns that give each lane a copy of its element.

/// Until its Stream has a lead, it prefetches `detail` bytes further on.
StepFunction load_link(DType stored, Pattern pattern);
/// It is handed its values.
StepFunction store_link(DType stored, Pattern pattern);

inline constexpr int max_neighbours = 16;
/// Stands before `detail` loads, or stores, that differ only in their base. If each thread's elements prove to be
/// neighbours, it moves them all by transposing vectors, and skips those steps. `vector` is that of the first one's
/// Node; where that is 2 and they have offsets, there are two. Null for what it cannot move so.
StepFunction neighbours_function(DType stored, bool storing, Pattern pattern, int vector);

/// The lanes below `extent` whose bool is true, and perhaps some beyond.
LaneSet true_lanes(const std::uint32_t* bools, int extent);

}  // namespace warploom::backends::cpu
