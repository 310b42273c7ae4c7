#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include "warploom/array.hpp"
#include "warploom/math.hpp"
#include "warploom/operand.hpp"

// Initial value problems, by explicit Runge-Kutta methods and, for stiff systems, Rosenbrock methods:
//
//     const auto pendulum = [](auto t, auto y, auto p) { return std::array{y[1], -p[0] * wl::sin(y[0])}; };
//     const wl::ode::Solution solution = wl::ode::solve(pendulum, y0, {0, 10}, {.params = stiffness});
namespace warploom {

/// Interpolates linearly in the table (xp, fp), whose xp must increase, and holds its end values outside it.
Array interp(const Array& x, const Array& xp, const Array& fp, const OutOptions& options = {});
/// The same, inside the right-hand side of `ode::solve`. The table's values are read at each solve. xp and fp may
/// each be [systems, rows], which gives every system a table of its own.
Expr interp(const Expr& x, const Array& xp, const Array& fp);

}  // namespace warploom

namespace warploom::ode {

/// t1 may lie before t0.
struct TimeSpan {
  double t0 = 0;
  double t1 = 0;
};

/// The values in `Solution::status`.
enum class Status : std::uint8_t { done, out_of_steps, step_too_small, not_finite, stopped_by_event, chattering };

struct Solution {
  /// The last state reached. It is finite if y0 is.
  Array y;
  /// [systems, times, n]: the states at `t_eval`, and NaN at the times that a system did not reach.
  Array ys;
  /// For each system: the time reached, its accepted steps (int32) and its Status (int32).
  Array t;
  Array steps;
  Array status;

  /// With events: [systems, events, max_events] and [systems, events, max_events, n], the times of each event and the
  /// states before its action, NaN where unused; and [systems, events], how often each fired (int32).
  Array t_events{};
  Array y_events{};
  Array event_counts{};

  /// With sensitivities: the derivatives of y, [systems, n, m] and [systems, n, n], and those of ys,
  /// [systems, times, n, m] and [systems, times, n, n].
  Array dy_dparams{};
  Array dy_dy0{};
  Array dys_dparams{};
  Array dys_dy0{};

  /// For each system, whether it is done or was stopped by an event.
  Array success() const;

  /// For `auto [y, ys, t, steps, status] = solve(...)`.
  template <std::size_t I>
  Array& get() {
    return std::get<I>(std::tie(y, ys, t, steps, status));
  }
  template <std::size_t I>
  const Array& get() const {
    return std::get<I>(std::tie(y, ys, t, steps, status));
  }
};

using RightHandSide = std::function<std::vector<Expr>(const Expr& t, std::span<const Expr> y, std::span<const Expr> p)>;

/// Something that happens where `g` crosses zero. Both functions are traced, as the right-hand side is.
struct Event {
  std::function<Expr(const Expr& t, std::span<const Expr> y, std::span<const Expr> p)> g;
  /// Whether the system stops there, after any action.
  bool terminal = false;
  /// Positive for rising crossings only, negative for falling ones, and 0 for both.
  int direction = 0;
  /// Gives the state to go on from.
  RightHandSide action{};
};

/// Gets the fraction done, between launches and at the end. It may throw to stop the solve.
using Progress = std::function<void(double)>;

struct SolveOptions {
  /// [systems, m] or [m].
  Array params{};
  /// "rk4", "dopri5" or "tsit5"; for stiff systems "rodas5" or "rosenbrock23".
  std::string method = "dopri5";
  /// The step of rk4. For the others, the first step to try, which is otherwise chosen for each system.
  std::optional<double> dt{};
  /// Each is a number, or an array with one for each equation.
  Operand rtol = 1e-3;
  Operand atol = 1e-6;
  /// Times within the span, in its order, at which to interpolate the solution. They change no explicit step.
  std::vector<double> t_eval{};
  double max_step = std::numeric_limits<double>::infinity();
  /// Times that steps land on, where f may jump.
  std::vector<double> tstops{};
  std::int64_t step_limit = 100000;
  Progress progress{};
  std::vector<Event> events{};
  /// How many times of each event are stored. Later ones still act, and are counted.
  std::int64_t max_events = 16;
  /// Whether to find the derivatives of y and ys by params and y0.
  bool sensitivities = false;
};

inline constexpr int max_equations = 64;

/// Integrates many independent systems, each in a thread of its own. y0 is [systems, n] or [n]. `f` is traced once a
/// call, and a kernel is compiled only for an `f` that computes something new.
Solution solve(const RightHandSide& f, const Array& y0, TimeSpan t_span, const SolveOptions& options = {});
/// With a span for each system: `t_spans` is [systems, 2]. `t_eval` may rise or fall, and is NaN outside a system's
/// span.
Solution solve(const RightHandSide& f, const Array& y0, const Array& t_spans, const SolveOptions& options = {});

/// For an `f` or an action that returns its terms in another container, such as a std::array.
template <class Function>
RightHandSide as_right_hand_side(Function f) {
  return [f](const Expr& t, std::span<const Expr> y, std::span<const Expr> p) {
    const auto terms = f(t, y, p);
    return std::vector<Expr>(terms.begin(), terms.end());
  };
}

template <class Function>
  requires(!std::is_convertible_v<const Function&, RightHandSide>)
Solution solve(const Function& f, const Array& y0, TimeSpan t_span, const SolveOptions& options = {}) {
  return solve(as_right_hand_side(std::cref(f)), y0, t_span, options);
}
template <class Function>
  requires(!std::is_convertible_v<const Function&, RightHandSide>)
Solution solve(const Function& f, const Array& y0, const Array& t_spans, const SolveOptions& options = {}) {
  return solve(as_right_hand_side(std::cref(f)), y0, t_spans, options);
}

/// As in SolveOptions, but an array of tolerances broadcasts to y0's shape.
struct SystemOptions {
  std::string method = "dopri5";
  std::optional<double> dt{};
  Operand rtol = 1e-3;
  Operand atol = 1e-6;
  std::vector<double> t_eval{};
  double max_step = std::numeric_limits<double>::infinity();
  std::vector<double> tstops{};
  std::int64_t step_limit = 100000;
  Progress progress{};
};

/// Returns dy/dt with y's shape, and does not write to y.
using ArrayFunction = std::function<Array(double t, const Array& y)>;

/// Integrates one system of any shape, real or complex. `ys` is [times, ...]; `t`, `steps` and `status` have no axes.
Solution solve_system(const ArrayFunction& f, const Array& y0, TimeSpan t_span, const SystemOptions& options = {});

/// The state after one classic Runge-Kutta step of size h.
Array rk4_step(const ArrayFunction& f, double t, const Array& y, double h, const OutOptions& options = {});
/// y + c * k.
Array rk4_stage(const Operand& y, const Operand& k, const Operand& c, const OutOptions& options = {});
/// y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4).
Array rk4_combine(const Operand& y, const Operand& k1, const Operand& k2, const Operand& k3, const Operand& k4,
                  const Operand& h, const OutOptions& options = {});
/// |y1 - y2| / (atol + rtol * max(|y1|, |y2|)), and 0 where the two are equal.
Array error_estimate(const Operand& y1, const Operand& y2, const Operand& rtol, const Operand& atol,
                     const OutOptions& options = {});

}  // namespace warploom::ode

template <>
struct std::tuple_size<warploom::ode::Solution> : std::integral_constant<std::size_t, 5> {};
template <std::size_t I>
struct std::tuple_element<I, warploom::ode::Solution> {
  using type = warploom::Array;
};
