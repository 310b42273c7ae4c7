#include "ops/ode/stages.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/require.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/ode/tolerances.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/fuse.hpp"

namespace warploom {
namespace ops::ode {
namespace {

/// Appends each slope that has a weight, followed by that weight.
std::vector<Operand> with_terms(std::vector<Operand> operands, double h, const Weights& weights,
                                std::span<const Array> k) {
  for (std::size_t stage = 0; stage < weights.size(); ++stage) {
    if (weights[stage] != 0) operands.insert(operands.end(), {k[stage], h * weights[stage]});
  }
  return operands;
}

Expr sum_of_terms(std::span<const Expr> terms) {
  Expr sum = terms[0] * terms[1];
  for (std::size_t i = 2; i < terms.size(); i += 2) sum = sum + terms[i] * terms[i + 1];
  return sum;
}

}  // namespace

Array Slopes::operator()(double t, const Array& y) {
  const Array result = f_(t, y);
  require(result.shape() == y.shape() && result.device() == y.device(),
          "{}: f must return an array like y, {} on {}; got {} on {}", op_, y.shape(), y.device(), result.shape(),
          result.device());
  require(is_complex(y.dtype()) || !is_complex(result.dtype()), "{}: f returned {} for a state of {}; make it complex",
          op_, result.dtype(), y.dtype());
  if (calls_ == 0) first_result_ = result;
  if (calls_ == 1) reuses_memory_ = runtime::may_overlap(result, std::exchange(first_result_, Array()));
  const bool must_copy = calls_ == 0 || reuses_memory_;
  calls_ = std::min(calls_ + 1, 2);
  if (result.dtype() != y.dtype()) return result.astype(y.dtype());
  return must_copy ? copy(result) : result;
}

ArrayStep take_step(const Tableau& tableau, const ArrayStageFunction& f, const Array& y, const Array& slope, double h,
                    const Array& out) {
  ArrayStep step{.y = {}, .k = {slope}};
  for (int stage = 1; stage < tableau.stages(); ++stage) {
    step.y = advance(y, h, tableau.a[stage], step.k);
    step.k.push_back(f(tableau.c[stage], step.y));
  }
  if (tableau.a.back() != tableau.b) step.y = advance(y, h, tableau.b, step.k, out);
  return step;
}

Array advance(const Array& y, double h, const Weights& weights, std::span<const Array> k, const Array& out) {
  static const ElementFunction function("ode_stage", [](std::span<const Expr> x) {
    return kernel::Exprs{x.size() == 1 ? x[0] : x[0] + sum_of_terms(x.subspan(1))};
  });
  return map(function, with_terms({y}, h, weights, k), out);
}

double scaled_norm(double h, const Weights& weights, std::span<const Array> k, const ErrorScale& scale) {
  static const FusedTraces traces("ode_error");
  const auto definition = [](std::span<const Expr> x) -> FusedTraces::Returned {
    const Expr size = maximum(abs(x[2]), abs(x[3]));
    const Expr ratio = abs(sum_of_terms(x.subspan(4))) / (maximum(x[1], least_atol(size.dtype())) + x[0] * size);
    return {.reduction = norm(where(isfinite(size), ratio, std::numeric_limits<double>::quiet_NaN()))};
  };
  const Array total =
      traces.call(definition, with_terms({scale.rtol, scale.atol, scale.before, scale.after}, h, weights, k))[0];
  if (total.device().info().offline) return 0;
  return total.item().real() / std::sqrt(static_cast<double>(std::max<std::int64_t>(scale.after.size(), 1)));
}

}  // namespace ops::ode

namespace ode {

using kernel::Exprs;
using ops::ElementFunction;

Array rk4_step(const ArrayFunction& f, double t, const Array& y, double h, const OutOptions& options) {
  using namespace ops::ode;
  const runtime::OpEntry entry("ode.rk4_step");
  require(is_inexact(y.dtype()), "ode.rk4_step: y must be real or complex, not {}; convert it with astype", y.dtype());
  require(!options.out.defined() || options.out.shape() == y.shape(), "ode.rk4_step: out must have y's shape, {}",
          y.shape());
  Slopes slopes("ode.rk4_step", f);
  const ArrayStageFunction stage = [&](double c, const Array& state) { return slopes(t + c * h, state); };
  return take_step(tableau_of(Method::rk4), stage, y, slopes(t, y), h, options.out).y;
}

Array rk4_stage(const Operand& y, const Operand& k, const Operand& c, const OutOptions& options) {
  const runtime::OpEntry entry("ode.rk4_stage", y, k, c, options.out);
  if (entry) return entry.result();
  static const ElementFunction function("rk4_stage", [](std::span<const Expr> x) { return Exprs{x[0] + x[2] * x[1]}; });
  return map(function, {y, k, c}, options.out);
}

Array rk4_combine(const Operand& y, const Operand& k1, const Operand& k2, const Operand& k3, const Operand& k4,
                  const Operand& h, const OutOptions& options) {
  const runtime::OpEntry entry("ode.rk4_combine", y, k1, k2, k3, k4, h, options.out);
  if (entry) return entry.result();
  static const ElementFunction function("rk4_combine", [](std::span<const Expr> x) {
    return Exprs{x[0] + divide(x[5] * (x[1] + x[4] + 2 * (x[2] + x[3])), 6)};
  });
  return map(function, {y, k1, k2, k3, k4, h}, options.out);
}

Array error_estimate(const Operand& y1, const Operand& y2, const Operand& rtol, const Operand& atol,
                     const OutOptions& options) {
  const runtime::OpEntry entry("ode.error_estimate", y1, y2, rtol, atol, options.out);
  if (entry) return entry.result();
  static const ElementFunction function("error_estimate", [](std::span<const Expr> x) {
    return Exprs{where(x[0] == x[1], 0, divide(abs(x[0] - x[1]), x[3] + x[2] * maximum(abs(x[0]), abs(x[1]))))};
  });
  return map(function, {y1, y2, rtol, atol}, options.out);
}

}  // namespace ode
}  // namespace warploom
