#pragma once

#include "backends/cpu/arithmetic.hpp"

// A step that writes every result to a lane array is bound by the processor's stores. So consecutive steps on elements
// of one size are joined in a chain, which takes a block of eight vectors through all its links before the next block.
// Each link hands its result to the next in the processor's registers, and writes it only if it has a `result`.
//
// A link is a Step whose `run` is really of another type, which only its chain can call. All of these functions return
// null on processors for which Highway has no vectors with a fused multiply-add.
namespace warploom::backends::cpu {

/// The size of a block with the widest vectors.
inline constexpr int max_block_bytes = 512;

/// Runs the links that follow it, then jumps past them. Values that never leave the chain need room for one block only:
/// they are in the `detail` registers from `in[0]` on, which it keeps pointing at the memory in register `in[1]`.
StepFunction chain_function(int bytes);

inline constexpr int nothing_handed = 3;

/// Operand `handed` is the previous link's result. The dtype is canonical and the shape usual; of two operands that
/// commute, only the first can be handed.
StepFunction link_function(Math math, DType dtype, Shape shape, int handed);
/// Whether `link_function` has this operation, which it then has for every shape.
bool has_links(Math math, DType dtype);

enum class Link : std::uint8_t {
  assign,    ///< writes the active lanes to its result
  guard,     ///< jumps if all the bools are false, and otherwise writes them to its result
  prefetch,  ///< (borrowed arrays of one memory) asks for what comes later, by default `detail` bytes further on
  end,
};
StepFunction link_function(Link link, int bytes);

}  // namespace warploom::backends::cpu
