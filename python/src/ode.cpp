#include "warploom/ode.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "core/require.hpp"
#include "exchange.hpp"
#include "expr.hpp"

namespace warploom::python {
namespace {

using namespace nb::literals;

bool is_host_data(nb::handle object) {
  return if_array(object) == nullptr &&
         (!nb::hasattr(object, "__dlpack__") || nb::hasattr(object, "__array_interface__"));
}

/// Host data goes to this device and dtype, without passing through float32. Arrays stay as they are.
Array to_array(nb::handle object, std::optional<DType> dtype, OptionalDevice device) {
  if (const Array* array = if_array(object)) return *array;
  return is_host_data(object) ? asarray(object, {.dtype = dtype, .device = device}) : asarray(object);
}

Array to_float64(nb::handle object) { return to_array(object, float64, Device("cpu")); }

std::vector<double> to_times(std::string_view op, std::string_view name, nb::handle object) {
  if (object.is_none()) return {};
  const Array times = to_float64(object);
  require(times.ndim() == 1, "{}: {} must be a list of times; got shape {}", op, name, times.shape());
  return without_gil([&] { return times.to("cpu").to_vector<double>(); });
}

ode::TimeSpan to_span(std::string_view op, nb::handle object) {
  if (PySequence_Check(object.ptr()) != 0 && nb::len(object) == 2) {
    const std::optional<Scalar> t0 = if_scalar(nb::object(object[0]));
    const std::optional<Scalar> t1 = if_scalar(nb::object(object[1]));
    if (t0 && t1) return {t0->real(), t1->real()};
  }
  fail<ArgumentTypeError>("{}: t_span must be two numbers, (t0, t1); times to report at go in t_eval", op);
}

Operand to_tolerance(nb::handle object) {
  if (const std::optional<Scalar> number = if_scalar(object)) return *number;
  return to_float64(object);
}

/// Also the place where Ctrl-C gets through.
ode::Progress to_progress(nb::handle callback) {
  return [callback](double fraction) {
    const AcquiredGil gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (!callback.is_none()) callback(fraction);
  };
}

nb::tuple to_tuple(std::span<const Expr> values) {
  nb::list list;
  for (const Expr& value : values) list.append(wrap(value));
  return nb::tuple(list);
}

/// Adds what to write instead to the errors that come of treating y as a NumPy array.
nb::object call_traced(nb::handle f, const Expr& t, std::span<const Expr> y, std::span<const Expr> p) {
  try {
    return f(wrap(t), to_tuple(y), to_tuple(p));
  } catch (const nb::python_error& error) {
    const std::string message = nb::str(error.value()).c_str();
    require<ArgumentTypeError>(!message.starts_with("numpy.asarray"),
                               "ode.solve: a NumPy array cannot hold traced values. Write f term by term with "
                               "Warploom's functions, and return a list: [y[1], -wl.sin(y[0])]");
    require<ArgumentTypeError>(!error.matches(PyExc_TypeError) || (message.find("'tuple'") == std::string::npos &&
                                                                   message.find("sequence by") == std::string::npos),
                               "ode.solve: {}. y and p are tuples of traced values, so write f term by term: "
                               "[-p[0] * v for v in y]",
                               message);
    require<ArgumentTypeError>(!message.ends_with("takes 2 positional arguments but 3 were given"),
                               "ode.solve: {}. Write f(t, y, p), also without params", message);
    require<IndexOutOfRange>(!error.matches(PyExc_IndexError) || !message.starts_with("tuple"),
                             "ode.solve: f took a {}. y has {} values, from y0, and p has {}, from params", message,
                             y.size(), p.size());
    throw;
  }
}

ode::RightHandSide to_right_hand_side(nb::handle f) {
  return [f](const Expr& t, std::span<const Expr> y, std::span<const Expr> p) {
    const AcquiredGil gil;
    const nb::object result = call_traced(f, t, y, p);
    constexpr std::string_view context = "ode.solve: f's result";
    if (if_expr(result) != nullptr || if_scalar(result)) return std::vector{to_expr(context, result)};
    require<ArgumentTypeError>(nb::isinstance<nb::iterable>(result),
                               "ode.solve: f returned {}; return a list with one derivative for each y[i]",
                               nb::inst_name(result).c_str());
    std::vector<Expr> terms;
    for (const nb::handle term : result) terms.push_back(to_expr(context, term));
    return terms;
  };
}

ode::ArrayFunction to_array_function(std::string_view op, nb::handle f) {
  return [op, f](double t, const Array& y) {
    const AcquiredGil gil;
    const nb::object result = f(t, wrap(y));
    require<ArgumentTypeError>(is_array_like(result), "{}: f must return an array, not {}", op,
                               nb::inst_name(result).c_str());
    return to_array(result, std::nullopt, y.device());
  };
}

ode::Solution solve(nb::handle f, nb::handle y0, nb::handle t_span, nb::handle params, const std::string& method,
                    std::optional<double> dt, nb::handle rtol, nb::handle atol, nb::handle t_eval, double max_step,
                    nb::handle tstops, std::int64_t step_limit, nb::handle progress) {
  constexpr std::string_view op = "ode.solve";
  Array parameters = params.is_none() || is_host_data(params) ? Array() : to_array(params, {}, {});
  const Array state = to_array(y0, {}, parameters.defined() ? OptionalDevice(parameters.device()) : std::nullopt);
  if (!params.is_none() && !parameters.defined()) {
    parameters = to_array(params, state.dtype() == float64 ? float64 : float32, state.device());
  }
  const ode::TimeSpan span = to_span(op, t_span);
  const ode::SolveOptions options{parameters,
                                  method,
                                  dt,
                                  to_tolerance(rtol),
                                  to_tolerance(atol),
                                  to_times(op, "t_eval", t_eval),
                                  max_step,
                                  to_times(op, "tstops", tstops),
                                  step_limit,
                                  to_progress(progress)};
  return without_gil([&] { return ode::solve(to_right_hand_side(f), state, span, options); });
}

ode::Solution solve_system(nb::handle f, nb::handle y0, nb::handle t_span, const std::string& method,
                           std::optional<double> dt, nb::handle rtol, nb::handle atol, nb::handle t_eval,
                           double max_step, nb::handle tstops, std::int64_t step_limit, nb::handle progress) {
  constexpr std::string_view op = "ode.solve_system";
  const Array state = to_array(y0, {}, {});
  const ode::TimeSpan span = to_span(op, t_span);
  const ode::SystemOptions options{method,
                                   dt,
                                   to_tolerance(rtol),
                                   to_tolerance(atol),
                                   to_times(op, "t_eval", t_eval),
                                   max_step,
                                   to_times(op, "tstops", tstops),
                                   step_limit,
                                   to_progress(progress)};
  return without_gil([&] { return ode::solve_system(to_array_function(op, f), state, span, options); });
}

Array rk4_step(nb::handle f, double t, nb::handle y, double h, nb::handle out) {
  const Array state = to_array(y, {}, {});
  const OutOptions options{out.is_none() ? Array() : asarray(out, {.copy = false})};
  return without_gil([&] { return ode::rk4_step(to_array_function("ode.rk4_step", f), t, state, h, options); });
}

void bind_solution(nb::module_& module) {
  using ode::Solution;
  const auto field = [](Array Solution::* member) { return [member](const Solution& self) { return self.*member; }; };
  nb::class_<Solution>(module, "Solution", "What `solve` and `solve_system` return.")
      .def_prop_ro("y", field(&Solution::y), "The last state that each system reached.")
      .def_prop_ro("ys", field(&Solution::ys), "[systems, times, n]: the states at t_eval; NaN after a failure.")
      .def_prop_ro("t", field(&Solution::t), "The time that each system reached.")
      .def_prop_ro("steps", field(&Solution::steps), "Each system's accepted steps.")
      .def_prop_ro("status", field(&Solution::status), "0 done, 1 out of steps, 2 step too small, 3 not finite.")
      .def("__getstate__",
           [](const ode::Solution& self) { return nb::make_tuple(self.y, self.ys, self.t, self.steps, self.status); })
      .def("__setstate__",
           [](ode::Solution& self, const nb::tuple& state) {
             const auto field = [&](int i) { return nb::cast<Array>(state[i]); };
             new (&self) ode::Solution{field(0), field(1), field(2), field(3), field(4)};
           })
      .def("__repr__", [](const Solution& self) {
        return fmt::format("<Solution: y {} and ys {} of {} on {}>", self.y.shape(), self.ys.shape(), self.y.dtype(),
                           self.y.device());
      });
}

}  // namespace

nb::object trace_interp(nb::handle x, nb::handle xp, nb::handle fp) {
  return wrap(interp(to_expr("interp", x), to_float64(xp), to_float64(fp)));
}

void bind_ode(nb::module_& module) {
  nb::module_ ode = module.def_submodule("ode", "Initial value problems, by explicit Runge-Kutta methods.");
  bind_solution(ode);

  const ode::SolveOptions defaults;
  const double rtol = defaults.rtol.number().real();
  const double atol = defaults.atol.number().real();
  ode.def("solve", solve, "f"_a, "y0"_a, "t_span"_a, "params"_a = nb::none(), "method"_a = defaults.method,
          "dt"_a = nb::none(), "rtol"_a = rtol, "atol"_a = atol, "t_eval"_a = nb::none(),
          "max_step"_a = defaults.max_step, "tstops"_a = nb::none(), "step_limit"_a = defaults.step_limit,
          "progress"_a = nb::none(),
          "Integrates many independent systems: y0 is [systems, n] or [n], and params [systems, m] or [m].\n\n"
          "f(t, y, p) is traced, and returns n terms built from t, y[i], p[j], elementwise ops and `interp`. The "
          "method is \"dopri5\", \"tsit5\", or \"rk4\" with a fixed dt. rtol and atol may have a value for each "
          "equation. The solution is interpolated at t_eval, and steps land on tstops. progress(fraction) is called "
          "between launches. A system that fails raises nothing: look at the result's status.");
  ode.def("solve_system", solve_system, "f"_a, "y0"_a, "t_span"_a, "method"_a = defaults.method, "dt"_a = nb::none(),
          "rtol"_a = rtol, "atol"_a = atol, "t_eval"_a = nb::none(), "max_step"_a = defaults.max_step,
          "tstops"_a = nb::none(), "step_limit"_a = defaults.step_limit, "progress"_a = nb::none(),
          "Integrates one large system. f(t, y) gets a number and a whole array, and returns an array of y's shape. "
          "The options are those of `solve`.");
  ode.def("rk4_step", rk4_step, "f"_a, "t"_a, "y"_a, "h"_a, nb::kw_only(), "out"_a = nb::none(),
          "The state after one classic Runge-Kutta step of size h, where f(t, y) takes whole arrays.");
}

}  // namespace warploom::python
