#pragma once

#include <functional>

#include "ops/optim/method.hpp"
#include "ops/optim/walk.hpp"

// The update rules, on one element. Whether a plane is kept selects the variant: momentum, amsgrad, centered.
namespace warploom::ops::optim {

/// Changes `e[param]` and the moments, given `e[grad]`. All are in the state's dtype.
using Rule = std::function<void(Element& e)>;

/// Traces what a whole array shares, such as bias corrections, and returns the rest. `step` is 1 at first.
/// Not for LAMB, which takes two passes. Muon's gradient is its finished direction.
Rule update_rule(Method method, const Coefficients<Expr>& c, const Expr& step);

/// What follows the moments names each of its roundings, so that all kernels get the same bits from the same moments.
struct Lamb {
  Lamb(const Coefficients<Expr>& numbers, const Expr& step);
  Lamb(const Coefficients<Expr>& numbers, const Expr& first, const Expr& second)
      : c(numbers), unbias1(first), unbias2(second) {}

  /// Updates the moments with the gradient times `factor`, leaves the precise weight, and returns the direction.
  Expr advance(Element& e, const Form& form, const Expr& factor) const;
  /// The update before it is scaled by the learning rate and the ratio of norms.
  Expr direction(const Element& e) const;
  static Expr ratio(const Expr& weight_norm, const Expr& direction_norm);
  static Expr moved(const Expr& weight, const Expr& direction, const Expr& rate);

  Coefficients<Expr> c;
  Expr unbias1;
  Expr unbias2;
};

/// The parameter at full precision. A master weight counts only while it still rounds to the 16-bit parameter, so that
/// whatever else writes the parameter, such as loading a model, takes effect.
Expr precise_weight(const Element& e, DType stored);

/// What stochastic rounding draws on in one array and step.
Expr rounding_key(const Expr& seed, const Expr& array, const Expr& step);
/// Given the new precise weight in `e[param]`, sets what is stored there and as the master weight.
void settle_weight(Element& e, const Form& form, const Expr& key);

}  // namespace warploom::ops::optim
