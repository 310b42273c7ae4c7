#pragma once

#include "ir/ir.hpp"

// A kernel written by hand has parameters and a workgroup size like any other, but text in place of instructions. The
// text is its one comment, which no instruction places.
namespace warploom::ir {

inline void set_hand_written(Kernel& kernel, std::string text) { kernel.comments = {std::move(text)}; }

/// Null for a traced kernel.
inline const std::string* hand_written(const Kernel& kernel) {
  return kernel.blocks[0].empty() && kernel.comments.size() == 1 ? kernel.comments.data() : nullptr;
}

}  // namespace warploom::ir
