#include "core/require.hpp"
#include "ops/common/calls.hpp"
#include "ops/families.hpp"
#include "warploom/ode.hpp"

namespace warploom::ops {
namespace {

using registry::Call;
using registry::Results;

Results run_interp(const Call& call) {
  return {interp(call.array("x"), call.array("xp"), call.array("fp"), {call.array("out")})};
}

Results run_stage(const Call& call) {
  return {ode::rk4_stage(operand_of(call[0]), operand_of(call[1]), operand_of(call[2]), {call.array("out")})};
}

Results run_combine(const Call& call) {
  return {ode::rk4_combine(operand_of(call[0]), operand_of(call[1]), operand_of(call[2]), operand_of(call[3]),
                           operand_of(call[4]), operand_of(call[5]), {call.array("out")})};
}

Results run_estimate(const Call& call) {
  return {ode::error_estimate(operand_of(call[0]), operand_of(call[1]), operand_of(call[2]), operand_of(call[3]),
                              {call.array("out")})};
}

/// A fixed system, so that the command line can print and time the solvers' kernels.
Results run_lorenz(const Call& call) {
  const auto lorenz = [](const Expr& /*t*/, std::span<const Expr> y, std::span<const Expr> /*p*/) {
    require(y.size() == 3, "ode.solve: by name it solves the Lorenz system, whose y0 has 3 values; got {}", y.size());
    return std::vector{10 * (y[1] - y[0]), y[0] * (28 - y[2]) - y[1], y[0] * y[1] - 8.0 / 3 * y[2]};
  };
  const ode::Solution solution = ode::solve(lorenz, call.array("y0"), {0, call.real("t1")},
                                            {.method = call.string("method"), .dt = call.real("dt"), .rtol = 1e-6});
  return {solution.y, solution.status};
}

}  // namespace

void register_ode(runtime::OpTable& table) {
  table.add({.name = "interp",
             .signature = "x: array, xp: array, fp: array, *, out: array = None",
             .summary = "Linear interpolation in the table (xp, fp), whose xp increase; its end values outside it.",
             .run = run_interp,
             .example = "x=1048576 xp=256 fp=256"});
  table.add({.name = "ode.solve",
             .signature = "y0: array, t1: float = 0.5, method: str = 'dopri5', dt: float = 0.01 -> y, status",
             .summary = "The solver of many small systems, shown on the Lorenz equations.",
             .run = run_lorenz,
             .example = "y0=262144x3 t1=0.2 method=rk4",
             .bound = registry::Bound::compute,
             .is_function = false});
  table.add({.name = "ode.rk4_stage",
             .signature = "y: operand, k: operand, c: operand, *, out: array = None",
             .summary = "y + c * k: the state at which a Runge-Kutta stage takes its slope.",
             .run = run_stage,
             .example = "y=1048576 k=1048576 c=0.5"});
  table.add({.name = "ode.rk4_combine",
             .signature = "y: operand, k1: operand, k2: operand, k3: operand, k4: operand, h: operand, *, "
                          "out: array = None",
             .summary = "y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4): the end of a classic Runge-Kutta step.",
             .run = run_combine,
             .example = "y=1048576 k1=1048576 k2=1048576 k3=1048576 k4=1048576 h=0.5"});
  table.add({.name = "ode.error_estimate",
             .signature = "y1: operand, y2: operand, rtol: operand, atol: operand, *, out: array = None",
             .summary = "|y1 - y2| / (atol + rtol * max(|y1|, |y2|)), and 0 where the two are equal.",
             .run = run_estimate,
             .example = "y1=1048576 y2=1048576 rtol=0.001 atol=0.000001"});
}

}  // namespace warploom::ops
