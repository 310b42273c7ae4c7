#pragma once

#include <functional>

#include "warploom/kernel/matrix/strided.hpp"

// The main loop for Ampere and later (`warp_mma`): cp.async fills a ring of stages in shared memory, and each warp
// multiplies its block of the tile with mma.sync.
//
//     const sm80::MainLoop main_loop(plan);                     // sets the workgroup's size
//     const Tile tile = grid.tile(group_id());
//     out.store(tile, main_loop.multiply(tile, sm80::strided_loader(a, tile.batch), sm80::strided_loader(b,
//     tile.batch)));
namespace warploom::kernel::sm80 {

/// Where 16 bytes of an operand come from.
struct Chunk {
  /// An int64 multiple of 16 that lies inside the operand, even where `bytes` is 0.
  Expr address;
  /// How many to read, as an int32; the rest are zeros.
  Expr bytes;
};

/// Given a line, it returns the function from k to the chunk of neighbours that starts there. What depends only on the
/// line is thus computed outside the loop. Past the end of k the operand must read as zeros.
using Loader = std::function<std::function<Chunk(const Expr& k)>(const Expr& line)>;

/// For a dense matrix whose address and other strides are multiples of 16 bytes. Its lengths may be any.
Loader strided_loader(const matrix::Matrix& operand, const matrix::Batch& batch);

struct LoopPlan {
  /// Of the operands: float16, bfloat16, float32 (which is rounded to tf32) or float64.
  DType dtype = float16;
  /// Powers of two, each of at least 128 bytes, with at least one chunk of each operand for every thread.
  matrix::TileShape tile{};
  /// Each warp's block has a multiple of 16 rows and of 16 columns.
  int warps_down = 2;
  int warps_across = 2;
  /// At least 2.
  int stages = 3;
  matrix::Along a = matrix::Along::k;
  matrix::Along b = matrix::Along::k;
  auto operator<=>(const LoopPlan&) const = default;

  int threads() const { return 32 * warps_down * warps_across; }
  int shared_bytes() const;
};

class MainLoop {
 public:
  /// Sets the workgroup's size and takes the shared memory.
  explicit MainLoop(const LoopPlan& plan);

  /// The whole workgroup calls this together, for one tile or for many in turn. The sums are float32, or float64 for
  /// float64, in runs of 2; the four lanes of a quad hold the same rows.
  matrix::Accumulators multiply(const matrix::Tile& tile, const Loader& a, const Loader& b) const;

 private:
  LoopPlan plan_;
  Memory ring_;
};

}  // namespace warploom::kernel::sm80
