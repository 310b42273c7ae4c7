#pragma once

#include "warploom/kernel/tiles/global_tile.hpp"

namespace warploom::kernel::tiles {

/// One thread's share of copying an operand's tiles, in pieces: its chunks, or its Loader's vectors.
class Copier {
 public:
  /// A piece on its way through the registers.
  struct Fetched {
    /// Words, but for a Loader that fills a tile of whole elements.
    Exprs values;
    /// Undefined where all of it is wanted.
    Expr count{};
  };

  /// For one of the layout's planes.
  Copier(const TileLayout& layout, const TileSource& source, int plane);

  std::vector<Fetched> fetch(const Expr& step) const;
  void put(const SharedTile& planes, const std::vector<Fetched>& fetched) const;
  /// By cp.async. Where the device only simulates that, or the operand has no chunks, the copy lands at once.
  void start_copy(const SharedTile& planes, const Expr& step, const Expr& wanted) const;

 private:
  struct Piece {
    Expr line, k;
    int more_lines, more_k;
    std::function<Chunk(const Expr&)> find{};
    matrix::Loader::Reader read{};
  };

  Expr line_of(const Piece& piece) const { return source_.first_line + piece.line + piece.more_lines; }
  Expr k_of(const Piece& piece, const Expr& step) const;
  Chunk chunk_of(const Piece& piece, const Expr& step) const;
  Exprs gather_words(const Expr& line, const Expr& k) const;
  Exprs masked(Fetched chunk) const;
  void store(const SharedTile& tile, const Piece& piece, const Exprs& values) const;

  TileLayout layout_;
  const TileSource& source_;
  const Chunks& chunks_;
  int plane_;
  /// The axis of a piece's elements, and their number.
  Along along_;
  int length_;
  Expr stores_;
  std::vector<Piece> pieces_;
};

}  // namespace warploom::kernel::tiles
