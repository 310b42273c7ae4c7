// ode::solve_system: the host steers, and each stage and each error norm is one kernel.
#include <algorithm>
#include <cmath>
#include <tuple>

#include "core/require.hpp"
#include "ops/common/arrays.hpp"
#include "ops/common/shapes.hpp"
#include "ops/ode/stages.hpp"
#include "ops/ode/timeline.hpp"
#include "ops/ode/tolerances.hpp"
#include "runtime/op_entry.hpp"
#include "warploom/copy.hpp"
#include "warploom/creation.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/reduce.hpp"

namespace warploom {
namespace ops::ode {
namespace {

using warploom::ode::ArrayFunction;
using warploom::ode::Solution;
using warploom::ode::SystemOptions;

constexpr std::string_view op = "ode.solve_system";

/// Fixed steps are queued this many at a time before the host waits to see whether the state is finite.
constexpr int steps_per_check = 16;

Array initial_state(const Array& y0) {
  const DType dtype = is_inexact(y0.dtype()) ? y0.dtype() : default_dtype();
  require<Unsupported>(!is_half(dtype), "{}: y0 must have at least float32's precision, not {}; convert it with astype",
                       op, dtype);
  require_arithmetic(op, y0.device(), dtype);
  return copy(y0, {empty(y0.shape(), {dtype, y0.device()})});
}

/// A number, or an array on y's device.
struct Tolerance {
  Tolerance(std::string_view name, const Operand& given, const Array& y) : value(0.0) {
    if (!given.is_array()) {
      least = greatest = given.number().real();
      require_tolerance(op, name, least);
      value = least;
      return;
    }
    const Array& array = given.array();
    require(broadcasts_to(array.shape(), y.shape()), "{}: {} must be a number, or broadcast to y0's shape {}; got {}",
            op, name, y.shape(), array.shape());
    if (array.size() > 0 && !array.device().info().offline) {
      require_tolerance(op, name, least = min(array).item().real());
      require_tolerance(op, name, greatest = max(array).item().real());
    }
    value = array.astype(real_dtype(y.dtype())).to(y.device());
  }

  Operand within(double low, double high) const {
    if (!value.is_array()) return std::clamp(least, low, high);
    return least >= low && greatest <= high ? value : Operand(minimum(maximum(value, low), high));
  }

  Operand value;
  double least = 1;
  double greatest = 1;
};

bool is_finite(const Array& y) { return y.device().info().offline || all(isfinite(y)).item<bool>(); }

class SystemSolver {
 public:
  SystemSolver(const ArrayFunction& f, const Array& y0, TimeSpan t_span, const SystemOptions& options)
      : timeline_(op, t_span, TimeOptions::of(options), float64, float64),
        progress_(options.progress),
        slopes_(op, f),
        y_(initial_state(y0)),
        range_(op, tableau_, y_.dtype()),
        given_rtol_("rtol", options.rtol, y_),
        given_atol_("atol", options.atol, y_),
        rtol_(given_rtol_.within(range_.least_rtol, ToleranceRange::greatest_rtol)),
        atol_(given_atol_.within(range_.least_atol, range_.greatest_atol)) {
    require<Unsupported>(!tableau_.is_implicit(),
                         "{}: {} needs the Jacobian of a traced f; use ode.solve, which takes up to {} equations", op,
                         tableau_.name, warploom::ode::max_equations);
    timeline_.warn_if_blurred(op);
    Shape shape = y_.shape();
    shape.insert(0, std::ssize(timeline_.outputs));
    ys_ = empty(shape, {y_.dtype(), y_.device()});
  }

  Solution solve() {
    for (; output_ < timeline_.initial_outputs; ++output_) ys_.select(0, output_).assign(y_);
    Status status = Status::done;
    if (time_ < timeline_.end() && tableau_.is_adaptive()) {
      const Array y0 = y_;
      range_.check_rtol(given_rtol_.least);
      status = run_adaptive();
      if (given_rtol_.least == 0) range_.check_atol(given_rtol_.value, given_atol_.value, y0, y_);
      if (status == Status::out_of_steps && y_.size() <= warploom::ode::max_equations)
        timeline_.suggest_stiff_method(op, 1, 1);
    } else if (time_ < timeline_.end()) {
      status = run_fixed();
    }
    ys_.slice(0, output_).assign(std::numeric_limits<double>::quiet_NaN());
    if (progress_) progress_(1);
    const Device device = y_.device();
    return {y_, ys_, full({}, timeline_.callers_time(time_), {real_dtype(y_.dtype()), device}),
            full({}, steps_, {int32, device}), full({}, static_cast<int>(status), {int32, device})};
  }

 private:
  Array f(const Leg& leg, double time, const Array& state) {
    return slopes_(timeline_.callers_time(std::max(std::min(time, leg.latest), leg.earliest)), state);
  }

  ArrayStep step_to(const Leg& leg, double to, const Array& slope) {
    const double size = to - time_;
    const ArrayStageFunction stage = [&](double c, const Array& state) {
      return f(leg, c == 1 ? to : time_ + c * size, state);
    };
    return take_step(tableau_, stage, y_, slope, timeline_.direction * size);
  }

  /// Moves to the step's end, and writes the outputs that it has passed.
  void accept(const ArrayStep& step, double to) {
    const double size = to - time_;
    for (; output_ < std::ssize(timeline_.outputs) && timeline_.outputs[output_] <= to; ++output_) {
      Weights weights;
      for (int stage = 0; stage < tableau_.stages(); ++stage) {
        weights.push_back(tableau_.weight_from_end(stage, (timeline_.outputs[output_] - to) / size));
      }
      advance(step.y, timeline_.direction * size, weights, step.k, ys_.select(0, output_));
    }
    y_ = step.y;
    time_ = to;
    ++steps_;
  }

  void report() const {
    if (progress_ && time_ < timeline_.end()) progress_(timeline_.fraction(time_));
  }

  /// Takes these steps. If `careful`, it stops before the first whose result is not finite.
  void take_fixed_steps(std::span<const FixedGrid::Burst> steps, bool careful) {
    for (const FixedGrid::Burst& planned : steps) {
      const ArrayStep step = step_to(planned.leg, planned.end, f(planned.leg, time_, y_));
      if (careful && !is_finite(step.y)) return;
      accept(step, planned.end);
    }
  }

  Status run_fixed() {
    FixedGrid grid(timeline_);
    while (true) {
      if (const std::optional<Status> outcome = grid.outcome()) return *outcome;
      std::vector<FixedGrid::Burst> steps;
      while (steps.size() < steps_per_check && !grid.outcome()) steps.push_back(grid.next(1));
      const auto before = std::tuple(y_, time_, steps_, output_);
      take_fixed_steps(steps, false);
      if (!is_finite(y_)) {
        std::tie(y_, time_, steps_, output_) = before;
        take_fixed_steps(steps, true);
        return Status::not_finite;
      }
      if (y_.device().info().offline) return Status::done;
      report();
    }
  }

  /// Hairer's rule, as in the kernel for small systems.
  double first_step(const Leg& leg, const Array& slope) {
    const ErrorScale scale{rtol_, atol_, y_, y_};
    const double size = scaled_norm(1, {1}, std::array{y_}, scale);
    const double speed = scaled_norm(1, {1}, std::array{slope}, scale);
    const bool is_usable = size >= 1e-5 && speed >= 1e-5 && std::isfinite(size + speed);
    const double trial = std::min(is_usable ? 0.01 * size / speed : 1e-6, leg.end - time_);
    const Array probe = f(leg, time_ + trial, advance(y_, timeline_.direction * trial, {1}, std::array{slope}));
    const double bend = scaled_norm(1, {1, -1}, std::array{probe, slope}, scale) / trial;
    if (!std::isfinite(speed + bend)) return trial;
    const double fastest = std::max(speed, bend);
    return std::min(100 * trial,
                    fastest <= 1e-15 ? std::max(trial * 1e-3, 1e-6) : std::pow(0.01 / fastest, tableau_.exponent));
  }

  Status run_adaptive() {
    double size = timeline_.dt;
    for (const Leg& leg : timeline_.legs) {
      const Array slope = f(leg, time_, y_);
      if (!is_finite(y_) || !is_finite(slope)) return Status::not_finite;
      if (size == 0) size = first_step(leg, slope);
      if (const Status status = run_leg(leg, slope, size); status != Status::done) return status;
    }
    return Status::done;
  }

  Status run_leg(const Leg& leg, Array slope, double& size) {
    // Time is kept in float64, but a step must still be one that the state's dtype can resolve.
    const SmallestStep smallest(real_dtype(y_.dtype()));
    const auto smallest_step = [&] {
      return std::max(smallest.at(time_ - timeline_.start), SmallestStep(float64).at(time_));
    };
    double growth_limit = control::greatest_factor;
    while (time_ < leg.end) {
      if (steps_ == timeline_.step_limit) return Status::out_of_steps;
      size = std::min(std::max(size, smallest_step()), timeline_.max_step);
      const double to = std::min(time_ + size, leg.end);
      const ArrayStep step = step_to(leg, to, slope);
      const double error = scaled_norm(to - time_, tableau_.error, step.k, {rtol_, atol_, y_, step.y});
      if (y_.device().info().offline) break;

      const double ideal = std::isfinite(error) ? control::safety * std::pow(error, -tableau_.exponent) : 0;
      const double next_size = (to - time_) * std::clamp(ideal, control::least_factor, growth_limit);
      if (error <= 1) {
        accept(step, to);
        slope = step.k.back();
        size = to == leg.end ? std::max(size, next_size) : next_size;
        growth_limit = control::greatest_factor;
      } else {
        size = std::min(next_size, size * control::safety);
        if (size < smallest_step()) return std::isfinite(error) ? Status::step_too_small : Status::not_finite;
        growth_limit = 1;
      }
      report();
    }
    return Status::done;
  }

  Timeline timeline_;
  const Tableau& tableau_ = tableau_of(timeline_.method);
  const warploom::ode::Progress& progress_;
  Slopes slopes_;
  Array y_;
  ToleranceRange range_;
  Tolerance given_rtol_;
  Tolerance given_atol_;
  Operand rtol_;
  Operand atol_;
  Array ys_;
  double time_ = timeline_.start;
  int steps_ = 0;
  int output_ = 0;
};

}  // namespace
}  // namespace ops::ode

ode::Solution ode::solve_system(const ArrayFunction& f, const Array& y0, TimeSpan t_span,
                                const SystemOptions& options) {
  const runtime::OpEntry entry(ops::ode::op);
  return ops::ode::SystemSolver(f, y0, t_span, options).solve();
}

}  // namespace warploom
