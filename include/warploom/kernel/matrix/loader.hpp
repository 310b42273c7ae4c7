#pragma once

#include <functional>

#include "warploom/kernel/matrix/strided.hpp"

namespace warploom::kernel::matrix {

/// Reads an operand a few elements at a time. It works in two stages, so that what depends only on the line is computed
/// outside the loop.
struct Loader {
  /// Gives the `vector` neighbours that start at k, a multiple of `vector` if they lie along k. Zeros past the end of
  /// k.
  using Reader = std::function<Exprs(const Expr& k)>;

  Along along = Along::k;
  /// A power of two, no more than the tile's length on that axis.
  int vector = 1;
  /// Lines past the operand's end are asked for too: they may read as anything, but must touch no foreign memory.
  std::function<Reader(const Expr& line)> line;
};

/// With `whole_steps`, k is a multiple of the tile's depth, which spares a test in each load.
Loader strided_loader(const Matrix& operand, const Batch& batch, bool whole_steps = false);

}  // namespace warploom::kernel::matrix
