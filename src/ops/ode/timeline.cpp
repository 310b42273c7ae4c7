#include "ops/ode/timeline.hpp"

#include <algorithm>
#include <cmath>

#include "core/require.hpp"

namespace warploom::ops::ode {
namespace {

/// Kernels keep positions in these lists as float32.
constexpr std::size_t max_times = std::size_t{1} << 24;
/// A time within this fraction of a fixed step from the grid counts as on it, so that 0.7 is 7 steps of 0.1.
constexpr double grid_slack = 1e-6;

double rounded(double time, DType dtype) { return dtype == float32 ? static_cast<float>(time) : time; }

/// The next number of this dtype on one side, passing over the subnormal ones, which devices may flush.
template <class Real>
double neighbour(double time, int side) {
  using Limits = std::numeric_limits<Real>;
  const auto value = static_cast<Real>(time);
  return value == 0 ? side * Limits::min() : std::nextafter(value, side * Limits::infinity());
}

double neighbour(double time, int side, DType dtype) {
  return dtype == float32 ? neighbour<float>(time, side) : neighbour<double>(time, side);
}

void check(std::string_view op, TimeSpan span, const TimeOptions& options, bool is_adaptive, DType dtype) {
  require(std::isfinite(rounded(span.t0, dtype)) && std::isfinite(rounded(span.t1, dtype)) &&
              std::isfinite(rounded(span.t1 - span.t0, dtype)),
          "{}: the time span must be finite in {}; got ({}, {})", op, dtype, span.t0, span.t1);
  require(is_adaptive || options.dt, "{}: {} takes fixed steps, so it needs dt", op, options.method);
  require(!options.dt || (*options.dt > 0 && std::isfinite(*options.dt)),
          "{}: dt must be positive and finite, also when integrating backward; got {}", op, options.dt.value_or(0));
  require(options.max_step > 0, "{}: max_step must be positive; got {}", op, options.max_step);
  const double furthest = std::max(std::abs(span.t0), std::abs(span.t1));
  require(!is_adaptive || options.max_step >= SmallestStep(dtype).at(furthest),
          "{}: max_step {} is too small for {} times near {}; start nearer to t = 0, or use float64", op,
          options.max_step, dtype, furthest);
  require(options.step_limit >= 1 && options.step_limit <= std::numeric_limits<int>::max(),
          "{}: step_limit must be from 1 to 2^31 - 1; got {}", op, options.step_limit);
  require(options.t_eval.size() <= max_times && options.tstops.size() <= max_times,
          "{}: t_eval and tstops may each have 2^24 times; got {} and {}", op, options.t_eval.size(),
          options.tstops.size());
  for (const double stop : options.tstops) require(!std::isnan(stop), "{}: tstops holds a NaN", op);
}

}  // namespace

Timeline::Timeline(std::string_view op, TimeSpan span, const TimeOptions& options, DType dtype)
    : method(parse_method(op, options.method)), direction(span.t1 < span.t0 ? -1 : 1), max_step(options.max_step) {
  const bool is_adaptive = tableau_of(method).is_adaptive();
  check(op, span, options, is_adaptive, dtype);
  step_limit = static_cast<int>(options.step_limit);
  dt = std::min(options.dt.value_or(0), max_step);

  // A fixed grid is laid out on the host, so its times need no rounding.
  const auto inner = [&](double t) { return direction * (is_adaptive ? rounded(t, dtype) : t); };
  start = inner(span.t0);
  const double finish = inner(span.t1);

  std::vector<double> stops;
  for (const double t : options.tstops) {
    if (inner(t) > start && inner(t) < finish) stops.push_back(inner(t));
  }
  std::sort(stops.begin(), stops.end());
  stops.erase(std::unique(stops.begin(), stops.end()), stops.end());
  double earliest = start;
  for (const double stop : stops) {
    legs.push_back({stop, earliest, neighbour(stop, -1, dtype)});
    earliest = neighbour(stop, 1, dtype);
  }
  legs.push_back({finish, earliest, finish});

  for (const double t : options.t_eval) {
    // An end that was rounded to float32, as by `linspace`, still counts as that end.
    const auto is_near = [&](double edge) { return static_cast<float>(edge) == t; };
    const double time = std::clamp(inner(t), start, finish);
    require(time == inner(t) || is_near(span.t0) || is_near(span.t1),
            "{}: t_eval must lie within the time span ({}, {}); t_eval[{}] is {}", op, span.t0, span.t1, outputs.size(),
            t);
    require(outputs.empty() || time >= outputs.back(),
            "{}: t_eval must run in order from {} to {}; t_eval[{}], {}, turns back", op, span.t0, span.t1,
            outputs.size(), t);
    outputs.push_back(time);
    initial_outputs += static_cast<int>(time == start);
  }
}

double SmallestStep::at(double time) const { return std::max(relative * std::abs(time), absolute); }

FixedGrid::FixedGrid(const Timeline& timeline) : timeline_(timeline), output_(timeline.initial_outputs) {}

std::optional<Status> FixedGrid::outcome() const {
  if (leg_ == timeline_.legs.size() || timeline_.start == timeline_.end()) return Status::done;
  if (steps_ == timeline_.step_limit) return Status::out_of_steps;
  return std::nullopt;
}

FixedGrid::Burst FixedGrid::next(int most_steps) {
  const Leg& leg = timeline_.legs[leg_];
  const std::vector<double>& outputs = timeline_.outputs;
  const double dt = timeline_.dt;
  const double origin = leg_ == 0 ? timeline_.start : timeline_.legs[leg_ - 1].end;
  const auto steps_to = [&](double time) {
    return static_cast<std::int64_t>(std::clamp(std::ceil((time - origin) / dt - grid_slack), 1.0, 0x1p62));
  };
  const auto has_output = [&] { return output_ < std::ssize(outputs) && outputs[output_] <= leg.end; };

  const std::int64_t last = steps_to(leg.end);
  const bool lands = step_in_leg_ == last - 1;
  std::int64_t until = last;
  if (!lands) {
    until = std::min(last - 1, step_in_leg_ + std::min(most_steps, timeline_.step_limit - steps_));
    if (has_output()) until = std::min(until, steps_to(outputs[output_]));
  }

  Burst burst{.leg = leg, .start = origin + static_cast<double>(step_in_leg_) * dt};
  burst.end = lands ? leg.end : origin + static_cast<double>(until) * dt;
  burst.size = lands ? leg.end - burst.start : dt;
  burst.steps = static_cast<int>(until - step_in_leg_);
  for (; has_output() && steps_to(outputs[output_]) <= until; ++output_) {
    burst.offsets.push_back(outputs[output_] == burst.end ? 0 : (outputs[output_] - burst.end) / burst.size);
  }

  steps_ += burst.steps;
  step_in_leg_ = lands ? 0 : until;
  if (lands) ++leg_;
  return burst;
}

void require_tolerance(std::string_view op, std::string_view name, double value) {
  require(value >= 0 && std::isfinite(value), "{}: {} must be finite and not negative; got {}", op, name, value);
}

double least_atol(DType dtype) { return real_dtype(dtype) == float32 ? 0x1p-125 : 0x1p-1021; }

}  // namespace warploom::ops::ode
