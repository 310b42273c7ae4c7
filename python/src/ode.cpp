#include "warploom/ode.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <algorithm>

#include "core/require.hpp"
#include "exchange.hpp"
#include "expr.hpp"

namespace warploom::python {
namespace {

using namespace nb::literals;

bool is_host_data(nb::handle object) {
  return if_array(object) == nullptr && (!nb::hasattr(object, "__dlpack__") || is_ndarray(object));
}

/// Host data goes to this device and dtype, without passing through float32. Arrays stay as they are.
Array to_array(nb::handle object, std::optional<DType> dtype, OptionalDevice device) {
  return as_argument(object, is_host_data(object) ? AsArrayOptions{dtype, device} : AsArrayOptions());
}

Array to_float64(nb::handle object) { return to_array(object, float64, Device("cpu")); }

std::vector<double> to_times(std::string_view op, std::string_view name, nb::handle object) {
  if (object.is_none()) return {};
  const Array times = to_float64(object);
  require(times.ndim() == 1, "{}: {} must be a list of times; got shape {}", op, name, times.shape());
  return without_gil([&] { return times.to("cpu").to_vector<double>(); });
}

std::optional<ode::TimeSpan> if_span(nb::handle object) {
  if (PySequence_Check(object.ptr()) == 0 || nb::len(object) != 2) return std::nullopt;
  const std::optional<Scalar> t0 = if_scalar(nb::object(object[0]));
  const std::optional<Scalar> t1 = if_scalar(nb::object(object[1]));
  return t0 && t1 ? std::optional(ode::TimeSpan{t0->real(), t1->real()}) : std::nullopt;
}

Array to_spans(nb::handle object) {
  const bool is_list = is_sequence(object);
  bool is_pairs = is_list || is_array_like(object);
  if (is_list) {
    for (const nb::handle row : object) is_pairs = is_pairs && !if_scalar(row);
  }
  Array spans = is_pairs ? to_float64(object) : Array();
  require<ArgumentTypeError>(is_pairs && spans.ndim() == 2,
                             "ode.solve: t_span must be two numbers, (t0, t1), or an array of [systems, 2]; times to "
                             "report at go in t_eval");
  return spans;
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

/// Adds what to write instead to the errors that come of treating y as a NumPy array.
nb::object call_traced(nb::handle f, std::string_view name, const Expr& t, std::span<const Expr> y,
                       std::span<const Expr> p) {
  try {
    return f(wrap(t), wrap(y), wrap(p));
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
                               "ode.solve: {}. Write {}(t, y, p), also without params", message, name);
    require<IndexOutOfRange>(!error.matches(PyExc_IndexError) || !message.starts_with("tuple"),
                             "ode.solve: {} took a {}. y has {} values, from y0, and p has {}, from params", name,
                             message, y.size(), p.size());
    throw;
  }
}

ode::RightHandSide to_right_hand_side(nb::handle f, std::string_view name) {
  return [f, name](const Expr& t, std::span<const Expr> y, std::span<const Expr> p) {
    const AcquiredGil gil;
    const nb::object result = call_traced(f, name, t, y, p);
    const std::string context = fmt::format("ode.solve: {}'s result", name);
    if (if_expr(result) != nullptr || if_scalar(result)) return std::vector{to_expr(context, result)};
    require<ArgumentTypeError>(nb::isinstance<nb::iterable>(result),
                               "ode.solve: {} returned {}; return a list with one term for each y[i]", name,
                               nb::inst_name(result).c_str());
    std::vector<Expr> terms;
    for (const nb::handle term : result) terms.push_back(to_expr(context, term));
    return terms;
  };
}

struct Event {
  nb::object g;
  bool terminal = false;
  double direction = 0;
  nb::object action;
};

/// An Event, or as in SciPy a function that may have `terminal` and `direction`. The caller keeps its functions alive.
ode::Event to_event(nb::handle object) {
  const Event* given = nb::isinstance<Event>(object) ? nb::inst_ptr<Event>(object) : nullptr;
  const nb::handle g = given != nullptr ? nb::handle(given->g) : object;
  const nb::handle action = given != nullptr && !given->action.is_none() ? nb::handle(given->action) : nb::handle();
  require<ArgumentTypeError>(
      PyCallable_Check(g.ptr()) != 0 && (!action || PyCallable_Check(action.ptr()) != 0),
      "ode.solve: each event must be an ode.Event, whose g and action are functions of (t, y, p)");
  const auto number = [&](const char* name) {
    return nb::float_(nb::getattr(object, name, nb::int_(0))).operator double();
  };
  const double terminal = number("terminal");
  const double direction = number("direction");
  require(terminal == 0 || terminal == 1, "ode.solve: an event's terminal must be True or False; got {}", terminal);
  const auto value = [terms = to_right_hand_side(g, "g")](const Expr& t, std::span<const Expr> y,
                                                          std::span<const Expr> p) {
    const std::vector<Expr> values = terms(t, y, p);
    require(values.size() == 1, "ode.solve: an event's g must return one value, not {}; make an Event for each",
            values.size());
    return values[0];
  };
  return {value, terminal != 0, static_cast<int>(direction > 0) - static_cast<int>(direction < 0),
          action ? to_right_hand_side(action, "action") : nullptr};
}

ode::ArrayFunction to_array_function(std::string_view op, nb::handle f) {
  return [op, f](double t, const Array& y) {
    const AcquiredGil gil;
    const nb::object result = f(t, wrap(y));
    require<ArgumentTypeError>(is_array_like(result), "{}: f must return an array, not {}", op,
                               nb::inst_name(result).c_str());
    if (!is_host_data(result)) return to_array(result, {}, {});
    return asarray_beside(result, real_dtype(y.dtype()) == float64, y.device());
  };
}

ode::Solution solve(nb::handle f, nb::handle y0, nb::handle t_span, nb::handle params, const std::string& method,
                    std::optional<double> dt, nb::handle rtol, nb::handle atol, nb::handle t_eval, double max_step,
                    nb::handle tstops, std::int64_t step_limit, nb::handle progress, nb::handle events,
                    std::int64_t max_events, bool sensitivities) {
  constexpr std::string_view op = "ode.solve";
  Array parameters = params.is_none() || is_host_data(params) ? Array() : to_array(params, {}, {});
  const Array state = to_array(y0, {}, parameters.defined() ? OptionalDevice(parameters.device()) : std::nullopt);
  if (!params.is_none() && !parameters.defined()) {
    parameters = to_array(params, state.dtype() == float64 ? float64 : float32, state.device());
  }
  const std::optional<ode::TimeSpan> span = if_span(t_span);
  const Array spans = span ? Array() : to_spans(t_span);
  nb::list listed;
  if (nb::isinstance<nb::iterable>(events)) {
    listed = nb::list(events);
  } else if (!events.is_none()) {
    listed.append(events);
  }
  std::vector<ode::Event> watched;
  for (const nb::handle event : listed) watched.push_back(to_event(event));
  const ode::SolveOptions options{parameters,
                                  method,
                                  dt,
                                  to_tolerance(rtol),
                                  to_tolerance(atol),
                                  to_times(op, "t_eval", t_eval),
                                  max_step,
                                  to_times(op, "tstops", tstops),
                                  step_limit,
                                  to_progress(progress),
                                  std::move(watched),
                                  max_events,
                                  sensitivities};
  const ode::RightHandSide slope = to_right_hand_side(f, "f");
  return without_gil(
      [&] { return span ? ode::solve(slope, state, *span, options) : ode::solve(slope, state, spans, options); });
}

ode::Solution solve_system(nb::handle f, nb::handle y0, nb::handle t_span, const std::string& method,
                           std::optional<double> dt, nb::handle rtol, nb::handle atol, nb::handle t_eval,
                           double max_step, nb::handle tstops, std::int64_t step_limit, nb::handle progress) {
  constexpr std::string_view op = "ode.solve_system";
  const Array state = to_array(y0, {}, {});
  const std::optional<ode::TimeSpan> span = if_span(t_span);
  require<ArgumentTypeError>(span.has_value(),
                             "{}: t_span must be two numbers, (t0, t1); times to report at go in t_eval", op);
  const ode::SystemOptions options{method,
                                   dt,
                                   to_tolerance(rtol),
                                   to_tolerance(atol),
                                   to_times(op, "t_eval", t_eval),
                                   max_step,
                                   to_times(op, "tstops", tstops),
                                   step_limit,
                                   to_progress(progress)};
  return without_gil([&] { return ode::solve_system(to_array_function(op, f), state, *span, options); });
}

Array rk4_step(nb::handle f, double t, nb::handle y, double h, nb::handle out) {
  const Array state = to_array(y, {}, {});
  const OutOptions options{out.is_none() ? Array() : asarray(out, {.copy = false})};
  return without_gil([&] { return ode::rk4_step(to_array_function("ode.rk4_step", f), t, state, h, options); });
}

using ode::Solution;

struct Field {
  const char* name;
  Array Solution::* member;
  const char* doc;
};

/// In the order of a pickle, which may end after the first five. Those are always there.
constexpr std::size_t required_fields = 5;
constexpr Field fields[] = {
    {"y", &Solution::y, "The last state that each system reached."},
    {"ys", &Solution::ys, "[systems, times, n]: the states at t_eval; NaN at times not reached."},
    {"t", &Solution::t, "The time that each system reached."},
    {"steps", &Solution::steps, "Each system's accepted steps."},
    {"status", &Solution::status,
     "0 done, 1 out of steps, 2 step too small, 3 not finite, 4 stopped by an event, 5 chattering."},
    {"t_events", &Solution::t_events, "[systems, events, max_events]: when each event fired; NaN where unused."},
    {"y_events", &Solution::y_events, "[systems, events, max_events, n]: the states then, before any action."},
    {"event_counts", &Solution::event_counts, "[systems, events]: how often each fired, also past max_events."},
    {"dy_dparams", &Solution::dy_dparams, "[systems, n, m]: the derivative of y by params."},
    {"dy_dy0", &Solution::dy_dy0, "[systems, n, n]: the derivative of y by y0."},
    {"dys_dparams", &Solution::dys_dparams, "[systems, times, n, m]: the derivative of ys by params."},
    {"dys_dy0", &Solution::dys_dy0, "[systems, times, n, n]: the derivative of ys by y0."},
};

/// Such as "; 3 of 100 failed: 2 out of steps, 1 not finite". Waits for the device.
std::string describe_failures(const Solution& solution) {
  if (solution.status.device().info().offline) return "";
  constexpr std::pair<ode::Status, std::string_view> failures[] = {
      {ode::Status::out_of_steps, R"(out of steps (if stiff, try method="rodas5"))"},
      {ode::Status::step_too_small, "with a step too small"},
      {ode::Status::not_finite, "not finite"},
      {ode::Status::chattering, "chattering"}};
  const std::vector<int> statuses = without_gil([&] { return solution.status.to("cpu").to_vector<int>(); });
  std::string kinds;
  std::int64_t total = 0;
  for (const auto& [status, name] : failures) {
    const std::int64_t count = std::ranges::count(statuses, static_cast<int>(status));
    if (count > 0) kinds += fmt::format("{} {} {}", kinds.empty() ? ":" : ",", count, name);
    total += count;
  }
  return total == 0 ? "" : fmt::format("; {} of {} failed{}", total, statuses.size(), kinds);
}

void bind_solution(nb::module_& module) {
  nb::class_<Solution> solution(module, "Solution",
                                "What `solve` and `solve_system` return. What was not asked for is None.");
  for (const Field& field : std::span(fields).first(required_fields)) {
    solution.def_prop_ro(field.name, [member = field.member](const Solution& self) { return self.*member; }, field.doc);
  }
  for (const Field& field : std::span(fields).subspan(required_fields)) {
    solution.def_prop_ro(
        field.name, [member = field.member](const Solution& self) { return if_defined(self.*member); }, field.doc);
  }
  solution
      .def_prop_ro(
          "success", [](const Solution& self) { return without_gil([&] { return self.success(); }); },
          "For each system, whether it is done or was stopped by an event.")
      .def("__getstate__",
           [](const Solution& self) {
             nb::list state;
             for (const Field& field : fields) state.append(if_defined(self.*field.member));
             return nb::tuple(state);
           })
      .def("__setstate__",
           [](Solution& self, const nb::tuple& state) {
             Solution restored;
             for (std::size_t i = 0; i < std::clamp(state.size(), required_fields, std::size(fields)); ++i) {
               if (!state[i].is_none()) restored.*fields[i].member = nb::cast<Array>(state[i]);
             }
             new (&self) Solution(std::move(restored));
           })
      .def("__repr__", [](const Solution& self) {
        return fmt::format("<Solution: y {} and ys {} of {} on {}{}>", self.y.shape(), self.ys.shape(), self.y.dtype(),
                           self.y.device(), describe_failures(self));
      });
}

void bind_event(nb::module_& module) {
  nb::class_<Event>(module, "Event",
                    "Something that happens in `solve` where g(t, y, p) crosses zero.\n\nA positive direction takes "
                    "rising crossings only, and a negative one falling ones. action(t, y, p) gives the state to go on "
                    "from. A terminal event stops its system, after any action. Both functions are traced, as f is.")
      .def(nb::init<nb::object, bool, double, nb::object>(), "g"_a, "terminal"_a = false, "direction"_a = 0,
           "action"_a = nb::none())
      .def_ro("g", &Event::g)
      .def_ro("terminal", &Event::terminal)
      .def_ro("direction", &Event::direction)
      .def_ro("action", &Event::action)
      .def("__reduce__", [](nb::handle self) {
        const Event& event = nb::cast<const Event&>(self);
        return nb::make_tuple(self.type(), nb::make_tuple(event.g, event.terminal, event.direction, event.action));
      });
}

}  // namespace

nb::object trace_interp(nb::handle x, nb::handle xp, nb::handle fp) {
  return wrap(interp(to_expr("interp", x), to_float64(xp), to_float64(fp)));
}

void bind_ode(nb::module_& module) {
  nb::module_ ode = module.def_submodule("ode", "Initial value problems, by Runge-Kutta and Rosenbrock methods.");
  bind_solution(ode);
  bind_event(ode);

  const ode::SolveOptions defaults;
  const double rtol = defaults.rtol.number().real();
  const double atol = defaults.atol.number().real();
  ode.def("solve", solve, "f"_a, "y0"_a, "t_span"_a, "params"_a = nb::none(), "method"_a = defaults.method,
          "dt"_a = nb::none(), "rtol"_a = rtol, "atol"_a = atol, "t_eval"_a = nb::none(),
          "max_step"_a = defaults.max_step, "tstops"_a = nb::none(), "step_limit"_a = defaults.step_limit,
          "progress"_a = nb::none(), "events"_a = nb::none(), "max_events"_a = defaults.max_events,
          "sensitivities"_a = false,
          "Integrates many independent systems: y0 is [systems, n] or [n], and params [systems, m] or [m].\n\n"
          "f(t, y, p) is traced, and returns n terms built from t, y[i], p[j], elementwise ops and `interp`. The "
          "method is \"dopri5\", \"tsit5\", or \"rk4\" with a fixed dt; for stiff systems, \"rodas5\" or "
          "\"rosenbrock23\". t_span is (t0, t1) or [systems, 2]. rtol and atol may have a value for each "
          "equation. The solution is interpolated at t_eval, and steps land on tstops. events is a list of `Event`, "
          "and the first max_events times of each are stored. sensitivities=True also finds the derivatives by "
          "params and y0. progress(fraction) is called between launches. A system that fails raises nothing: look at "
          "the result's status.");
  ode.def("solve_system", solve_system, "f"_a, "y0"_a, "t_span"_a, "method"_a = defaults.method, "dt"_a = nb::none(),
          "rtol"_a = rtol, "atol"_a = atol, "t_eval"_a = nb::none(), "max_step"_a = defaults.max_step,
          "tstops"_a = nb::none(), "step_limit"_a = defaults.step_limit, "progress"_a = nb::none(),
          "Integrates one large system. f(t, y) gets a number and a whole array, and returns an array of y's shape. "
          "The options are those of `solve`.");
  ode.def("rk4_step", rk4_step, "f"_a, "t"_a, "y"_a, "h"_a, nb::kw_only(), "out"_a = nb::none(),
          "The state after one classic Runge-Kutta step of size h, where f(t, y) takes whole arrays.");
}

}  // namespace warploom::python
