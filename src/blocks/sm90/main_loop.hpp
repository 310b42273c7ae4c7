#pragma once

#include <functional>

#include "blocks/sm90/instructions.hpp"
#include "warploom/kernel/matrix/tile.hpp"

// The main loop for Hopper (`warpgroup_mma`). One warpgroup, the producer, fills a ring of stages in shared memory, and
// one to three consumers multiply them with wgmma. A workgroup stays resident and takes many tiles, so the producer
// runs ahead into the next tile while the consumers finish this one. Both roles must walk the same tiles and steps:
//
//     const sm90::MainLoop main_loop(plan);                     // sets the workgroup's and the cluster's size
//     main_loop.run(
//         [&](const sm90::Producer& producer) {
//           for (auto i : resident_tiles(plan, grid.tile_count())) {
//             const Tile tile = grid.tile(i);
//             producer.load(tile.steps, [&](const Expr& step, const sm90::Stage& stage) {
//               arrive_expecting(stage.full, a.bytes() + b.bytes());
//               a.load(stage.a, stage.full, tile.batch, tile.row, step);
//               b.load(stage.b, stage.full, tile.batch, tile.column, step);
//             });
//           }
//         },
//         [&](const sm90::Consumer& consumer) {
//           for (auto i : resident_tiles(plan, grid.tile_count())) {
//             const Tile tile = grid.tile(i);
//             out.store(tile, consumer.multiply(tile.steps));
//           }
//         });
//
// `barrier()` and the collectives are out of reach inside a role: use shuffles, `sync_warp` and `named_barrier`.
namespace warploom::kernel::sm90 {

/// How one operand's tile lies in a stage, which is how TMA writes it.
///
/// Along k: [lines][depth], swizzled by the length of a row, 128 or 64 bytes.
/// Along lines: [slabs][depth][128 bytes of lines], swizzled by 128 bytes.
/// Its planes follow one another.
struct OperandTile {
  DType dtype = float16;
  matrix::Along along = matrix::Along::k;
  int lines = 0;
  int depth = 0;
  int planes = 1;
  /// float32 that is rounded to tf32 on its way in.
  bool tf32 = false;
  /// Each even k and the next are the parts of a complex number. Along lines too, they lie side by side.
  bool complex = false;

  int slab_lines() const { return (complex ? 64 : 128) / itemsize(dtype); }
  int slab_depth() const { return complex ? depth / 2 : depth; }
  int slabs() const { return (lines + slab_lines() - 1) / slab_lines(); }
  int plane_bytes() const {
    return along == matrix::Along::k ? lines * depth * itemsize(dtype) : slabs() * slab_depth() * 128;
  }
  int bytes() const { return planes * plane_bytes(); }
  int swizzle_bytes() const { return along == matrix::Along::k ? depth * itemsize(dtype) : 128; }
  /// The byte at which an element of the first plane lies. `more_lines` is a multiple of 8.
  Expr offset(const Expr& line, const Expr& k, int more_lines = 0) const;
};

struct LoopPlan {
  /// Of the operands: float16, bfloat16, float64, or along k int8, a float8 or float32 for tf32. wgmma has no float64,
  /// so there the consumers use mma.sync, on tiles of 64 or 128 rows, 16 to 128 columns and 128 bytes of depth.
  DType dtype = float16;
  /// 64, 128, 192 or 256 rows, and a multiple of 16 columns up to 256 (up to 192 with more than 128 rows or with
  /// planes). The depth is 128 or 64 bytes.
  matrix::TileShape tile{};
  matrix::Along a = matrix::Along::k;
  matrix::Along b = matrix::Along::k;
  /// Above 1, each operand is the sum of this many planes of falling size (blocks/matrix/packing.hpp). The products of
  /// planes i and j with i + j < planes are summed, and since the tensor cores truncate, each step's sum is added to
  /// the total outside them.
  int planes = 1;
  /// At least 2.
  int stages = 4;
  /// Workgroups that load for each other. A stage is refilled only when all of them are done with it, so they must take
  /// equally many steps.
  int cluster = 1;
  /// 1 for TMA. With 128 the whole warpgroup runs the producer, and each thread arrives on `full`.
  int loading_threads = 1;
  /// With three planes and a depth of 32: a arrives as float32, and the consumers split it in their registers. That
  /// takes 24 more of them, so the tile has at most 128 rows and 160 columns.
  bool splits_a = false;
  /// With planes: the steps are added up in groups of 32, and then the groups, so that the error grows more slowly with
  /// k. That takes a third set of sums.
  bool groups_steps = false;
  /// The two consumers take whole tiles in turn, instead of half of each, so that one finishes its tile while the other
  /// multiplies. For 128 rows and up to 192 columns, without planes or float64. See `Consumer::in_turn`.
  bool alternates = false;
  /// The ring holds only b, and the consumers load a into their registers from wherever a `Gather` says.
  bool gathers_a = false;
  /// With that, and without planes: a stage holds this many tiles of b, which follow one another in k.
  int layers = 1;
  /// The producer's warpgroup has 88 registers a thread, not 40, and the consumers 208, not 232.
  bool busy_producer = false;
  /// With `splits_a`, a is complex. In float64 b is too, and each of its lines gives two columns: the real and the
  /// imaginary part of the product.
  bool complex = false;
  auto operator<=>(const LoopPlan&) const = default;

  OperandTile a_tile() const {
    if (gathers_a) return {dtype, a, 0, tile.depth};
    if (splits_a) return {float32, a, tile.rows, tile.depth, 1, false, complex};
    return {dtype, a, tile.rows, tile.depth, planes, dtype == float32, complex};
  }
  OperandTile b_tile() const {
    if (complex && dtype == float64) return {dtype, b, tile.columns / 2, tile.depth, 1, false, true};
    return {dtype, b, tile.columns, tile.depth, planes, dtype == float32};
  }
  /// Whether each step's sum is added to the total outside the tensor cores, which keep only 14 bits of float8's.
  bool adds_steps() const { return planes > 1 || is_float8(dtype); }
  int stage_bytes() const { return a_tile().bytes() + layers * b_tile().bytes(); }
  /// With room to align what is allocated after it.
  int shared_bytes() const { return stages * stage_bytes() + 1024; }
  /// The consumers are the workgroup's first warps.
  int consumer_warps() const { return tile.rows == 256 ? 8 : tile.rows / 16; }
  /// Those that share a tile.
  int tile_warps() const { return alternates ? 4 : consumer_warps(); }
  int sums_per_thread() const { return tile.rows * tile.columns / (32 * tile_warps()); }
};

/// Addresses in shared memory.
struct Stage {
  Expr a;
  Expr b;
  /// The mbarrier on which each loading thread arrives once, and on which the copies are counted.
  Expr full;
};

/// A role's place in the ring.
class RingCursor {
 public:
  RingCursor(const LoopPlan& plan, const Memory& ring);
  Stage stage() const;
  Expr empty_mbarrier() const;
  Expr parity() const { return parity_; }
  void advance() const;
  void skip(const Expr& steps) const;
  /// Where consumers alternate, the one on which this consumer is told that its turn has come.
  Expr turn_mbarrier(const Expr& consumer) const;

 private:
  LoopPlan plan_;
  Expr ring_;
  Var<int> stage_;
  Var<int> parity_;
};

class Producer {
 public:
  /// Runs `copy` for each step from 0, once that step's stage is free.
  void load(const Expr& steps, const std::function<void(const Expr& step, const Stage&)>& copy) const;

 private:
  friend class MainLoop;
  Producer(const LoopPlan& plan, const Memory& ring) : cursor_(plan, ring) {}
  RingCursor cursor_;
};

/// Work for a consumer to do while the tensor cores are busy, such as storing the tile before.
struct Chores {
  int count = 0;
  /// Each runs once, in order: one in each step, and all that remain in the last.
  std::function<void(int)> run{};
  /// Without planes: runs in every step, and must have finished its loads from the stage when it returns.
  std::function<void(const Stage&)> read_stage{};
};

/// Rows of a that lie anywhere in shared memory, at multiples of 16 bytes.
struct Gather {
  /// How many times 32 bytes of each layer's depth are multiplied.
  int slices = 0;
  /// From a row in one plane to the same in the next.
  int plane_bytes = 0;
  /// Waits for a step's rows. For each layer, and each of the warp's blocks, lane l gives the address of byte l & 16 of
  /// row l % 16.
  std::function<Exprs()> find{};
  /// Runs once they have been read.
  std::function<void()> release{};
};

class Consumer {
 public:
  /// The sum over the next `steps` stages, at least 1, in float32 and in runs of 2. A warp holds whole rows, in blocks
  /// of 16: lane l has rows l / 4 and l / 4 + 8 of each block, and columns 2 * (l % 4) and the next of every 8.
  /// In float64 the sums are float64, a warp holds 32 rows of half the columns, and there are no chores.
  matrix::Accumulators multiply(const Expr& steps, const Chores& chores = {}) const;
  /// The same, for a plan that `gathers_a`.
  matrix::Accumulators multiply(const Expr& steps, const Gather& a, const Chores& chores) const;

  /// Runs `work`, which multiplies one tile of `steps` and finishes it, unless that tile is the other consumer's.
  void in_turn(const Expr& steps, const std::function<void()>& work) const;

  /// From 0 to `consumer_warps()`.
  const Expr& warp() const { return warp_; }
  /// The first row of one of this warp's blocks, of which there are two where a consumer has 128 rows, or else one.
  Expr first_row(int block) const;

 private:
  friend class MainLoop;
  Consumer(const LoopPlan& plan, const Memory& ring, const Expr& warp);
  Exprs sum_overlapped(const Expr& steps, const Chores& chores) const;
  Exprs sum_planes(const Expr& steps, const Chores& chores) const;
  Exprs sum_gathered(const Expr& steps, const Gather& a, const Chores& chores) const;
  Exprs sum_gathered_planes(const Expr& steps, const Gather& a, const Chores& chores) const;
  matrix::Accumulators sum_float64(const Expr& steps) const;
  /// Waits for the next stage and starts its products.
  void start_products(const Expr& keep) const;
  /// For each plane and each 16 of k, this thread's four words of a.
  std::vector<std::vector<Exprs>> split_a(const Expr& address) const;
  void release(const Expr& empty_mbarrier) const;
  /// Among those that share a tile.
  Expr warpgroup() const;

  LoopPlan plan_;
  RingCursor cursor_;
  Expr warp_;
  Vars sums_;
  /// The tiles that both consumers have passed.
  Var<int> turn_;
};

class MainLoop {
 public:
  /// Sets the sizes of the workgroup and the cluster, and takes the shared memory.
  explicit MainLoop(const LoopPlan& plan);

  /// The last thing that a kernel does. It calls `await_earlier_kernels`, so the kernel must leave global memory alone
  /// before it. Beside one loading thread, the last `assisting_threads` of the workgroup may `assist`.
  void run(const std::function<void(const Producer&)>& produce, const std::function<void(const Consumer&)>& consume,
           const std::function<void(const Expr& thread)>& assist = {}) const;
  static constexpr int assisting_threads = 96;

 private:
  LoopPlan plan_;
  Memory ring_;
};

/// The indices below `count` that fall to this workgroup's cluster.
[[nodiscard]] Loop resident_tiles(const LoopPlan& plan, const Expr& count);
/// How many workgroups to launch for that.
std::int64_t resident_workgroups(const LoopPlan& plan, const DeviceInfo& device, std::int64_t count);

}  // namespace warploom::kernel::sm90
