#pragma once

#include "warploom/kernel/tiles/global_tile.hpp"

// Moving tiles from device memory into shared memory. The whole workgroup calls everything here together.
namespace warploom::kernel::tiles {

/// Copies one tile. A `barrier` must come before it is read.
void copy(const SharedTile& destination, const TileSource& source);

/// The tiles of one step. Each method acts at its first call only, which must come outside any `when` or `loop`.
class Stage {
 public:
  /// What a pipeline does for those methods.
  struct Actions {
    Body wait{}, take_turn{}, prefetch{}, read_next{};
  };
  Stage(std::vector<SharedTile> tiles, Actions actions) : tiles_(std::move(tiles)), actions_(std::move(actions)) {}

  /// Waits for the stage's copies, if the pipeline has not.
  const SharedTile& operator[](int tile);
  /// Where consumers take turns in each step, it comes just before the step's products.
  void take_turn();
  /// Starts the copies for a later step, which otherwise start when this one ends. It is best called just after the
  /// step's first products.
  void prefetch();
  /// Runs the hook `read_ahead` on the next stage. It must follow this stage's last read.
  void read_next();

 private:
  std::vector<SharedTile> tiles_;
  Actions actions_;
};

using Consume = std::function<void(const Expr& step, Stage& stage)>;

struct PipelineHooks {
  /// Comes before the first step and a barrier, and may overlap with the first copies.
  Body prepare{};
  /// Gets each stage as soon as that is full: before the first step, and then inside `read_next`. What it reads after
  /// the last step may be anything. It needs two stages or more.
  std::function<void(Stage&)> read_ahead{};
  /// cp.async is predicated, so that it can go among the products, if the first operand `is_strided`. On an H100 that
  /// is 6% faster than a branch for matmul, and slower for kernels that are short of registers.
  bool predicates_copies = true;
};

/// Streams operands through shared memory, a tile of each at every step, so that copying overlaps with multiplying.
/// With `async_copies` a matrix unit's stages form a ring that cp.async or TMA fills. Otherwise the next step's tiles
/// wait in registers, and there are one or two stages.
class Pipeline {
 public:
  /// Takes the shared memory, and at least `least_bytes` of it. The tiles have one word dtype.
  Pipeline(std::vector<TileLayout> tiles, int stages, int least_bytes = 0);

  /// Runs `consume` for each step from 0. Each source moves on along k by its tile's depth at every step: for one that
  /// should move across its lines instead, describe its transpose, and use the tile `transposed`.
  void run(const Expr& steps, const std::vector<TileSource>& sources, const Consume& consume,
           const PipelineHooks& hooks = {}) const;

  /// Between runs it is free for other uses, which must end with a `barrier`.
  const Memory& memory() const { return first_stage_[0].memory; }
  int bytes() const { return bytes_; }

 private:
  std::vector<SharedTile> stage(const Expr& index) const;
  void run_by_tma(const Expr& steps, const std::vector<TileSource>& sources, const Consume& consume,
                  const PipelineHooks& hooks) const;

  std::vector<SharedTile> first_stage_;
  int stages_;
  int stage_bytes_ = 0;
  int bytes_;
};

}  // namespace warploom::kernel::tiles
