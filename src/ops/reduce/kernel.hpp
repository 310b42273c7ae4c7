#pragma once

#include "ops/reduce/reducers.hpp"
#include "ops/reduce/walk.hpp"
#include "warploom/kernel/function.hpp"

namespace warploom::ops::reduce {

/// One pass of a reduction. Each workgroup reduces a stretch of its lines; where that is not the whole line it leaves
/// partial states, which the next pass merges.
struct PassSpec {
  enum class Source : std::uint8_t { elements, partials };
  enum class Target : std::uint8_t { result, state, partials };

  Kind kind = Kind::sum;
  Source source = Source::elements;
  Target target = Target::result;
  DType element_dtype = float32;
  /// Of positions in the first pass's lines.
  DType position_dtype = int32;
  /// Makes an element from the inputs, if defined.
  kernel::Function function{};
  /// Which of the function's arguments are numbers; the others are the walk's inputs.
  std::vector<bool> numbers{};
  int inputs = 1;
  Tiling tiling{};
  /// Units that a thread loads before it uses any.
  int unroll = 1;
  /// Those are all that it loads, and the last may have to move back.
  bool one_chunk = false;

  auto operator<=>(const PassSpec&) const = default;
};

/// Its arguments: the Walker's, the inputs, the numbers, the outputs, the units in a stretch, and the divisor.
void pass_kernel(const PassSpec& spec);

}  // namespace warploom::ops::reduce
