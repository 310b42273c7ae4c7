#include "ops/ode/stepper.hpp"

#include <algorithm>

namespace warploom::ops::ode {
namespace {

/// The sum meets y only once, since each addition to y rounds at y's size.
Exprs advance(const Exprs& y, const StepFactors& factors, int number, const WeightedSum& sum) {
  Exprs result;
  for (int i = 0; i < std::ssize(y); ++i) result.push_back(kernel::fma(factors(number, i), sum.terms[i], y[i]));
  return result;
}

}  // namespace

WeightedSum::WeightedSum(const Weights& weights, std::span<const Exprs> k) {
  for (std::size_t stage = 0; stage < weights.size(); ++stage) {
    if (weights[stage] == 0) continue;
    if (factor == 0) {
      factor = weights[stage];
      terms = k[stage];
      continue;
    }
    for (std::size_t i = 0; i < terms.size(); ++i) {
      terms[i] = kernel::fma(k[stage][i], weights[stage] / factor, terms[i]);
    }
  }
}

Weights leading_weights(const Tableau& tableau) {
  const auto first = [](const Weights& row) { return *std::find_if(row.begin(), row.end(), std::identity()); };
  Weights leading;
  for (int stage = 1; stage < tableau.stages(); ++stage) leading.push_back(first(tableau.a[stage]));
  leading.push_back(first(tableau.b));
  return leading;
}

StepFactors step_factors(const Tableau& tableau, const Expr& h) {
  return [h, weights = leading_weights(tableau)](int sum, int /*equation*/) { return h * weights[sum]; };
}

Step take_step(const Tableau& tableau, const StageFunction& f, const Exprs& y, const Exprs& slope,
               const StepFactors& factors) {
  Step step{.y = {}, .k = {slope}};
  for (int stage = 1; stage < tableau.stages(); ++stage) {
    step.y = advance(y, factors, stage - 1, {tableau.a[stage], step.k});
    step.k.push_back(f(tableau.c[stage], step.y));
  }
  if (tableau.a.back() != tableau.b) step.y = advance(y, factors, tableau.stages() - 1, {tableau.b, step.k});
  return step;
}

Exprs interpolate(const Tableau& tableau, const Step& step, const Expr& h, const Expr& offset) {
  Exprs change(step.y.size());
  for (int stage = 0; stage < tableau.stages(); ++stage) {
    if (!tableau.is_interpolated(stage)) continue;
    const Expr weight = tableau.weight_from_end(stage, offset);
    for (std::size_t i = 0; i < change.size(); ++i) {
      change[i] = change[i].defined() ? kernel::fma(weight, step.k[stage][i], change[i]) : weight * step.k[stage][i];
    }
  }
  Exprs state;
  for (std::size_t i = 0; i < change.size(); ++i) state.push_back(kernel::fma(h, change[i], step.y[i]));
  return state;
}

}  // namespace warploom::ops::ode
