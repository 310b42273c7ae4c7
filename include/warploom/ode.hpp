#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "warploom/array.hpp"
#include "warploom/math.hpp"
#include "warploom/operand.hpp"

// Initial value problems, by explicit Runge-Kutta methods:
//
//     const auto pendulum = [](auto t, auto y, auto p) { return std::array{y[1], -p[0] * wl::sin(y[0])}; };
//     const wl::ode::Solution solution = wl::ode::solve(pendulum, y0, {0, 10}, {.params = stiffness});
namespace warploom {

/// Interpolates linearly in the table (xp, fp), whose xp must increase, and holds its end values outside it.
Array interp(const Array& x, const Array& xp, const Array& fp, const OutOptions& options = {});
/// The same, inside the right-hand side of `ode::solve`. The table's values are read at each solve.
Expr interp(const Expr& x, const Array& xp, const Array& fp);

}  // namespace warploom

namespace warploom::ode {

/// t1 may lie before t0.
struct TimeSpan {
  double t0 = 0;
  double t1 = 0;
};

/// The values in `Solution::status`.
enum class Status : std::uint8_t { done, out_of_steps, step_too_small, not_finite };

struct Solution {
  /// The last state reached. It is finite if y0 is.
  Array y;
  /// [systems, times, n]: the states at `t_eval`, and NaN at the times that a system did not reach.
  Array ys;
  /// For each system: the time reached, its accepted steps (int32) and its Status (int32).
  Array t;
  Array steps;
  Array status;
};

/// Gets the fraction done, between launches and at the end. It may throw to stop the solve.
using Progress = std::function<void(double)>;

struct SolveOptions {
  /// [systems, m] or [m].
  Array params{};
  /// "rk4", "dopri5" or "tsit5".
  std::string method = "dopri5";
  /// The step of rk4. For the others, the first step to try, which is otherwise chosen for each system.
  std::optional<double> dt{};
  /// Each is a number, or an array with one for each equation.
  Operand rtol = 1e-3;
  Operand atol = 1e-6;
  /// Times within the span, in its order, at which to interpolate the solution. They change no step.
  std::vector<double> t_eval{};
  double max_step = std::numeric_limits<double>::infinity();
  /// Times that steps land on, where f may jump.
  std::vector<double> tstops{};
  std::int64_t step_limit = 100000;
  Progress progress{};
};

inline constexpr int max_equations = 64;

using RightHandSide = std::function<std::vector<Expr>(const Expr& t, std::span<const Expr> y, std::span<const Expr> p)>;

/// Integrates many independent systems, each in a thread of its own. y0 is [systems, n] or [n]. `f` is traced once a
/// call, and a kernel is compiled only for an `f` that computes something new.
Solution solve(const RightHandSide& f, const Array& y0, TimeSpan t_span, const SolveOptions& options = {});

/// For an `f` that returns its terms in another container, such as a std::array.
template <class Function>
  requires(!std::is_convertible_v<const Function&, RightHandSide>)
Solution solve(const Function& f, const Array& y0, TimeSpan t_span, const SolveOptions& options = {}) {
  const RightHandSide as_vector = [&](const Expr& t, std::span<const Expr> y, std::span<const Expr> p) {
    const auto terms = f(t, y, p);
    return std::vector<Expr>(terms.begin(), terms.end());
  };
  return solve(as_vector, y0, t_span, options);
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
