#pragma once

#include <vector>

#include "warploom/kernel/function.hpp"

// What the solvers learn from f's code.
namespace warploom::ops::ode {

/// Roughly its machine instructions.
int cost_of(const kernel::Function& f, const DeviceInfo& device);
/// Whether x is among these terms, or anything has been computed from it.
bool is_used(const Expr& x, const kernel::Exprs& terms);

/// The constants by which whole terms of f are multiplied or divided, as in 10 * (y[1] - y[0]). A fixed step multiplies
/// each term by its size anyway, so they join that, which saves an operation and its rounding at every stage.
struct Scales {
  /// Distinct. The first is 1.
  std::vector<double> values{1};
  /// For each equation, the position of its own.
  std::vector<int> positions;

  /// Notes the next equation's scale, and returns its traced term without it.
  Expr take_from(const Expr& term);
};

}  // namespace warploom::ops::ode
