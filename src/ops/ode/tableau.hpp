#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace warploom::ops::ode {

enum class Method : std::uint8_t { rk4, dopri5, tsit5, rosenbrock23, rodas5 };

/// One for each stage, as far as any is needed.
using Weights = std::vector<double>;

/// A Runge-Kutta method. Stage i of an explicit one is k[i] = f(t + c[i] h, y + h sum(a[i][j] k[j])).
///
/// A Rosenbrock method's stages have the units of y, so no h multiplies the weights in `a`, `b`, `error` and `dense`.
/// In the form of Hairer and Wanner (Solving ODEs II, IV.7), stage i solves
///
///     (I / (gamma h) - df/dy) k[i] = f(t + c[i] h, y + sum(a[i][j] k[j])) + sum(coupling[i][j] k[j]) / h
///                                    + drift[i] h df/dt
struct Tableau {
  std::string_view name;
  std::vector<double> c;
  std::vector<Weights> a;
  Weights b;
  /// The solution's weights less the embedded one's. Empty for a method of fixed steps. Other explicit ones' last stage
  /// is the slope at the new state, and so the next step's first.
  Weights error;
  /// For each stage, the coefficients of theta, ..., theta^4 in its weight in y(t + theta h).
  std::vector<std::array<double, 4>> dense;
  /// The estimated error goes as h to the reciprocal of this.
  double exponent = 1.0 / 5;
  /// 0 for an explicit method.
  double gamma = 0;
  std::vector<Weights> coupling{};
  Weights drift{};

  int stages() const { return static_cast<int>(c.size()); }
  bool is_implicit() const { return gamma != 0; }
  bool is_adaptive() const { return !error.empty(); }

  /// With `offset` = theta - 1, a stage's weight in y(t + theta h) - y(t + h), which is exactly 0 at the step's end.
  template <class Number>
  Number weight_from_end(int stage, const Number& offset) const {
    const auto [p1, p2, p3, p4] = dense[stage];
    const Number theta = offset + 1;
    return offset * (((p4 * theta + (p3 + p4)) * theta + (p2 + p3 + p4)) * theta + (p1 + p2 + p3 + p4));
  }
  bool is_interpolated(int stage) const { return dense[stage] != std::array<double, 4>{}; }
};

const Tableau& tableau_of(Method method);
Method parse_method(std::string_view op, std::string_view name);

/// Step size control, after Hairer, Norsett and Wanner (Solving ODEs I, II.4), with the constants of SciPy's RK45.
namespace control {
inline constexpr double safety = 0.9;
inline constexpr double least_factor = 0.2;
inline constexpr double greatest_factor = 10;
}  // namespace control

}  // namespace warploom::ops::ode
