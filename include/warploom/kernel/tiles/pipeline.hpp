#pragma once

#include "warploom/kernel/tiles/global_tile.hpp"

// Moving tiles from device memory into shared memory. The whole workgroup calls everything here together.
namespace warploom::kernel::tiles {

/// A tile's place in its operand.
struct TileSource {
  GlobalTile operand;
  Expr first_line = 0;
  Expr first_k = 0;
};

/// Copies one tile. A `barrier` must come before it is read.
void copy(const SharedTile& destination, const TileSource& source);

/// The tiles of one step.
class Stage {
 public:
  const SharedTile& operator[](int tile) const { return tiles_[tile]; }
  /// Starts the copies for a later step, which otherwise start when this one ends. It is best called just after the
  /// step's first products, and outside any `when` or `loop`.
  void prefetch();

 private:
  friend class Pipeline;
  std::vector<SharedTile> tiles_;
  Body prefetch_;
};

/// Streams operands through shared memory, a tile of each at every step, so that copying overlaps with multiplying.
/// With `async_copies` the stages form a ring that cp.async or TMA fills. Elsewhere the next step's tiles wait in
/// registers, and there are one or two stages.
class Pipeline {
 public:
  /// Takes the shared memory, and at least `least_bytes` of it. The tiles have one word dtype.
  Pipeline(std::vector<TileLayout> tiles, int stages, int least_bytes = 0);

  /// Runs `consume` for each step from 0. Each source moves on along k by its tile's depth at every step: for one that
  /// should move across its lines instead, describe its transpose, and use the tile `transposed`. Before the first
  /// step come `prepare`, which may overlap with the first copies, and a barrier.
  void run(
      const Expr& steps, const std::vector<TileSource>& sources,
      const std::function<void(const Expr& step, Stage& stage)>& consume, const Body& prepare = [] {}) const;

  /// Between runs it is free for other uses, which must end with a `barrier`.
  const Memory& memory() const { return memory_; }
  int bytes() const { return bytes_; }

 private:
  Stage stage(const Expr& index) const;

  std::vector<TileLayout> tiles_;
  int stages_;
  int stage_bytes_ = 0;
  int bytes_;
  Memory memory_;
};

}  // namespace warploom::kernel::tiles
