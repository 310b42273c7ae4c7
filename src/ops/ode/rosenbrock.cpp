#include "ops/ode/rosenbrock.hpp"

#include <algorithm>

#include "warploom/kernel/workgroup.hpp"

namespace warploom::ops::ode {
namespace {

using namespace kernel;

/// Fractions of the step. An error can be zero at one of them by chance, and at the middle by symmetry.
constexpr double checked_fractions[] = {0.3, 0.7};

/// Either may be an undefined zero.
Expr plus(const Expr& a, const Expr& b) { return !a.defined() ? b : b.defined() ? a + b : a; }

/// y + sum(weights * k). Where the weights end in ones, as Rodas5P's last rows do, it shares the rest with earlier
/// rows.
Exprs combine(const Exprs& y, Weights weights, std::span<const Exprs> k) {
  if (weights.empty()) return y;
  if (weights.back() == 1) {
    weights.pop_back();
    Exprs result = combine(y, weights, k);
    for (std::size_t i = 0; i < y.size(); ++i) result[i] = result[i] + k[weights.size()][i];
    return result;
  }
  const WeightedSum sum(weights, k);
  Exprs result;
  for (std::size_t i = 0; i < y.size(); ++i) result.push_back(fma(sum.terms[i], sum.factor, y[i]));
  return result;
}

}  // namespace

RosenbrockStep::RosenbrockStep(const System& system, std::function<Place(const Point&)> place,
                               std::function<Expr(double)> time, const Expr& h)
    : spec_(system.spec),
      model_(system.model()),
      place_(std::move(place)),
      time_(std::move(time)),
      start_(place_({time_(0), read(system.y)})),
      per_h_(quick_reciprocal(h)) {
  const Tableau& tableau = tableau_of(spec_.method);
  const int n = spec_.equations;
  shift_ = per_h_ * (1 / tableau.gamma);
  const Entries jacobian = [&](const auto& sink) { model_.jacobian(start_, sink); };
  solve_ = spec_.has_dense_lu ? factor_dense(n, shift_, jacobian, system.work, system.matrix(), spec_.threads)
                              : factor_sparse(n, shift_, jacobian);
  drift_ =
      spec_.f.reads_time() ? model_.slope_change(start_, {constant(1, spec_.time_dtype), {}}) : Exprs(spec_.states());

  const Exprs& y = start_.state;
  step_.k = solve_stages(tableau.stages(), [&](std::span<const Exprs> k) {
    const std::size_t stage = k.size();
    Point point{time_(tableau.c[stage]), combine(y, tableau.a[stage], k), Exprs(y.size())};
    const WeightedSum coupled(tableau.coupling[stage], k);
    for (std::size_t i = 0; i < y.size(); ++i) {
      if (stage > 0) point.addend[i] = coupled.terms[i] * (per_h_ * coupled.factor);
      if (drift_[i].defined() && tableau.drift[stage] != 0) {
        point.addend[i] = plus(point.addend[i], drift_[i] * (h * tableau.drift[stage]));
      }
    }
    return point;
  });
  step_.y = combine(y, tableau.b, step_.k);
}

std::vector<Exprs> RosenbrockStep::solve_stages(int count,
                                                const std::function<Point(std::span<const Exprs>)>& next) const {
  std::vector<Exprs> solved;
  evaluate_in_turn([&](const Point& at) { return solve_stage(at); }, spec_.inlining, count, start_.state, next, solved);
  return solved;
}

Exprs RosenbrockStep::solve_stage(const Point& at) const {
  const int n = spec_.equations;
  Exprs right = model_.slope(place_(at));
  for (std::size_t i = 0; i < right.size(); ++i) right[i] = plus(right[i], at.addend[i]);
  Exprs k = solve_({right.begin(), right.begin() + n});
  if (!spec_.has_columns) return k;

  // The Jacobian of y and its column is block triangular, with df/dy twice on the diagonal.
  const Exprs coupling = model_.slope_change(start_, {{}, k});
  for (int i = n; i < 2 * n; ++i) right[i] = plus(right[i], coupling[i]);
  const Exprs column = solve_({right.begin() + n, right.end()});
  k.insert(k.end(), column.begin(), column.end());
  return k;
}

std::vector<Exprs> RosenbrockStep::interpolation_errors(const Polynomial& interpolant) const {
  return solve_stages(std::size(checked_fractions), [&](std::span<const Exprs> done) {
    const double fraction = checked_fractions[done.size()];
    Point point{time_(fraction), interpolant.at(fraction), interpolant.derivative(fraction)};
    for (Expr& slope : point.addend) slope = slope * -per_h_;
    return point;
  });
}

Exprs RosenbrockStep::time_noise() const {
  const Expr rounding = cast(abs(start_.t) * epsilon(spec_.time_dtype), spec_.dtype);
  Exprs noise;
  for (int first = 0; first < spec_.states(); first += spec_.equations) {
    Exprs change;
    for (const Expr& each : std::span(drift_).subspan(first, spec_.equations)) {
      change.push_back(each.defined() ? each * rounding : constant(0, spec_.dtype));
    }
    for (const Expr& moved : solve_(change)) noise.push_back(abs(moved));
  }
  return noise;
}

Exprs RosenbrockStep::smoothed_slope(const Exprs& f, const Exprs& interpolated) const {
  Exprs defect;
  for (std::size_t i = 0; i < f.size(); ++i) defect.push_back(f[i] - interpolated[i]);
  Exprs slope = solve_(defect);
  for (std::size_t i = 0; i < f.size(); ++i) slope[i] = fma(slope[i], shift_, interpolated[i]);
  return slope;
}

}  // namespace warploom::ops::ode
