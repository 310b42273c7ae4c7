#pragma once

#include <functional>
#include <span>

#include "ops/ode/tableau.hpp"
#include "warploom/kernel/value.hpp"

// One step of any explicit Runge-Kutta method, on a state held in a thread's registers.
namespace warploom::ops::ode {

using kernel::Exprs;

/// f at the fraction `c` of the step.
using StageFunction = std::function<Exprs(double c, const Exprs& y)>;

struct Step {
  /// The new state.
  Exprs y;
  /// Each stage's slope.
  std::vector<Exprs> k;
};

/// The first weight of each sum that a step adds to y: those of the stages after the first, then the solution's.
Weights leading_weights(const Tableau& tableau);
/// One of them times h, which has the sign of the direction, and times any scale that f leaves out of this equation.
using StepFactors = std::function<Expr(int sum, int equation)>;
StepFactors step_factors(const Tableau& tableau, const Expr& h);

/// `slope` is f at the start.
Step take_step(const Tableau& tableau, const StageFunction& f, const Exprs& y, const Exprs& slope,
               const StepFactors& factors);

/// A weighted sum of slopes as factor * terms. Taking the first weight out leaves one multiply-add for each other, with
/// a literal for its weight, and the factor joins h.
struct WeightedSum {
  WeightedSum(const Weights& weights, std::span<const Exprs> k);
  double factor = 0;
  Exprs terms;
};

/// The state at `offset` steps from the end of this one; the offset is from -1 to 0.
Exprs interpolate(const Tableau& tableau, const Step& step, const Expr& h, const Expr& offset);

}  // namespace warploom::ops::ode
