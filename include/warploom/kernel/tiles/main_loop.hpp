#pragma once

#include <string_view>

#include "warploom/kernel/tiles/fragment.hpp"
#include "warploom/kernel/tiles/pipeline.hpp"

// The main loop of a matrix product, and the planner that fits it to a device.
//
//     const MainLoop main_loop(plan);                           // sets the workgroup's size
//     const Tile tile = grid.tile(group_id());
//     out.store(tile, main_loop.multiply(tile, a.tile(tile.batch), b.tile(tile.batch)));
namespace warploom::kernel::tiles {

struct LoopPlan {
  Partition sums;
  /// The stretch of k in one step.
  int depth = 0;
  int stages = 2;
  Along a = Along::k;
  Along b = Along::k;
  /// Above 1, each operand is the sum of this many planes of falling size, as when float32 is split into three
  /// bfloat16. The products of planes i and j with i + j < planes are summed.
  int planes = 1;
  auto operator<=>(const LoopPlan&) const = default;

  matrix::TileShape tile() const { return {sums.rows, sums.columns, depth}; }
  /// a's planes, and then b's.
  std::vector<TileLayout> layouts(const DeviceInfo& device) const;
  int shared_bytes(const DeviceInfo& device) const;
};

/// What a plan is for.
struct LoopProblem {
  Unit unit;
  /// Its `parts` are the most into which k could be split (split-K).
  matrix::GridSizes sizes;
  Along a = Along::k;
  Along b = Along::k;
  int planes = 1;
  /// Whether the sums may be `by_warpgroups`.
  bool allows_warpgroups = true;
};

/// Chooses the tile, its partition and the pipeline. The names of its choices start with `op`.
LoopPlan plan_main_loop(std::string_view op, const DeviceInfo& device, const LoopProblem& problem);
/// The same for a kernel that has its own reasons for a partition, given as for subgroups of 32.
LoopPlan plan_main_loop(std::string_view op, const DeviceInfo& device, const LoopProblem& problem, Partition sums);

/// How many parts of k, at most the problem's own, it takes to fill the device with this plan's workgroups.
std::int64_t parts_to_fill(const DeviceInfo& device, const LoopProblem& problem, const LoopPlan& plan);
/// The fewest parts that keep a thread's loop within the device's limit.
std::int64_t fewest_parts(const DeviceInfo& device, std::int64_t steps);

class MainLoop {
 public:
  /// Sets the workgroup's size and takes the shared memory.
  explicit MainLoop(const LoopPlan& plan);

  /// The whole workgroup calls this together, for one tile or for many in turn. The sums are in the unit's `sum_dtype`.
  Fragment multiply(const matrix::Tile& tile, const GlobalTile& a, const GlobalTile& b) const;
  /// With one GlobalTile for each plane.
  Fragment multiply_planes(const matrix::Tile& tile, const std::vector<GlobalTile>& a,
                           const std::vector<GlobalTile>& b) const;

 private:
  LoopPlan plan_;
  Pipeline pipeline_;
};

}  // namespace warploom::kernel::tiles
