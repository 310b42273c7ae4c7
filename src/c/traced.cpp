// What takes a formula: fused ops and the ODE solver.
#include <algorithm>

#include "c/arguments.hpp"
#include "c/formula.hpp"
#include "core/text.hpp"
#include "ops/common/calls.hpp"
#include "warploom/fuse.hpp"
#include "warploom/ode.hpp"

using namespace warploom;
using namespace warploom::c;

namespace {

registry::Definition fused_op(const std::string& name, const std::string& text) {
  require(is_identifier(name), "fuse: an op's name is made of letters, digits and _; got '{}'", printable(name));
  const Formula formula("fuse", text);
  const std::vector<std::string>& names = formula.names();
  require(std::ranges::count(names, "out") == 0, "fuse: the name 'out' is kept for the result");
  const bool takes_out = formula.result_count() == 1;

  std::string signature, example;
  for (const std::string& operand : names) {
    signature += operand + ": operand, ";
    example += operand + "=1048576 ";
  }
  signature += takes_out ? "*, out: array = None" : "* -> result0";
  for (std::size_t i = 1; i < formula.result_count(); ++i) signature += fmt::format(", result{}", i);

  const auto run = [formula, takes_out, traces = FusedTraces(name)](const registry::Call& call) {
    std::vector<Operand> operands;
    for (int i = 0; i < std::ssize(formula.names()); ++i) operands.push_back(ops::operand_of(call[i]));
    std::vector<Array> out;
    if (takes_out && call.has("out")) out.push_back(call.array("out"));
    return traces.call([&](std::span<const Expr> x) { return FusedTraces::Returned{formula.trace(x)}; }, operands, out);
  };
  return {name, signature, text, run, example};
}

ode::RightHandSide right_hand_side(const std::string& text) {
  const Formula formula("ode.solve", text, {"t"});
  const std::size_t states = formula.leading_count(), parameters = formula.names().size() - 1 - states;
  require(formula.result_count() == states,
          "ode.solve: the formula names {} values of the state, but gives {} slopes; parameters follow a semicolon",
          states, formula.result_count());
  return [=](const Expr& t, std::span<const Expr> y, std::span<const Expr> p) {
    require(y.size() == states && p.size() == parameters,
            "ode.solve: the formula names {} values of the state and {} parameters, but y0 has {} and params {}",
            states, parameters, y.size(), p.size());
    std::vector<Expr> values(y.begin(), y.end());
    values.insert(values.end(), p.begin(), p.end());
    values.push_back(t);
    return formula.trace(values);
  };
}

std::vector<double> times_of(const registry::Call& call, std::string_view name) {
  if (!call.has(name)) return {};
  const Array times = call.array(name);
  require(times.ndim() == 1 && !is_complex(times.dtype()), "ode.solve: {} must be a list of times; got {} {}", name,
          times.dtype(), times.shape());
  return times.to("cpu").to_vector<double>();
}

ode::SolveOptions solve_options(const warploom_argument* arguments, size_t count) {
  static const registry::Op& solve = options_of(
      "ode.solve",
      "params: array = None, method: str = None, dt: float = None, rtol: operand = None, atol: operand = None, "
      "t_eval: array = None, max_step: float = None, tstops: array = None, step_limit: int = None, "
      "sensitivities: bool = False");
  const registry::Call call = call_of(solve, arguments, count);
  ode::SolveOptions options{.params = call.array("params"),
                            .t_eval = times_of(call, "t_eval"),
                            .tstops = times_of(call, "tstops"),
                            .sensitivities = call.boolean("sensitivities")};
  if (call.has("method")) options.method = call.string("method");
  if (call.has("dt")) options.dt = call.real("dt");
  if (call.has("rtol")) options.rtol = ops::operand_of(call.value("rtol"));
  if (call.has("atol")) options.atol = ops::operand_of(call.value("atol"));
  if (call.has("max_step")) options.max_step = call.real("max_step");
  if (call.has("step_limit")) options.step_limit = call.integer("step_limit");
  return options;
}

}  // namespace

warploom_status warploom_fuse(const char* op, const char* formula) {
  return guarded(__func__,
                 [&] { registry::add(fused_op(text_of(op, "the op's name"), text_of(formula, "the formula"))); });
}

warploom_status warploom_ode_solve(const char* formula, const warploom_array* y0, double t0, double t1,
                                   const warploom_argument* options, size_t count, warploom_list** solution) {
  const auto body = [&] {
    const ode::RightHandSide f = right_hand_side(text_of(formula, "the formula"));
    const ode::Solution found = ode::solve(f, array_of(y0, "y0"), ode::TimeSpan{t0, t1}, solve_options(options, count));
    warploom_list list{{{"y", {found.y}},
                        {"ys", {found.ys}},
                        {"t", {found.t}},
                        {"steps", {found.steps}},
                        {"status", {found.status}},
                        {"dy_dparams", {found.dy_dparams}},
                        {"dy_dy0", {found.dy_dy0}},
                        {"dys_dparams", {found.dys_dparams}},
                        {"dys_dy0", {found.dys_dy0}}}};
    std::erase_if(list.entries, [](const auto& entry) { return !entry.second.array.defined(); });
    *solution = new warploom_list(std::move(list));
  };
  return guarded(__func__, body, solution);
}
