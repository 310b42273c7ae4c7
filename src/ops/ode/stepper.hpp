#pragma once

#include <functional>
#include <span>

#include "blocks/variables.hpp"
#include "ops/ode/tableau.hpp"
#include "warploom/kernel/control.hpp"

// The stages and interpolants of Runge-Kutta methods, on a state held in a thread's registers.
namespace warploom::ops::ode {

using kernel::Exprs;

/// Where f is evaluated.
struct Point {
  Expr time;
  Exprs state;
  /// What a Rosenbrock stage adds to f. An undefined one is zero.
  Exprs addend{};
};
using Slope = std::function<Exprs(const Point&)>;

/// Whether f's code is repeated for each evaluation, or stands once in a loop over them.
enum class Inlining : std::uint8_t { each_time, once };

/// Adds f at `count` points to `slopes`. Each point follows from the slopes before it. Returns the last.
/// `like` is any state.
Point evaluate_in_turn(const Slope& f, Inlining inlining, int count, const Exprs& like,
                       const std::function<Point(std::span<const Exprs> slopes)>& next, std::vector<Exprs>& slopes);

struct Step {
  /// The new state.
  Exprs y;
  /// Each stage's slope.
  std::vector<Exprs> k;
};

/// The first weight of each sum that a step adds to y: those of the stages after the first, then the solution's.
Weights leading_weights(const Tableau& tableau);
/// One of them times h, which has the sign of the direction, and times any scale that f leaves out of this equation.
using StepFactors = std::function<Expr(int sum, int equation)>;
StepFactors step_factors(const Tableau& tableau, const Expr& h);

/// How a kernel evaluates the stages of a step.
struct Stages {
  Slope f;
  Inlining inlining = Inlining::each_time;
  /// The time at the fraction `c` of the step.
  std::function<Expr(double c)> time;
  StepFactors factors;
};

/// Of an explicit method. `slope` is f at the start, or empty if that is not yet known.
Step take_step(const Tableau& tableau, const Stages& stages, const Exprs& y, const Exprs& slope = {});

/// A weighted sum of slopes as factor * terms. Taking the first weight out leaves one multiply-add for each other, with
/// a literal for its weight, and the factor joins h.
struct WeightedSum {
  WeightedSum(const Weights& weights, std::span<const Exprs> k);
  double factor = 0;
  Exprs terms;
};

/// The state at `offset` steps from the end of this one; the offset is from -1 to 0.
Exprs interpolate(const Tableau& tableau, const Step& step, const Expr& h, const Expr& offset);

/// The same interpolant in powers of the fraction of the step, for when it is evaluated many times. Its rounding errors
/// shrink toward the step's start.
class Polynomial {
 public:
  Polynomial(const Tableau& tableau, const Exprs& y, const Step& step, const Expr& h);
  Exprs at(const Expr& fraction) const;
  /// By the fraction.
  Exprs derivative(const Expr& fraction) const;

 private:
  /// From the constant one up.
  std::vector<Exprs> coefficients_;
};

}  // namespace warploom::ops::ode
