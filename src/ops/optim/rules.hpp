#pragma once

#include <functional>

#include "ops/optim/method.hpp"
#include "ops/optim/walk.hpp"

// The update rules, on one element. Whether a plane is kept selects the variant: momentum, amsgrad, centered.
namespace warploom::ops::optim {

/// Changes `e[param]` and the moments, given `e[grad]`. All are in the state's dtype.
using Rule = std::function<void(Element& e)>;

/// Traces what a whole array shares, such as bias corrections, and returns the rest. `step` is 1 at first.
/// Not for LAMB, which takes two passes.
Rule update_rule(Method method, const Coefficients<Expr>& c, const Expr& step);

class Lamb {
 public:
  Lamb(const Coefficients<Expr>& c, const Expr& step);
  void update_moments(Element& e) const;
  /// The update before it is scaled by the learning rate and the ratio of norms.
  Expr direction(const Element& e) const;

 private:
  Coefficients<Expr> c_;
  Expr unbias1_;
  Expr unbias2_;
};

/// The parameter at full precision. A master weight counts only while it still rounds to the 16-bit parameter, so that
/// whatever else writes the parameter, such as loading a model, takes effect.
Expr precise_weight(const Element& e, DType stored);

/// The float32 x, moved to one of its two neighbours in `dtype` with probabilities that keep its mean.
Expr round_stochastically(const Expr& x, const Expr& noise, DType dtype);
/// A uint32 whose bits each depend on every bit of `key` and `counter`.
Expr scramble(const Expr& key, const Expr& counter);

}  // namespace warploom::ops::optim
