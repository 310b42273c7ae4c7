#pragma once

#include "backends/cpu/arithmetic.hpp"

// A step that writes every result to a lane array is bound by the processor's stores. So consecutive steps on elements
// of one size are joined in a chain, which takes a block of eight vectors through all its links before the next block.
// Each link hands its result to the next in the processor's registers, and writes it only if it has a `result`.
//
// A link is a Step whose `run` is really of another type, which only its chain can call. All of these functions return
// null on processors for which Highway has no vectors with a fused multiply-add.
namespace warploom::backends::cpu {

/// Runs the links that follow it, then jumps past them.
StepFunction chain_function(int bytes);

inline constexpr int nothing_handed = 3;

/// Operand `handed` is the previous link's result. The dtype is canonical and the shape usual; of two operands that
/// commute, only the first can be handed.
StepFunction link_function(Math math, DType dtype, Shape shape, int handed);
/// Whether `link_function` has this operation, which it then has for every shape.
bool has_links(Math math, DType dtype);

enum class Link : std::uint8_t {
  assign,    ///< writes the active lanes to its result
  store,     ///< (address, base, stride), to the memory in `detail`
  prefetch,  ///< (up to four borrowed arrays) asks for the memory `detail` bytes further on
  end,
};
StepFunction link_function(Link link, int bytes);

}  // namespace warploom::backends::cpu
