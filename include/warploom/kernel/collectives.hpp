#pragma once

#include <functional>

#include "warploom/kernel/value.hpp"

// Reductions and scans across threads.
//
// Every thread of the workgroup must call them together, as for `barrier`, but they are no barrier themselves. They use
// shuffles where the device has subgroups, and otherwise shared memory of their own: at most one element for each
// thread and value (1.5 on cpu), at each place where one is traced. They may be called inside a loop. Values combine in
// a fixed order, and results have the values' `compute_dtype`.
namespace warploom::kernel {

using Combine = std::function<Expr(const Expr&, const Expr&)>;
/// For values that combine together, such as a maximum and its position.
using CombineAll = std::function<Exprs(const Exprs&, const Exprs&)>;

/// Splits the workgroup into teams of `size` threads whose local ids are `stride` apart: seen as a row-major matrix,
/// its rows are `{width}` and its columns `{height, width}`. `size * stride` divides the workgroup's size. Powers of
/// two are fastest.
struct Team {
  int size = 1;
  int stride = 1;

  /// This thread's position in its team.
  Expr member() const;
  /// Its team's position in the workgroup.
  Expr index() const;
};

/// Every thread gets the same bits as the rest of its team. `combine` is associative and commutative, up to rounding.
Exprs team_reduce(Team team, const Exprs& values, const CombineAll& combine);
Expr team_reduce(Team team, const Expr& value, const Combine& combine);
/// Reduces each value by itself, at the cost in barriers of one.
Exprs team_reduce_each(Team team, const Exprs& values, const Combine& combine);
Expr team_sum(Team team, const Expr& value);

Exprs workgroup_reduce(const Exprs& values, const CombineAll& combine);
Expr workgroup_reduce(const Expr& value, const Combine& combine);
Expr workgroup_sum(const Expr& value);

struct Scan {
  /// The values of all earlier threads combined; `identity` in the first.
  Expr before;
  Expr total;
};

/// Over teams of `size` consecutive threads. `combine` is associative, and gets the earlier value first.
Scan team_exclusive_scan(int size, const Expr& value, const Expr& identity, const Combine& combine);
Scan workgroup_exclusive_scan(const Expr& value, const Expr& identity, const Combine& combine);
Scan workgroup_exclusive_sum(const Expr& value);

/// Combines one thread's own values, of which there is at least one, as a balanced tree.
Expr tree_reduce(const Exprs& values, const Combine& combine);
Exprs tree_reduce(const std::vector<Exprs>& values, const CombineAll& combine);

}  // namespace warploom::kernel
