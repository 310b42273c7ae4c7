#pragma once

#include "ops/ode/batch.hpp"
#include "ops/ode/lu.hpp"

namespace warploom::ops::ode {

/// One step of a Rosenbrock method: the Jacobian at its start, one LU factorisation, and a linear solve for each stage.
class RosenbrockStep {
 public:
  /// `place` turns a point into what f gets. `time` gives the time at a fraction of the step, and `h` has the sign of
  /// the direction.
  RosenbrockStep(const System& system, std::function<Place(const Point&)> place, std::function<Expr(double)> time,
                 const Expr& h);

  const Step& step() const { return step_; }

  /// Estimates of the interpolant's error inside the step. Each is its defect, f less its own slope, through the
  /// step's linear solve. Where the problem is stiff, that is the distance from the slow solution.
  std::vector<Exprs> interpolation_errors(const Polynomial& interpolant) const;
  /// How far each value of y moves when f's t is off by its rounding. In float32 that can exceed the tolerance, and no
  /// shorter step would help.
  Exprs time_noise() const;
  /// y's slope at a point of the interpolant. In stiff directions f magnifies the point's error, so there it takes the
  /// interpolant's own slope, and f elsewhere.
  Exprs smoothed_slope(const Exprs& f, const Exprs& interpolated) const;

 private:
  Exprs solve_stage(const Point& at) const;
  std::vector<Exprs> solve_stages(int count, const std::function<Point(std::span<const Exprs>)>& next) const;

  const BatchSpec& spec_;
  const Model& model_;
  std::function<Place(const Point&)> place_;
  std::function<Expr(double)> time_;
  Place start_;
  Expr per_h_;
  Expr shift_;
  /// df/dt.
  Exprs drift_;
  LinearSolver solve_;
  Step step_;
};

}  // namespace warploom::ops::ode
