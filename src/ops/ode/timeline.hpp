#pragma once

#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "ops/ode/tableau.hpp"
#include "warploom/ode.hpp"

// The times of a solve. Inside the solvers time always increases, and the caller's t is origin + direction * time.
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

/// A span whose start is this many times its length from 0 has its origin there, which keeps the times' digits.
inline constexpr double far_from_zero = 2;

/// The gap between 1 and the next number.
constexpr double epsilon(DType dtype) { return dtype == float32 ? 0x1p-23 : 0x1p-52; }
/// Stands for infinity, which shader compilers need not keep.
constexpr double never(DType dtype) {
  return dtype == float32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
}

/// f is evaluated this far to either side of a stop: one or two numbers of t.
template <class Number>
struct Margin {
  Number per_stop, per_origin, least;
  Number operator()(const Number& stop_magnitude, const Number& origin_magnitude) const {
    return stop_magnitude * per_stop + (origin_magnitude * per_origin + least);
  }
};

/// Of one span, or of all the systems' spans.
struct Extent {
  /// From 0.
  double furthest = 0;
  double longest = 0;
};

/// How well f can tell times apart.
struct Resolution {
  /// `widest` is the dtype that t may take if `dtype` is too narrow for a span this far from 0.
  Resolution(Extent extent, DType dtype, DType widest);

  /// Whether neighbouring numbers of this dtype are a thousandth of the span apart.
  bool is_coarse(DType dtype) const {
    return extent.longest > 0 && extent.furthest * epsilon(dtype) > 1e-3 * extent.longest;
  }

  Extent extent;
  /// That of f's t.
  DType time_dtype;
  Margin<double> margin{};
};

struct Timeline {
  /// Checks the options. `dtype` is the one in which time is kept.
  Timeline(std::string_view op, TimeSpan span, const TimeOptions& options, DType dtype, DType widest);
  /// For systems with spans of their own. It has no legs, and its stops and outputs are the caller's times.
  Timeline(std::string_view op, Extent extent, const TimeOptions& options, DType dtype, DType widest);

  Method method;
  TimeSpan span{};
  Resolution resolution;
  int direction = 1;
  double origin = 0;
  double start = 0;
  /// At least one.
  std::vector<Leg> legs;
  /// In rising order, as the outputs are. They include those at the ends of the span.
  std::vector<double> stops;
  /// Whether rounding changes the time between two stops noticeably.
  bool blurs_stops = false;
  std::vector<double> outputs;
  /// Whether the caller gave them in the opposite order.
  bool outputs_fall = false;
  /// How many of them lie at the start.
  int initial_outputs = 0;
  /// 0 asks for an automatic first step.
  double dt = 0;
  double max_step;
  int step_limit = 0;

  double end() const { return legs.back().end; }
  double fraction(double time) const { return (time - start) / (end() - start); }
  double callers_time(double time) const { return time == end() ? span.t1 : origin + direction * time; }
  /// For an f that depends on t.
  void warn_if_blurred(std::string_view op) const;
  /// For when some systems ran out of steps. Says nothing if the options alone explain that.
  void suggest_stiff_method(std::string_view op, std::int64_t stopped, std::int64_t systems) const;

 private:
  struct OptionsOnly {};
  Timeline(OptionsOnly, std::string_view op, Extent extent, const TimeOptions& options, DType dtype, DType widest);

  /// As the method keeps it.
  double kept(double time) const;
  double inner(double t) const { return direction * (t - origin); }
  void find_stops(std::span<const double> tstops);
  void lay_out_legs();
  void check_max_step(std::string_view op, double furthest) const;
  void lay_out_outputs(std::string_view op, std::span<const double> t_eval);

  DType dtype_;
};

/// An adaptive step is at least max(relative * |t|, absolute): a few of t's last places.
struct SmallestStep {
  explicit SmallestStep(DType dtype)
      : relative(dtype == float32 ? 0x1p-21 : 0x1p-50), absolute(dtype == float32 ? 0x1p-100 : 0x1p-1000) {}
  double at(double time) const;
  double relative;
  double absolute;
};

/// A time within this fraction of a fixed step from the grid counts as on it, so that 0.7 is 7 steps of 0.1.
inline constexpr double grid_slack = 1e-6;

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

}  // namespace warploom::ops::ode
