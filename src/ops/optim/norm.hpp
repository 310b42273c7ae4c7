#pragma once

#include <span>

#include "warploom/kernel/control.hpp"

namespace warploom::ops::optim {

/// A 2-norm that neither overflows nor underflows on the way: the squares are summed at three scales.
class Norm {
 public:
  static constexpr int scales = 3;

  explicit Norm(DType dtype);
  void add(const Expr& value) const;

  /// For each norm, its `scales` sums over a team of consecutive threads. Several together cost the barriers of one.
  static kernel::Exprs team_sums(int team, std::initializer_list<const Norm*> norms);
  /// The norms that such sums make.
  static kernel::Exprs roots(std::span<const Expr> sums);
  /// Over the workgroup.
  static kernel::Exprs totals(std::initializer_list<const Norm*> norms);
  Expr total() const { return totals({this}).front(); }

 private:
  kernel::Vars sums_;
};

}  // namespace warploom::ops::optim
