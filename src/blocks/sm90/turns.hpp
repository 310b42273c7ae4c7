#pragma once

#include "blocks/sm90/instructions.hpp"

namespace warploom::kernel::sm90 {

/// Warpgroups 0 and 1 take turns at the matrix units, so that each does its other work while the other multiplies. Left
/// alone they fall into step, and wait at the same times. Both must take equally many turns.
class Turns {
 public:
  /// Warpgroup 0 gets the first.
  explicit Turns(const Expr& warp) : warpgroup_(warp >> 2) {
    when(warpgroup_ == 1, [&] { pass(); });
  }

  void take() const { named_barrier(1 + warpgroup_, 256); }
  void pass() const { arrive_at_named_barrier(2 - warpgroup_, 256); }
  /// After the last.
  void finish() const {
    when(warpgroup_ == 0, [&] { take(); });
  }

 private:
  Expr warpgroup_;
};

}  // namespace warploom::kernel::sm90
