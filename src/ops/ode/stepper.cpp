#include "ops/ode/stepper.hpp"

#include <algorithm>

#include "ops/ode/terms.hpp"

namespace warploom::ops::ode {
namespace {

using namespace kernel;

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
      // A constant factor of the slope joins the weight, which saves its own multiplication.
      const auto [scale, rest] = as_product(k[stage][i]);
      terms[i] = kernel::fma(rest, scale * weights[stage] / factor, terms[i]);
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

Point evaluate_in_turn(const Slope& f, Inlining inlining, int count, const Exprs& like,
                       const std::function<Point(std::span<const Exprs>)>& next, std::vector<Exprs>& slopes) {
  if (inlining == Inlining::each_time) {
    Point point;
    for (int turn = 0; turn < count; ++turn) slopes.push_back(f(point = next(slopes)));
    return point;
  }
  const Expr zero = constant(0, like.front().dtype());
  const auto make_state = [&](std::string_view name) { return make_vars(static_cast<int>(like.size()), zero, name); };
  const Var<> time(zero, "stage_time");
  const Vars state = make_state("stage");
  const Vars addend = make_state("stage_addend");
  bool has_addend = false;
  std::vector<Vars> results;
  for (int turn = 0; turn < count; ++turn) results.push_back(make_state("stage_slope"));
  const Vars& latest = results.back();
  for (const Expr current : loop(0, count, 1, {.unroll = 1})) {
    for (int turn = 0; turn < count; ++turn) {
      when(current == turn, [&] {
        if (turn > 0) assign(results[turn - 1], read(latest));
        std::vector<Exprs> known = slopes;
        for (int earlier = 0; earlier < turn; ++earlier) known.push_back(read(results[earlier]));
        const Point point = next(known);
        time = point.time;
        assign(state, point.state);
        has_addend = !point.addend.empty();
        for (std::size_t i = 0; i < point.addend.size(); ++i)
          addend[i] = point.addend[i].defined() ? point.addend[i] : zero;
      });
    }
    assign(latest, f({time, read(state), has_addend ? read(addend) : Exprs()}));
  }
  for (const Vars& result : results) slopes.push_back(read(result));
  return {time, read(state)};
}

Step take_step(const Tableau& tableau, const Stages& stages, const Exprs& y, const Exprs& slope) {
  Step step;
  if (!slope.empty()) step.k.push_back(slope);
  const auto next = [&](std::span<const Exprs> k) {
    const int stage = static_cast<int>(k.size());
    return Point{stages.time(tableau.c[stage]),
                 stage == 0 ? y : advance(y, stages.factors, stage - 1, {tableau.a[stage], k})};
  };
  const int count = tableau.stages() - static_cast<int>(step.k.size());
  step.y = evaluate_in_turn(stages.f, stages.inlining, count, y, next, step.k).state;
  if (tableau.a.back() != tableau.b) step.y = advance(y, stages.factors, tableau.stages() - 1, {tableau.b, step.k});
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
  for (std::size_t i = 0; i < change.size(); ++i)
    state.push_back(tableau.is_implicit() ? step.y[i] + change[i] : kernel::fma(h, change[i], step.y[i]));
  return state;
}

Polynomial::Polynomial(const Tableau& tableau, const Exprs& y, const Step& step, const Expr& h) : coefficients_{y} {
  for (std::size_t power = 0; power < tableau.dense[0].size(); ++power) {
    Weights weights;
    for (const auto& stage : tableau.dense) weights.push_back(stage[power]);
    const WeightedSum sum(weights, step.k);
    if (sum.terms.empty()) return;
    Exprs& coefficient = coefficients_.emplace_back();
    for (const Expr& term : sum.terms)
      coefficient.push_back(term * (tableau.is_implicit() ? sum.factor : h * sum.factor));
  }
}

Exprs Polynomial::at(const Expr& fraction) const {
  Exprs value = coefficients_.back();
  for (std::size_t power = coefficients_.size() - 1; power-- > 0;) {
    for (std::size_t i = 0; i < value.size(); ++i) value[i] = kernel::fma(value[i], fraction, coefficients_[power][i]);
  }
  return value;
}

Exprs Polynomial::derivative(const Expr& fraction) const {
  Exprs value = coefficients_.back();
  for (int power = static_cast<int>(coefficients_.size()) - 2; power > 0; --power) {
    const Expr factor = fraction * ((power + 1.0) / power);
    for (std::size_t i = 0; i < value.size(); ++i) value[i] = kernel::fma(value[i], factor, coefficients_[power][i]);
  }
  return value;
}

}  // namespace warploom::ops::ode
