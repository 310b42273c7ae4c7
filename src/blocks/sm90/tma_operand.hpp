#pragma once

#include <string_view>

#include "blocks/sm90/main_loop.hpp"

namespace warploom::kernel::sm90 {

/// Loads the tiles of a batch of matrices by TMA, which reads zeros past their edges.
class TmaOperand {
 public:
  /// Declares the parameters that `append` fills. With `sharers` above 1, that many workgroups, the whole cluster, need
  /// the same tile, and each loads a part of it for all.
  TmaOperand(std::string_view name, const OperandTile& tile, int sharers = 1);
  /// x is [outer batch * planes, inner batch, lines, k], and `matrix::is_packed` along the tile's axis. A batch axis of
  /// one matrix, or of stride 0, is broadcast. Where x has fewer lines than a tile, the rest of the tile is undefined.
  static void append(Arguments& arguments, const Array& x, const OperandTile& tile, int sharers = 1);

  /// What arrives in each workgroup for one `load`.
  const Expr& bytes() const { return bytes_; }
  void prefetch_map() const { prefetch_tensor_map(map_); }
  void load(const Expr& destination, const Expr& mbarrier, const matrix::Batch& batch, const Expr& first_line,
            const Expr& step) const;

 private:
  OperandTile tile_;
  int sharers_;
  Expr map_;
  Expr outer_step_;
  Expr inner_step_;
  Expr bytes_;
};

/// Describes the matrices of an array of four axes, which are dense on the last, in boxes of `rows` by `columns`.
TensorMap map_matrices(const Array& x, int rows, int columns, int swizzle_bytes, bool round_to_tf32 = false);

}  // namespace warploom::kernel::sm90
