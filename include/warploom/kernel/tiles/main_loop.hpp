#pragma once

#include <memory>

#include "warploom/kernel/tiles/loop_plan.hpp"
#include "warploom/kernel/tiles/pipeline.hpp"

// The main loop of a matrix product, on any unit and with any pipeline.
//
//     const MainLoop main_loop(plan);                           // sets the workgroup's size
//     const MatrixOperand a("a", spec.a), b("b", spec.b);
//     const TileStore out("out", spec.out, main_loop);
//     main_loop.for_each_tile(TileGrid(plan.grid_tile()), [&](const Tile& tile) {
//       out.put(tile, main_loop.multiply(tile, a.tile(tile.batch), b.tile(tile.batch)));
//     });
//
// With Roles, that body is traced once for each. In the producer `multiply` only copies, and gives an empty Fragment,
// which a TileStore ignores. `barrier()` and the workgroup's collectives are out of reach inside a role.
namespace warploom::kernel::tiles {

/// For products that are not plain.
struct StepHooks {
  /// See `Sums::mma`. Zeros from both operands must leave the sum as it is.
  Accumulate accumulate{};
  /// Replaces one step's loads and products. It must multiply all the sums in every step, outside any `when`.
  std::function<void(const Sums&, Stage&)> products{};
};

/// Work that consumers do while the matrix units are busy with the next tile, such as storing this one.
struct DeferredWork {
  int pieces = 0;
  /// Each piece runs once, in order: one in each step, and all that remain in the last.
  std::function<void(int piece)> run{};
  /// Runs after the last tile.
  Body finish{};
};

class MainLoop {
 public:
  /// Sets the sizes of the workgroup and the cluster, and takes the shared memory.
  explicit MainLoop(const LoopPlan& plan);

  /// Beside the producer's one loading thread, this many others may `assist` with each task.
  static constexpr int assisting_threads = 96;
  using Assist = std::function<void(const Expr& task, const Expr& thread)>;

  /// Runs `work` for each of the tasks that fall to this workgroup, in a launch of the plan's `workgroups(count)`. It
  /// is the last thing that a kernel does. Not for ping-pong, and only roles can `assist`.
  void for_each_task(const Expr& count, const std::function<void(const Expr& task)>& work,
                     const Assist& assist = {}) const;
  /// The same for a grid's tiles, and for any plan. With ping-pong, `work` multiplies just once.
  void for_each_tile(const matrix::TileGrid& grid, const std::function<void(const matrix::Tile&)>& work) const;

  /// The whole workgroup calls this together, for one tile or for many in turn. With roles it does so inside one of
  /// those two, and a tile has at least one step. The sums are in the unit's `sum_dtype`.
  Fragment multiply(const matrix::Tile& tile, const GlobalTile& a, const GlobalTile& b,
                    const StepHooks& hooks = {}) const;

  const LoopPlan& plan() const;
  /// Whether the producer's role is being traced.
  bool is_producer() const;

  // The rest is for consumers.

  const Sums& sums() const;
  /// From 0 to the plan's `consumer_warps()`.
  const Expr& warp() const;
  /// Comes before the tasks. Without roles it is refused.
  void defer(DeferredWork work) const;

 private:
  void run_tasks(const Expr& count, const std::function<void(const Expr& task)>& work, const Assist& assist) const;

  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace warploom::kernel::tiles
