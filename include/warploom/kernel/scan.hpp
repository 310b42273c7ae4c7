#pragma once

#include "warploom/kernel/collectives.hpp"
#include "warploom/kernel/memory.hpp"

// Prefix sums and their like over a tile, of which each thread holds several elements.
namespace warploom::kernel {

/// A tile of `team * items` consecutive elements, held by `team` consecutive threads. A thread holds runs of four
/// neighbours, placed so that a subgroup's accesses coalesce. Both numbers are powers of two, and `items` is at
/// least 4.
class TileScan {
 public:
  TileScan(int team, int items);

  int length() const { return team_ * items_; }
  /// Where in the tile this thread's `item`th element lies.
  Expr position(int item) const;

  /// Where a tile lies in memory.
  struct Place {
    Expr start;
    /// How many elements exist from `start` on, as an int32. The tile ends there if they are fewer than its length.
    Expr count;
    Expr stride = 1;
    /// The stride is 1, and the address at `start` suits `load_vector` of four.
    bool is_aligned = false;
  };
  /// Elements past the end are zero.
  Exprs load(const Memory& memory, const Place& place) const;
  void store(const Memory& memory, const Place& place, const Exprs& values) const;

  struct Result {
    /// Each of this thread's values, combined with all before it in the tile.
    Exprs running;
    Expr total;
  };
  /// Every thread of the workgroup must call it, as for `team_exclusive_scan`.
  Result inclusive_scan(const Exprs& values, const Expr& identity, const Combine& combine) const;

 private:
  int team_, items_;
  /// The members of a team that share a subgroup.
  int lanes_;
};

}  // namespace warploom::kernel
