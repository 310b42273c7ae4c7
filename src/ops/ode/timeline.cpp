#include "ops/ode/timeline.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/require.hpp"
#include "core/warning.hpp"

namespace warploom::ops::ode {
namespace {

/// Kernels keep positions in these lists as float32.
constexpr std::size_t max_times = std::size_t{1} << 24;

double rounded(double time, DType dtype) { return dtype == float32 ? static_cast<float>(time) : time; }

void check(std::string_view op, const TimeOptions& options, bool is_adaptive) {
  require(is_adaptive || options.dt, "{}: {} takes fixed steps, so it needs dt", op, options.method);
  require(!options.dt || (*options.dt > 0 && std::isfinite(*options.dt)),
          "{}: dt must be positive and finite, also when integrating backward; got {}", op, options.dt.value_or(0));
  require(options.max_step > 0, "{}: max_step must be positive; got {}", op, options.max_step);
  require(options.step_limit >= 1 && options.step_limit <= std::numeric_limits<int>::max(),
          "{}: step_limit must be from 1 to 2^31 - 1; got {}", op, options.step_limit);
  require(options.t_eval.size() <= max_times && options.tstops.size() <= max_times,
          "{}: t_eval and tstops may each have 2^24 times; got {} and {}", op, options.t_eval.size(),
          options.tstops.size());
  for (const double stop : options.tstops) require(!std::isnan(stop), "{}: tstops holds a NaN", op);
}

}  // namespace

Resolution::Resolution(Extent extent, DType dtype, DType widest)
    : extent(extent), time_dtype(extent.longest > 0 && extent.furthest > 256 * extent.longest ? widest : dtype) {
  margin.per_stop = epsilon(dtype);
  // Where it costs little, the margin also covers a jump whose time f takes from a parameter, which is rounded.
  margin.per_origin = 2 * epsilon(is_coarse(dtype) ? time_dtype : dtype);
  // Devices may flush subnormal numbers.
  margin.least = dtype == float32 ? std::numeric_limits<float>::min() : std::numeric_limits<double>::min();
}

Timeline::Timeline(OptionsOnly /*tag*/, std::string_view op, Extent extent, const TimeOptions& options, DType dtype,
                   DType widest)
    : method(parse_method(op, options.method)),
      resolution(extent, dtype, widest),
      dt(std::min(options.dt.value_or(0), options.max_step)),
      max_step(options.max_step),
      step_limit(static_cast<int>(options.step_limit)),
      dtype_(dtype) {
  check(op, options, tableau_of(method).is_adaptive());
}

Timeline::Timeline(std::string_view op, TimeSpan t_span, const TimeOptions& options, DType dtype, DType widest)
    : Timeline(OptionsOnly(), op, {std::max(std::abs(t_span.t0), std::abs(t_span.t1)), std::abs(t_span.t1 - t_span.t0)},
               options, dtype, widest) {
  span = t_span;
  require(std::isfinite(rounded(span.t0, dtype)) && std::isfinite(rounded(span.t1, dtype)) &&
              std::isfinite(rounded(span.t1 - span.t0, dtype)),
          "{}: the time span must be finite in {}; got ({}, {})", op, dtype, span.t0, span.t1);
  direction = span.t1 < span.t0 ? -1 : 1;
  if (std::abs(span.t0) > far_from_zero * resolution.extent.longest) origin = span.t0;
  start = kept(inner(span.t0));
  find_stops(options.tstops);
  lay_out_legs();
  lay_out_outputs(op, options.t_eval);
  check_max_step(op, std::max(std::abs(start), std::abs(end())));
}

Timeline::Timeline(std::string_view op, Extent extent, const TimeOptions& options, DType dtype, DType widest)
    : Timeline(OptionsOnly(), op, extent, options, dtype, widest) {
  require(std::isfinite(rounded(extent.furthest, dtype)) && std::isfinite(rounded(extent.longest, dtype)),
          "{}: every time span must be finite in {}", op, dtype);
  check_max_step(op, extent.longest);
  find_stops(options.tstops);
  outputs.assign(options.t_eval.begin(), options.t_eval.end());
  outputs_fall = !outputs.empty() && outputs.back() < outputs.front();
  if (outputs_fall) std::ranges::reverse(outputs);
  const auto is_finite = [&](double t) { return std::isfinite(rounded(t, dtype)); };
  require(std::ranges::all_of(outputs, is_finite) && std::ranges::is_sorted(outputs),
          "{}: t_eval must be finite in {}, and in rising or falling order", op, dtype);
}

void Timeline::check_max_step(std::string_view op, double furthest) const {
  require(!tableau_of(method).is_adaptive() || max_step >= SmallestStep(dtype_).at(furthest),
          "{}: max_step {} is too small for {} times over a span of {}; cut it into shorter solves, or use float64", op,
          max_step, dtype_, resolution.extent.longest);
}

// A fixed grid is laid out on the host, so its times need no rounding.
double Timeline::kept(double time) const { return tableau_of(method).is_adaptive() ? rounded(time, dtype_) : time; }

void Timeline::find_stops(std::span<const double> tstops) {
  for (const double t : tstops) {
    if (std::isfinite(rounded(inner(t), dtype_))) stops.push_back(inner(t));
  }
  std::sort(stops.begin(), stops.end());
}

void Timeline::lay_out_legs() {
  const double finish = kept(inner(span.t1));
  Leg leg{finish, start, finish};
  double before = inner(span.t0);
  for (const double exact : std::exchange(stops, {})) {
    const double stop = kept(exact);
    const double margin = resolution.margin(std::abs(stop), std::abs(origin));
    if (stop + margin <= start || stop - margin >= finish) continue;
    if (!stops.empty() && exact - before > 1e-12 * std::abs(exact)) {
      blurs_stops |= std::abs((rounded(exact, dtype_) - rounded(before, dtype_)) / (exact - before) - 1) > 0.125;
    }
    stops.push_back(stop);
    before = exact;
    if (stop >= finish) {
      leg.latest = std::min(leg.latest, stop - margin);
      continue;
    }
    if (stop > (legs.empty() ? start : legs.back().end)) legs.push_back({stop, leg.earliest, stop - margin});
    leg.earliest = stop + margin;
  }
  legs.push_back(leg);
}

void Timeline::lay_out_outputs(std::string_view op, std::span<const double> t_eval) {
  for (const double t : t_eval) {
    // What rounds to an end counts as that end, as does an end that was rounded to float32, as by `linspace`.
    const auto is_near = [&](double edge) {
      return static_cast<float>(edge) == t ||
             (!resolution.is_coarse(dtype_) && rounded(edge, dtype_) == rounded(t, dtype_));
    };
    const double time = std::clamp(kept(inner(t)), start, end());
    require(time == kept(inner(t)) || is_near(span.t0) || is_near(span.t1),
            "{}: t_eval must lie within the time span ({}, {}); t_eval[{}] is {}", op, span.t0, span.t1, outputs.size(),
            t);
    require(outputs.empty() || time >= outputs.back(),
            "{}: t_eval must run in order from {} to {}; t_eval[{}], {}, turns back", op, span.t0, span.t1,
            outputs.size(), t);
    outputs.push_back(time);
    initial_outputs += static_cast<int>(time == start);
  }
}

void Timeline::warn_if_blurred(std::string_view op) const {
  if (resolution.is_coarse(resolution.time_dtype)) {
    warn(fmt::format(
        "{}: f gets t as {}, which can hardly tell times near {:g} apart in a span of {:g}; count time from "
        "the start of the span",
        op, resolution.time_dtype, resolution.extent.furthest, resolution.extent.longest));
  } else if (blurs_stops) {
    warn(
        fmt::format("{}: some tstops are too close together for {} times, so what f does between them is missed or "
                    "stretched; start a new solve there, or use float64",
                    op, dtype_));
  }
}

void Timeline::suggest_stiff_method(std::string_view op, std::int64_t stopped, std::int64_t systems) const {
  const Tableau& tableau = tableau_of(method);
  if (stopped == 0 || tableau.is_implicit() || !tableau.is_adaptive()) return;
  if (step_limit * max_step < resolution.extent.longest) return;
  warn(fmt::format(
      R"({}: {} of {} systems ran out of steps under {}. If they are stiff, use ode.solve's method "rodas5"; )"
      "else raise step_limit, which is {}",
      op, stopped, systems, tableau.name, step_limit));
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

}  // namespace warploom::ops::ode
