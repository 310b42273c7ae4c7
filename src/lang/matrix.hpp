#pragma once

#include <span>
#include <vector>

#include "warploom/kernel/control.hpp"
#include "warploom/kernel/memory.hpp"

// The IR's matrix instructions, on which the tile layer is built. A whole subgroup calls each of them together, and
// `unit` is a position in the target's `matrix_units`. ir/ir.hpp says what they do.
namespace warploom::lang {

using Sums = std::span<const kernel::Var<>>;

/// Four 8 by 8 matrices of 16-bit elements. Lanes 8i to 8i + 7 give the indices of matrix i's rows, in words.
kernel::Exprs load_matrices(const kernel::Memory& words, const Expr& index, bool transposed);

/// One block, on a unit whose layouts are known.
void mma(int unit, Sums sums, std::span<const Expr> a, std::span<const Expr> b);

/// Blocks in shared memory, for an opaque unit.
struct SharedBlocks {
  kernel::Memory memory;
  kernel::Exprs indices;
  int stride = 0;
  bool transposed = false;
};

/// Each block of a with each block of b.
void mma(int unit, Sums sums, const SharedBlocks& a, const SharedBlocks& b);
/// The same with a's blocks in registers, two elements to a word.
void mma(int unit, Sums sums, const std::vector<kernel::Exprs>& a, const SharedBlocks& b);
// These move one block.
void load_sums(int unit, Sums sums, const SharedBlocks& source);
void store_sums(int unit, Sums sums, const SharedBlocks& destination);

}  // namespace warploom::lang
