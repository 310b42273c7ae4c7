#pragma once

#include <optional>
#include <string_view>

#include "warploom/kernel/matrix/portable_loop.hpp"
#include "warploom/kernel/tiles/fragment.hpp"

// How a MainLoop multiplies, and the planner that fits that to a device.
namespace warploom::kernel::tiles {

enum class Side : std::uint8_t { a, b };

/// Warp specialisation, on devices with `warpgroup_mma`. One warpgroup, the producer, fills a ring of stages by TMA,
/// and one to three consumers multiply them. A workgroup is persistent: it takes many tiles, and its producer runs
/// ahead into the next while the consumers finish this one.
struct Roles {
  /// How two consumers keep the matrix units busy while one of them does other work.
  enum class Turns : std::uint8_t {
    /// They multiply at the same time.
    none,
    /// Ping-pong: they take whole tiles in turn.
    tiles,
    /// Each multiplies its half of a tile in turn. The ring must hold all of a tile's steps.
    halves,
    /// The same in every step, for a plan that `adds_steps`.
    steps,
  };
  Turns turns = Turns::none;
  /// The operand that a cluster of two workgroups load for each other. With b they take tiles one above the other, and
  /// with a, side by side. Both must take equally many steps.
  std::optional<Side> shared{};
  /// Neighbouring workgroups take tiles side by side, and so read the same lines of a, rather than of b.
  bool walks_across = false;
  /// The producer's warpgroup has 88 registers a thread, not 40, and the consumers 208, not 232.
  bool busy_producer = false;
  auto operator<=>(const Roles&) const = default;
};

struct LoopPlan {
  Partition sums;
  /// The operands' tiles in one stage. Where it `adds_steps`, the products of their planes i and j with i + j < planes
  /// are summed.
  TileLayout a{}, b{};
  int stages = 2;
  /// Each step's sums are added to a total outside the matrix unit, which truncates as it adds.
  bool adds_steps = false;
  /// If not 0, a power of two: the steps are added up in groups of this many, and then the groups, so that the error
  /// grows more slowly with k. That takes one more set of sums.
  int group_steps = 0;
  /// A step's first operands are read into registers during the last products of the step before.
  bool reads_ahead = false;
  /// See PipelineHooks.
  bool predicates_copies = true;
  std::optional<Roles> roles{};
  auto operator<=>(const LoopPlan&) const = default;

  /// The same plan for multiply-adds.
  static LoopPlan of(const matrix::PortablePlan& plan, const DeviceInfo& device);
  /// A plan with roles, which still needs `set_tile` and its stages. The dtype is float16, bfloat16, float64, or along
  /// k int8, a float8 or float32 for tf32. The depth is 128 or 64 bytes.
  static LoopPlan with_roles(const DeviceInfo& device, DType dtype, int depth, Along a = Along::k, Along b = Along::k,
                             int planes = 1);

  /// The stretch of k in one step.
  int depth() const { return b.depth; }
  matrix::TileShape tile() const { return {sums.rows, sums.columns, depth()}; }
  int planes() const { return adds_steps ? b.planes : 1; }
  const TileLayout& operand(Side side) const { return side == Side::a ? a : b; }
  int threads(const DeviceInfo& device) const;
  int stage_bytes() const { return a.bytes() + b.bytes(); }
  int shared_bytes(const DeviceInfo& device) const;

  /// What the kernel's TileGrid is made with, and what fills its parameters. That returns the workgroups to launch.
  matrix::TileShape grid_tile() const;
  std::int64_t append_grid(Arguments& arguments, const DeviceInfo& device, matrix::GridSizes sizes) const;
  /// The workgroups to launch for this many tasks, each of which a cluster takes together.
  std::int64_t workgroups(const DeviceInfo& device, std::int64_t tasks) const;
  int sharers(Side side) const { return roles && roles->shared == side ? 2 : 1; }
  int cluster() const { return sharers(Side::a) * sharers(Side::b); }
  matrix::TileShape cluster_tile() const {
    return {sums.rows * sharers(Side::b), sums.columns * sharers(Side::a), depth()};
  }

  // The rest is for plans with roles.

  /// 64, 128, 192 or 256 rows, and a multiple of 16 columns up to 256 (up to 192 with more than 128 rows, or where it
  /// `adds_steps`). wgmma has no float64, so that takes mma.sync, on 64 or 128 rows and up to 128 columns.
  void set_tile(int rows, int columns);
  /// Whether the consumers have the registers for a whole tile each. On an H100, ping-pong is then never slower.
  bool can_ping_pong() const { return sums.by_warpgroups && !adds_steps && sums.rows == 128 && sums.columns <= 192; }
  void set_ping_pong();
  /// If two consumers multiply planes, they then take turns in every step: one adds up its sums while the other
  /// multiplies. Call it after `set_tile`.
  void stagger_steps();
  bool is_ping_pong() const { return roles && roles->turns == Roles::Turns::tiles; }
  /// They are the workgroup's first warps.
  int consumer_warps() const { return sums.subgroups() * (is_ping_pong() ? 2 : 1); }
  int sums_per_thread() const { return sums.rows * sums.columns / (32 * sums.subgroups()); }
};

/// The most that a kernel can use of what NVIDIA's GPUs have from Hopper on. Each includes those before it.
enum class Features : std::uint8_t {
  /// The kernel copies into tiles itself.
  none,
  /// Its operands have `boxes`.
  tma,
  /// Its sums may be `by_warpgroups`.
  warpgroups,
  /// It runs in `MainLoop::for_each_tile`.
  roles,
};

/// What a plan is for.
struct LoopProblem {
  Unit unit;
  /// Its `parts` are the most into which k could be split (split-K).
  matrix::GridSizes sizes{};
  /// The axes on which the operands' neighbours lie.
  Along a = Along::k;
  Along b = Along::k;
  /// Above 1, each operand is the sum of this many planes of falling size, as when float32 is split into three
  /// bfloat16. That needs a matrix unit.
  int planes = 1;
  Features features = Features::warpgroups;
};

/// Chooses the tile, its partition and the pipeline. The names of its choices start with `op`.
LoopPlan plan_main_loop(std::string_view op, const DeviceInfo& device, const LoopProblem& problem);
/// The same for a kernel on a matrix unit that has its own reasons for a partition, given as for subgroups of 32.
LoopPlan plan_main_loop(std::string_view op, const DeviceInfo& device, const LoopProblem& problem, Partition sums);

/// How many parts of k, at most the problem's own, it takes to fill the device with this plan's workgroups.
std::int64_t parts_to_fill(const DeviceInfo& device, const LoopProblem& problem, const LoopPlan& plan);
/// The fewest parts that keep a thread's loop within the device's limit.
std::int64_t fewest_parts(const DeviceInfo& device, std::int64_t steps);

}  // namespace warploom::kernel::tiles
