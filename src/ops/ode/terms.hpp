#pragma once

#include <vector>

#include "warploom/kernel/value.hpp"

// What the solvers learn from f's code, while it is being traced.
namespace warploom::ops::ode {

struct Product {
  double scale = 1;
  Expr rest;
};
/// Splits off a moderate constant by which the whole term was multiplied or divided, if there is one.
Product as_product(const Expr& term);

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
