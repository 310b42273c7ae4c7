#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "warploom/kernel/memory.hpp"

// LU factors of shift * I - J, in one thread. Pivots stay on the diagonal, as is usual in chemical kinetics: a poor one
// spoils the step's error estimate, and the shorter step that follows has a larger shift.
namespace warploom::ops::ode {

using kernel::Exprs;

/// Gives x for which (shift * I - J) x is its argument.
using LinearSolver = std::function<Exprs(Exprs)>;
/// Hands J's entries that may not be zero to its argument.
using Entries = std::function<void(const std::function<void(int row, int column, const Expr& entry)>&)>;

/// An order of pivots that fills in few zeros, by Markowitz's rule.
struct Elimination {
  /// Each row has a bit for each entry that may not be zero.
  explicit Elimination(std::vector<std::uint64_t> rows);
  std::vector<int> pivots;
  int multiply_adds = 0;
};

/// Straight code on registers, in which a zero costs nothing.
LinearSolver factor_sparse(int size, const Expr& shift, const Entries& entries);
/// Loops over a matrix in memory, whose element i is at first + i * stride. Its code grows only as the entries do.
LinearSolver factor_dense(int size, const Expr& shift, const Entries& entries, const kernel::Buffer& memory,
                          const Expr& first, int stride);
/// The elements of that matrix, and the iterations of its loops for one factorisation and some solves.
int dense_length(int size);
int dense_iterations(int size, int solves);

/// 1 / x to about six digits, and to the dtype's last place or two. Neither is meant for subnormal numbers.
Expr rough_reciprocal(const Expr& x);
Expr quick_reciprocal(const Expr& x);

}  // namespace warploom::ops::ode
