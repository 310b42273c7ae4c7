#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ops/ode/tableau.hpp"
#include "warploom/ode.hpp"

// The times of a solve. Inside the solvers time always increases: it is the caller's t multiplied by `direction`.
namespace warploom::ops::ode {

using warploom::ode::Status;
using warploom::ode::TimeSpan;

/// The way from one stop to the next.
struct Leg {
  double end = 0;
  /// f is evaluated only between these. They lie just inside a stop, so each side of a jump there sees its own f.
  double earliest = 0;
  double latest = 0;
};

/// What both kinds of options say about time.
struct TimeOptions {
  std::string_view method;
  std::optional<double> dt;
  std::span<const double> t_eval;
  double max_step = 0;
  std::span<const double> tstops;
  std::int64_t step_limit = 0;

  template <class Options>
  static TimeOptions of(const Options& options) {
    return {options.method, options.dt, options.t_eval, options.max_step, options.tstops, options.step_limit};
  }
};

struct Timeline {
  /// Checks the options. `dtype` is the one in which f gets its t.
  Timeline(std::string_view op, TimeSpan span, const TimeOptions& options, DType dtype);

  Method method;
  int direction;
  double start = 0;
  /// At least one.
  std::vector<Leg> legs;
  std::vector<double> outputs;
  /// How many of them lie at the start.
  int initial_outputs = 0;
  /// 0 asks for an automatic first step.
  double dt = 0;
  double max_step;
  int step_limit = 0;

  double end() const { return legs.back().end; }
  double fraction(double time) const { return (time - start) / (end() - start); }
};

/// An adaptive step is at least max(relative * |t|, absolute): a few of t's last places.
struct SmallestStep {
  explicit SmallestStep(DType dtype)
      : relative(dtype == float32 ? 0x1p-21 : 0x1p-50), absolute(dtype == float32 ? 0x1p-100 : 0x1p-1000) {}
  double at(double time) const;
  double relative;
  double absolute;
};

/// The steps of a method of fixed steps: dt at a time from each stop, with a shorter one to land on the next.
class FixedGrid {
 public:
  /// Equal steps in a row. Only the last may hold outputs.
  struct Burst {
    Leg leg;
    double start = 0;
    double end = 0;
    double size = 0;
    int steps = 0;
    /// For each of those outputs, (its time - end) / size.
    std::vector<double> offsets{};
  };

  explicit FixedGrid(const Timeline& timeline);

  /// Empty while steps remain.
  std::optional<Status> outcome() const;
  Burst next(int most_steps);
  int next_output() const { return output_; }

 private:
  const Timeline& timeline_;
  std::size_t leg_ = 0;
  std::int64_t step_in_leg_ = 0;
  int steps_ = 0;
  int output_;
};

/// Refuses a tolerance that is negative or not finite.
void require_tolerance(std::string_view op, std::string_view name, double value);
/// Keeps an error's scale from being 0.
double least_atol(DType dtype);

}  // namespace warploom::ops::ode
