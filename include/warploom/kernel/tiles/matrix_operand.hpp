#pragma once

#include <string_view>

#include "warploom/kernel/tiles/global_tile.hpp"
#include "warploom/kernel/tiles/loop_plan.hpp"

namespace warploom::kernel::tiles {

/// What a tile that TMA fills holds past an operand's last line. It takes several times as long to fill a line with
/// zeros as to copy one. Either way, a tile that is longer than the whole operand may end in undefined lines.
enum class Edge : std::uint8_t {
  zeros,
  /// Only for tiles that start at a multiple of their length, as a TileGrid's do.
  undefined,
};

/// A batch of matrices, which is read in the fastest way that its tiles allow. On the host it is an Array of four axes,
/// [outer batch * planes, inner batch, lines, k]. A batch axis of one matrix, or of stride 0, is broadcast.
class MatrixOperand {
 public:
  struct Spec {
    TileLayout tile;
    /// Unless it is read only by TMA.
    std::optional<matrix::MatrixSpec> matrix{};
    DType index_dtype = int32;
    bool ragged = false;
    bool whole_steps = false;
    bool has_boxes = false;
    /// The workgroups of a cluster that need the same tile, of which each loads a part for all.
    int sharers = 1;
    Edge edge = Edge::zeros;
    auto operator<=>(const Spec&) const = default;
  };

  /// Appends x to a launch's arguments, and describes it. A matrix unit needs its own dtype, in rows that lie along its
  /// tile's and start at multiples of 16 bytes, and gets a copy if x has other rows.
  static Spec append(Arguments& arguments, const Array& x, const TileLayout& tile);
  static Spec append(Arguments& arguments, const Array& x, const LoopPlan& plan, Side side, Edge edge = Edge::zeros);
  /// Declares the parameters that `append` fills.
  MatrixOperand(std::string_view name, const Spec& spec);

  GlobalTile tile(const matrix::Batch& batch = {}) const;

 private:
  Chunks chunks(const matrix::Batch& batch) const;
  Boxes boxes(const matrix::Batch& batch, const Expr& first_line) const;

  Spec spec_;
  matrix::Matrix matrix_;
  /// From one matrix of a batch to the next, or 0.
  Expr outer_step_, inner_step_;
  Expr map_;
  /// The lines that TMA loads: of each tile for `Edge::zeros`, and otherwise of the operand.
  Expr lines_;
  /// Along k, for the box in which those end.
  Expr last_map_;
};

}  // namespace warploom::kernel::tiles
