#pragma once

#include <optional>

#include "warploom/kernel/collectives.hpp"
#include "warploom/kernel/tiles/shared_tile.hpp"

// Tiles that are spread over threads' registers. The whole workgroup calls everything here together.
namespace warploom::kernel::tiles {

/// One thread's values of a tile, each with its row and its column. Index it with `at(i, j)`.
struct Fragment : matrix::Accumulators {
  /// The threads that hold the same rows.
  Team row_team;
};

/// Replaces each value by `function(value, row, column)`. Positions count from the tile's corner.
Fragment map(Fragment fragment,
             const std::function<Expr(const Expr& value, const Expr& row, const Expr& column)>& function);
/// For each of the thread's rows, its subgroup's values in that row, combined.
Exprs reduce_rows(const Fragment& fragment, const Combine& combine);
/// Rounds the values into a tile, whose rows in memory are the fragment's: element (row, column) is (line, k) of a tile
/// that lies along k. A `barrier` must come before it is read.
void store(const SharedTile& destination, const Fragment& fragment);

/// How a tile of sums is dealt out to a grid of subgroups. For multiply-adds, those are the unit's patches.
struct Partition {
  Unit unit;
  int rows = 0;
  int columns = 0;
  int subgroups_down = 1;
  int subgroups_across = 1;
  /// Each four subgroups multiply together, on a unit that `has_warpgroups`. A subgroup then takes blocks of 16 whole
  /// rows, of up to 256 columns, and `mma` returns before its product is done; whatever reads the sums waits for it.
  bool by_warpgroups = false;
  auto operator<=>(const Partition&) const = default;

  int subgroups() const { return subgroups_down * subgroups_across; }
  int threads(const DeviceInfo& device) const { return subgroups() * unit.on(device).threads; }
  /// For a tile that these sums multiply.
  TileLayout operand_layout(const DeviceInfo& device, int lines, int depth, Along along = Along::k) const;
  /// What a thread's Fragment will be like: its rows, its columns, and the neighbours in a run of those.
  struct ThreadShare {
    int rows, columns, run;
  };
  ThreadShare share(const DeviceInfo& device) const;
  /// The most results of this dtype that a thread can store at once.
  int store_width(const DeviceInfo& device, DType dtype) const;
  /// The least shared memory through which an opaque unit's sums can pass; 0 for other units.
  int staging_bytes(const DeviceInfo& device) const;
  /// The shared memory that each product takes whose first operand is a Fragment of these sums; 0 if it stays in
  /// registers.
  int operand_bytes(const DeviceInfo& device) const;
};

/// A subgroup's lines of a or of b, over one instruction's depth: in registers, or still in place for an opaque unit
/// and for warpgroups.
struct Operand {
  /// For each block: its registers, as the unit's layout has them, or for an opaque unit its index in `tile`.
  /// Warpgroups read the tile if there are no blocks, and skip a block that has no registers.
  std::vector<Exprs> blocks{};
  SharedTile tile{};
  int k = 0;
};
/// For each plane of an operand, its slices of k.
using Planes = std::vector<std::vector<Operand>>;

/// Adds one term to a sum. If it is empty, the term is the product.
using Accumulate = std::function<Expr(const Expr& a, const Expr& b, const Expr& sum)>;

/// A tile of sums, in the registers where a matrix unit wants them. They start as zeros.
class Sums {
 public:
  /// Shared memory of 4-byte elements, which `values` and `assign` use on an opaque unit.
  struct Staging {
    Memory memory;
    int bytes;
  };
  /// Takes its own staging memory, if it needs some and is given none. `subgroup` says which of the partition's this
  /// thread is in, where the workgroup has others too.
  explicit Sums(const Partition& partition, std::optional<Staging> staging = {}, const Expr& subgroup = {});

  /// Adds the product of two tiles of one depth.
  void mma(const SharedTile& a, const SharedTile& b) const;
  /// The same, where a is the result of an earlier product that gave each subgroup whole rows. It is rounded to the
  /// unit's dtype, and stays in registers where the layouts allow that.
  void mma(const Fragment& a, const SharedTile& b) const;

  // The same in steps, for a kernel that uses an operand twice. `k` is a multiple of the unit's depth.
  Operand load_a(const SharedTile& a, int k) const;
  Operand load_b(const SharedTile& b, int k) const;
  /// Multiply-adds, and no other unit, can `accumulate` in any way.
  void mma(const Operand& a, const Operand& b, const Accumulate& accumulate = {}) const;
  /// Adds the products of planes i and j with i + j < planes. The smallest come first, so that fewer are truncated
  /// against the largest. Warpgroups start them all at once.
  void mma(const Planes& a, const Planes& b, const Accumulate& accumulate = {}) const;

  void clear() const;
  /// For warpgroups, at no cost: each block's next product replaces its sums, unless this int32 is not 0.
  void overwrite_unless(const Expr& keeps) const;

  /// This thread's sums, in no stated order: enough for work that needs no position, on any unit.
  const Vars& slots() const;
  int slot_count() const { return static_cast<int>(slots_.size()); }
  /// The sums with their positions. An opaque unit's go through shared memory.
  Fragment values() const;
  /// The same for other values, one for each slot. They may replace the sums.
  Fragment values(const Exprs& slots) const;
  /// The same without the values, which costs nothing.
  Fragment positions() const;
  /// Takes a fragment with the rows and columns that `values` gives.
  void assign(const Fragment& fragment) const;
  /// Multiplies each of the thread's rows, in the order of `values`, by a factor. All who hold a row give the same one.
  void scale_rows(const Exprs& factors) const;

  /// Of one of this subgroup's blocks.
  Expr first_row(int block = 0) const { return first_row_ + block * row_pitch_; }
  const Expr& first_column() const { return first_column_; }

 private:
  Operand load(const SharedTile& tile, bool is_a, int k) const;
  Expr warpgroup() const;
  void start_product(const Operand& a, const Operand& b) const;
  void multiply_add(const Operand& a, const Operand& b, const Accumulate& accumulate) const;
  /// For each of the slots, as `values` sees them, its place in the fragment.
  Fragment positions(std::vector<int>& places) const;
  /// Passes the blocks through the staging memory, as many at a time as fit.
  void stage(const std::function<void(int block, const Expr& index)>& write,
             const std::function<void(int block, const Expr& index)>& read) const;

  Partition partition_;
  const MatrixUnit& unit_;
  /// The unit's, or for an opaque one the layout in which its sums are read from the staging memory.
  FragmentLayout layout_;
  int row_blocks_, column_blocks_;
  /// From one of a subgroup's blocks to the next.
  int row_pitch_, column_pitch_;
  Expr subgroup_, first_row_, first_column_;
  Staging staging_{};
  Vars slots_;
  /// For each block of rows, once `overwrite_unless` has been called.
  mutable Exprs keeps_;
};

}  // namespace warploom::kernel::tiles
