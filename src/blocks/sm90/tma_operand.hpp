#pragma once

#include <string_view>

#include "blocks/sm90/main_loop.hpp"

namespace warploom::kernel::sm90 {

/// What a tile holds past an operand's last line. TMA takes several times as long to fill a line with zeros as to copy
/// one.
enum class Edge : std::uint8_t { zeros, undefined };

/// Loads the tiles of a batch of matrices by TMA, which reads zeros past the end of k.
class TmaOperand {
 public:
  /// Declares the parameters that `append` fills. With `sharers` above 1, that many workgroups, the whole cluster, need
  /// the same tile, and each loads a part of it for all.
  TmaOperand(std::string_view name, const OperandTile& tile, int sharers = 1, Edge edge = Edge::zeros);
  /// x is [outer batch * planes, inner batch, lines, k], and `matrix::is_packed` along the tile's axis. A batch axis of
  /// one matrix, or of stride 0, is broadcast. Where x has fewer lines than a tile, the rest of the tile is undefined.
  static void append(Arguments& arguments, const Array& x, const OperandTile& tile, int sharers = 1,
                     Edge edge = Edge::zeros);

  /// What arrives in each workgroup for one `load`. The line matters only for `Edge::undefined`.
  Expr bytes(const Expr& first_line = 0) const;
  void prefetch_map() const { prefetch_tensor_map(map_); }
  void load(const Expr& destination, const Expr& mbarrier, const matrix::Batch& batch, const Expr& first_line,
            const Expr& step) const;

 private:
  OperandTile tile_;
  int sharers_;
  Edge edge_;
  Expr map_;
  Expr outer_step_;
  Expr inner_step_;
  /// How many are loaded: of each tile for `Edge::zeros`, and otherwise of the operand.
  Expr lines_;
  /// Along k, for the box in which those end.
  Expr last_map_;
};

/// Describes an array of four axes, dense on the last. An axis of stride 0 is given one element.
TensorMap map_boxes(const Array& x, const TensorMapOptions& options);
/// The same, in boxes of `rows` by `columns` of one matrix.
TensorMap map_matrices(const Array& x, int rows, int columns, int swizzle_bytes, bool round_to_tf32 = false);

}  // namespace warploom::kernel::sm90
