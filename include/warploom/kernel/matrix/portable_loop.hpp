#pragma once

#include <functional>
#include <memory>

#include "warploom/kernel/matrix/loader.hpp"

// The tile layer's main loop on plain multiply-adds, which every device has. Each thread keeps a block of the tile in
// registers, and the operands pass through two stages in shared memory.
//
//     const PortableLoop main_loop(plan);                       // sets the workgroup's size
//     const Tile tile = grid.tile(group_id());
//     out.store(tile, main_loop.multiply(tile, strided_loader(a, tile.batch), strided_loader(b, tile.batch)));
namespace warploom::kernel::matrix {

struct PortablePlan {
  /// What is multiplied and summed: a compute dtype, to which the loaders' values are cast.
  DType dtype = float32;
  /// All of these are powers of two.
  TileShape tile{};
  int thread_rows = 4;
  int thread_columns = 4;
  /// The terms are added up in groups of 32, and then the groups: more accurate, for twice the registers.
  bool groups_terms = false;
  /// A step's first values are read from shared memory during the last products of the step before.
  bool reads_ahead = false;
  auto operator<=>(const PortablePlan&) const = default;

  int threads() const { return tile.rows / thread_rows * (tile.columns / thread_columns); }
  int shared_bytes() const;
  /// That of the Accumulators.
  int run(const DeviceInfo& device) const;
};

/// A plan for a result of this size, of which there are `batches`. The names of its choices start with `op`.
/// On a GPU, a thread's sums take at most `sum_bytes` of its registers. A long `k`, if it is given, may deepen the
/// tile.
PortablePlan plan_portable_loop(std::string_view op, const DeviceInfo& device, DType dtype, std::int64_t rows,
                                std::int64_t columns, std::int64_t batches = 1, int sum_bytes = 256,
                                std::int64_t k = 0);

class PortableLoop {
 public:
  /// Adds one term to a sum. Zeros from both loaders must leave the sum as it is.
  using Accumulate = std::function<Expr(const Expr& a, const Expr& b, const Expr& sum)>;

  /// Sets the workgroup's size and takes the shared memory.
  explicit PortableLoop(const PortablePlan& plan);

  /// The whole workgroup calls this together, for one tile or for many in turn. Its loop runs `tile.steps` times.
  Accumulators multiply(const Tile& tile, const Loader& a, const Loader& b,
                        const Accumulate& accumulate = multiply_add) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace warploom::kernel::matrix
