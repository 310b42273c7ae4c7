// Systems that steer themselves: each thread runs the whole step control for its own. Fixed steps come here too where
// no grid can serve all systems, as with events.
#include <algorithm>
#include <atomic>
#include <cmath>

#include "ops/ode/clock.hpp"
#include "ops/ode/events.hpp"
#include "ops/ode/rosenbrock.hpp"
#include "ops/ode/tolerances.hpp"
#include "warploom/fuse.hpp"
#include "warploom/kernel/approximate.hpp"
#include "warploom/kernel/native.hpp"
#include "warploom/kernel/workgroup.hpp"

namespace warploom::ops::ode {
namespace {

using namespace kernel;

struct AdaptiveSpec {
  BatchSpec batch;
  bool has_stops = false;
  bool has_max_step = false;
  /// Each equation has its own, in the work buffer.
  bool lists_tolerances = false;
  auto operator<=>(const AdaptiveSpec&) const = default;
};

// The kernel's part of the work buffer holds, in order:
//   - two flags, in which a launch leaves its stamp if a system is still running, or has run out of steps;
//   - rtol and atol for each equation, if they are listed;
//   - the stops and the output times;
//   - for each thread, the values that it keeps between launches;
//   - the logs of events.
constexpr int running_flag = 0;
constexpr int out_of_steps_flag = 1;
constexpr int flags = 2;

int kept_values(const BatchSpec& spec) { return 5 + spec.states() + Events::variable_count(spec); }

/// factor * x^exponent to about six digits, in float32's range, for an x that is not negative.
Expr rough_power(double factor, const Expr& x, double exponent) {
  const Expr narrow = cast(x, float32);
  const auto logarithm = [&] {
    if (!target().capabilities.inline_ptx) return log2(kernel::min(kernel::max(narrow, 0x1p-126), 0x1p127));
    return native({.text = "lg2.approx.ftz.f32 %0, %1;",
                   .results = {float32},
                   .inputs = {narrow},
                   .pure = true,
                   .touches_memory = false})[0];
  };
  return cast(approximate_exp2(fma(logarithm(), exponent, std::log2(factor))), x.dtype());
}

/// The sum of (values / scales)^2. A common factor goes in before squaring, which could overflow without it.
Expr scaled_squares(const Exprs& values, const Exprs& scales, const Expr& factor = 1) {
  Expr sum;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Expr ratio = values[i] * factor * rough_reciprocal(scales[i]);
    sum = i == 0 ? ratio * ratio : fma(ratio, ratio, sum);
  }
  return sum;
}

/// A rounded sum that the compiler may not see through.
Expr settled(const Expr& x) { return target().capabilities.exact_fma ? x : opaque(x); }

class AdaptiveKernel {
 public:
  explicit AdaptiveKernel(const AdaptiveSpec& spec) : spec_(spec), system_(spec.batch) {}

  void trace() {
    system_.run({.start = [&] { start(); }, .resume = [&] { resume(); }, .advance = [&] { advance(); }});
  }

 private:
  /// One try at a step.
  struct Attempt {
    Expr from, to, size;
    /// What `to` lacks, where time has two words.
    Expr to_low{};
    Exprs y{};
    Step step{};
    std::optional<RosenbrockStep> implicit{};

    Expr time(double fraction) const { return fraction == 0 ? from : fraction == 1 ? to : fma(size, fraction, from); }
  };

  // Starting and resuming. --------------------------------------------------------------------------------------------

  /// What an error in each equation is measured against.
  Exprs scales(const Exprs& before, const Exprs& after) const {
    Exprs result;
    for (int i = 0; i < states_; ++i) {
      const int listed = flags + 2 * (i % spec_.batch.equations);
      const Expr rtol = spec_.lists_tolerances ? system_.load(listed) : rtol_;
      Expr atol = spec_.lists_tolerances ? system_.load(listed + 1) : atol_;
      if (i >= spec_.batch.equations) atol = kernel::max(atol * system_.column_unit, least_atol(dtype_));
      result.push_back(fma(kernel::max(abs(before[i]), abs(after[i])), rtol, atol));
    }
    return result;
  }

  Expr smallest_step() const { return system_.smallest_step() * finer_; }
  Expr bounded(const Expr& size) const { return kernel::min(kernel::max(size, smallest_step()), max_step_); }

  void load_output_time() const {
    if (spec_.batch.has_outputs) output_time_ = outputs_[system_.next_output];
  }

  Expr mean_square(const Exprs& values, const Exprs& y, const Expr& factor = 1) const {
    return scaled_squares(values, scales(y, y), factor) * (1.0 / states_);
  }

  /// The length of an Euler step that changes y by about 1%.
  Expr trial_step(const Exprs& y, const Exprs& slope) const {
    const Expr size = mean_square(y, y);
    const Expr speed = mean_square(slope, y);
    const Expr guess = rough_power(0.01, size * rough_reciprocal(speed), 0.5);
    const Expr is_usable = (size >= 1e-10) & (speed >= 1e-10) & isfinite(size + speed);
    return kernel::min(select(is_usable, guess, 1e-6), leg_.end() - system_.time);
  }

  /// Hairer's rule: the step whose error would be about 1% of the tolerance, going by the slope after a trial step.
  Expr first_step(const Exprs& y, const Exprs& slope, const Expr& trial, Exprs change) const {
    for (int i = 0; i < states_; ++i) change[i] = change[i] - slope[i];
    const Expr speed = mean_square(slope, y);
    const Expr bend = mean_square(change, y, rough_reciprocal(trial));
    const Expr fastest = kernel::max(speed, bend);
    const Expr suited = select(fastest <= 1e-30, kernel::max(trial * 1e-3, 1e-6),
                               rough_power(std::pow(0.01, tableau_.exponent), fastest, -tableau_.exponent / 2));
    return select(isfinite(speed + bend), kernel::min(100 * trial, suited), trial);
  }

  /// Returns the slope at the start.
  Exprs choose_first_step(const Exprs& y) const {
    const auto next = [&](std::span<const Exprs> known) {
      if (known.empty()) return Point{system_.time, y};
      size_ = trial_step(y, known[0]);
      Point probe{system_.time + size_, {}};
      for (int i = 0; i < states_; ++i) probe.state.push_back(fma(system_.direction * size_, known[0][i], y[i]));
      return probe;
    };
    std::vector<Exprs> slopes;
    evaluate_in_turn(f_, spec_.batch.inlining, 2, y, next, slopes);
    size_ = bounded(select(dt_ == 0, first_step(y, slopes[0], size_, slopes[1]), dt_));
    return slopes[0];
  }

  void start() const {
    leg_.find();
    const Exprs y = read(system_.y);
    if (spec_.batch.has_outputs) {
      if (spec_.batch.has_own_spans)
        system_.skip_until(outputs_.count([&](const Expr& t) { return t < system_.start; }));
      system_.emit_until(outputs_.count([&](const Expr& t) { return t <= system_.start; }), y);
    }
    const Exprs slope = tableau_.is_adaptive() ? choose_first_step(y) : f_({system_.time, y});
    if (keeps_slope_) assign(slope_, slope);
    if (!tableau_.is_adaptive()) restart_grid();
    events_.start(slope);
    system_.status = select(system_.time >= system_.end, code(Status::done),
                            select(all_finite(y) & all_finite(slope), running, code(Status::not_finite)));
  }

  /// Calls `visit` on each variable that lasts between launches, with its place. The slope is among them, since f
  /// computed elsewhere in the kernel might round differently.
  void each_kept(const std::function<void(const Variable&, const Expr&)>& visit) const {
    std::vector<const Variable*> kept = events_.variables();
    kept.push_back(&system_.time);
    if (has_long_time_) kept.push_back(&time_low_);
    if (tableau_.is_adaptive()) {
      kept.insert(kept.end(), {&size_, &growth_limit_});
    } else {
      kept.insert(kept.end(), {&grid_start_, &grid_steps_});
    }
    if (spec_.batch.has_outputs) kept.push_back(&system_.next_output);
    for (const Variable& component : slope_) kept.push_back(&component);
    const Expr first = kept_start_ + system_.index * kept_values(spec_.batch);
    for (int i = 0; i < std::ssize(kept); ++i) visit(*kept[i], first + i);
  }

  void resume() const {
    each_kept([&](const Variable& kept, const Expr& place) { kept = cast(system_.load(place), kept.dtype()); });
    leg_.find();
  }

  // Stepping. ---------------------------------------------------------------------------------------------------------

  void advance() const {
    load_output_time();
    // The loop counts attempts alone. All are taken for steps at first, and what is rejected or left is given back.
    attempts_left_ = select(system_.status == running, kernel::min(attempts_, step_limit_ - system_.steps), 0);
    system_.steps += attempts_left_;
    loop_while([&] { return (attempts_left_ > 0) & (system_.time < system_.end); },
               [&] {
                 attempts_left_ -= 1;
                 tableau_.is_adaptive() ? attempt_step() : take_fixed_step();
               });
    system_.steps -= attempts_left_;
    when(system_.status == running, [&] {
      system_.status = select(system_.time >= system_.end, code(Status::done),
                              select(system_.steps >= step_limit_, code(Status::out_of_steps), running));
      when(system_.status != code(Status::done), [&] {
        each_kept([&](const Variable& kept, const Expr& place) { system_.store(place, kept.get()); });
        system_.store(select(system_.status == running, running_flag, out_of_steps_flag), stamp_);
      });
    });
  }

  void stop(const Expr& status) const {
    system_.status = status;
    system_.steps -= attempts_left_;
    attempts_left_ = 0;
  }

  /// The step is what time really advances by, after rounding.
  Attempt aim() const {
    const Expr from = system_.time;
    if (!has_long_time_) {
      const Expr to = kernel::min(from + size_, leg_.end());
      return {from, to, settled(to) - from};
    }
    const Expr advance = settled(time_low_ + size_);
    const Expr to = settled(from + advance);
    const Expr lands = to >= leg_.end();
    return {from, select(lands, leg_.end(), to), select(lands, settled(leg_.end() - from) - time_low_, size_),
            select(lands, 0, advance - settled(to - from))};
  }

  void take(Attempt& attempt) const {
    const Expr h = system_.direction * attempt.size;
    const auto time = [&attempt](double fraction) { return attempt.time(fraction); };
    attempt.y = read(system_.y);
    if (tableau_.is_implicit()) {
      const auto place = [this](const Point& at) { return system_.place({leg_.inside(at.time), at.state}); };
      attempt.step = attempt.implicit.emplace(system_, place, time, h).step();
    } else {
      const Stages stages{f_, spec_.batch.inlining, time, step_factors(tableau_, h)};
      attempt.step = take_step(tableau_, stages, attempt.y, read(slope_));
    }
  }

  Polynomial interpolant(const Attempt& attempt) const {
    return {tableau_, attempt.y, attempt.step, system_.direction * attempt.size};
  }

  /// The error's mean square, times the number of equations.
  Expr measure_error(const Attempt& attempt, const Exprs& scale) const {
    const WeightedSum estimate(tableau_.error, attempt.step.k);
    if (!attempt.implicit) return scaled_squares(estimate.terms, scale, attempt.size * estimate.factor);
    const Expr at_end = scaled_squares(estimate.terms, scale, estimate.factor);
    if (!has_events_ && !spec_.batch.has_outputs) return at_end;

    // Where a fast process follows a slow one, a long step can be right at its ends and wrong between them.
    const Var<> worst(at_end, "error");
    when((at_end <= states_) & (has_events_ ? constant(true, bool_) : output_time_ < attempt.to), [&] {
      for (const Exprs& error : attempt.implicit->interpolation_errors(interpolant(attempt))) {
        worst = maximum(worst, scaled_squares(error, scale));
      }
    });
    return worst;
  }

  void attempt_step() const {
    Attempt attempt = aim();
    take(attempt);
    Exprs scale = scales(attempt.y, attempt.step.y);
    if (attempt.implicit && has_long_time_ && spec_.batch.f.reads_time()) {
      const Exprs noise = attempt.implicit->time_noise();
      for (int i = 0; i < states_; ++i) scale[i] = kernel::max(scale[i], 2 * noise[i]);
    }
    const Expr error = measure_error(attempt, scale);
    // A state that overflows has an infinite scale, which would hide its error.
    Expr total_scale = scale[0];
    for (const Expr& each : std::span(scale).subspan(1)) total_scale = total_scale + each;
    const auto is_finite = [&] { return isfinite(total_scale + error); };
    // A comparison is cheaper, but a compiler that reassociates may also assume that nothing is NaN.
    const Expr is_in_range = target().capabilities.exact_fma ? total_scale <= never(dtype_) : is_finite();

    const double safety = control::safety * std::pow(states_, tableau_.exponent / 2);
    const Expr ideal = rough_power(safety, error, -tableau_.exponent / 2);
    when(is_in_range & (error <= states_), [&] {
      accept(attempt, attempt.size * kernel::min(ideal, growth_limit_));
    }).otherwise([&] {
      const Expr factor = select(is_finite(), kernel::max(ideal, control::least_factor), control::least_factor);
      // Time may have rounded the step up, and could do so for ever if the next went by that alone.
      size_ = kernel::min(attempt.size * factor, size_ * control::safety);
      growth_limit_ = 1;
      system_.steps -= 1;
      when(size_ < smallest_step(),
           [&] { stop(select(is_finite(), code(Status::step_too_small), code(Status::not_finite))); });
    });
  }

  /// Times come from counting steps since the last stop or action, and so do not drift.
  void take_fixed_step() const {
    const Expr from = system_.time;
    const Expr planned = fma(grid_steps_ + 1, dt_, grid_start_);
    const Expr slack = kernel::min(fma(dt_, grid_slack, abs(planned) * (4 * epsilon(dtype_))), dt_ * 0.25);
    const Expr to = select(planned + slack >= leg_.end(), leg_.end(), planned);
    Attempt attempt{from, to, settled(to) - from};
    take(attempt);
    when(all_finite(attempt.step.y), [&] {
      grid_steps_ += 1;
      accept(attempt, {});
      // float32 counts no further.
      when(grid_steps_ >= 0x1p23, [&] { restart_grid(); });
    }).otherwise([&] {
      system_.steps -= 1;
      stop(code(Status::not_finite));
    });
  }

  void restart_grid() const {
    grid_start_ = system_.time;
    grid_steps_ = 0;
  }

  void emit_outputs(const Attempt& attempt, const Expr& until) const {
    loop_while([&] { return (output_time_ <= until) & (system_.next_output < system_.outputs); },
               [&] {
                 Expr offset = output_time_ - attempt.to;
                 if (has_long_time_) offset = kernel::min(settled(offset) - attempt.to_low, 0);
                 offset = offset * approximate_reciprocal(attempt.size);
                 system_.emit(interpolate(tableau_, attempt.step, system_.direction * attempt.size, offset));
                 load_output_time();
               });
  }

  /// `next_size` is undefined for fixed steps.
  void accept(const Attempt& attempt, const Expr& next_size) const {
    std::optional<AcceptedStep> searched;
    Expr is_cut = constant(false, bool_);
    Expr until = attempt.to;
    if (has_events_) {
      const auto best_slope = [&](const Exprs& f, const Exprs& interpolated) {
        return attempt.implicit ? attempt.implicit->smoothed_slope(f, interpolated) : f;
      };
      searched = {attempt.from, attempt.to, attempt.size, interpolant(attempt), attempt.step.y, best_slope};
      events_.scan(*searched);
      is_cut = events_.has_cut();
      until = select(is_cut, searched->at(events_.cut()).time, until);
    }
    if (spec_.batch.has_outputs) emit_outputs(attempt, until);

    assign(system_.y, attempt.step.y);
    if (keeps_slope_) assign(slope_, attempt.step.k.back());
    system_.time = attempt.to;
    if (has_long_time_) time_low_ = select(is_cut, 0, attempt.to_low);
    const Expr wanted = size_;
    if (next_size.defined()) {
      growth_limit_ = control::greatest_factor;
      // As `bounded`, less a floor that only hundreds of shrinking steps at t = 0 could reach.
      const double relative = SmallestStep(dtype_).relative * finer_;
      size_ = kernel::max(next_size, abs(attempt.to) * relative);
      if (spec_.has_max_step) size_ = kernel::min(size_, max_step_);
    }
    if (has_events_) {
      when(is_cut, [&] {
        const Expr status = events_.act(*searched);
        when(status != running, [&] { stop(status); });
        // Steps that are always cut short could otherwise grow far past the time between events.
        if (next_size.defined()) size_ = bounded(kernel::min(size_, wanted * fma(events_.cut(), 4, 0.25)));
      });
    }
    if (!spec_.has_stops && !has_events_) return;
    const Expr has_landed = spec_.has_stops ? (until >= leg_.end()) & (until < system_.end) : constant(false, bool_);
    when(has_landed | is_cut, [&] {
      restart(is_cut);
      // A step that was cut short to land says little about the next.
      if (next_size.defined()) size_ = select(has_landed, kernel::max(size_, wanted), size_);
    });
  }

  /// After a stop or an event, at which f or the state may have jumped.
  void restart(const Expr& is_after_event) const {
    leg_.find();
    if (!tableau_.is_adaptive()) restart_grid();
    if (!keeps_slope_ && !has_events_) return;
    const Exprs slope = f_({system_.time, read(system_.y)});
    if (keeps_slope_) assign(slope_, slope);
    if (has_events_) when(is_after_event, [&] { events_.restart(slope); });
  }

  const AdaptiveSpec& spec_;
  const Tableau& tableau_ = tableau_of(spec_.batch.method);
  DType dtype_ = spec_.batch.dtype;
  int states_ = spec_.batch.states();
  bool has_events_ = !spec_.batch.events.empty();
  /// Whether a step's last stage is the next one's first.
  bool keeps_slope_ = tableau_.is_adaptive() && !tableau_.is_implicit();
  /// A stiff system's fastest changes are often too short for float32 to add to t, so its time has a second word.
  bool has_long_time_ = tableau_.is_implicit() && dtype_ == float32;
  /// How much shorter a step can be for that.
  double finer_ = has_long_time_ ? 0x1p-21 : 1;

  System system_;
  CurrentLeg leg_{system_, spec_.has_stops};
  TimeList outputs_{system_, "output_times"};
  Events events_{system_};
  Slope f_ = [this](const Point& at) { return system_.f({leg_.inside(at.time), at.state}); };

  Expr kept_start_ = scalar("kept_start", int32);
  Expr dt_ = scalar("dt", dtype_);
  Expr max_step_ = scalar("max_step", dtype_);
  Expr rtol_ = scalar("rtol", dtype_);
  Expr atol_ = scalar("atol", dtype_);
  Expr step_limit_ = scalar("step_limit", int32);
  Expr attempts_ = scalar("attempts", int32);
  Expr stamp_ = scalar("stamp", dtype_);

  Expr zero_ = constant(0, dtype_);
  Vars slope_ = make_vars(keeps_slope_ ? states_ : 0, zero_, "slope");
  Var<> size_{zero_, "step_size"};
  /// 1 right after a rejected step.
  Var<> growth_limit_{constant(control::greatest_factor, dtype_), "growth_limit"};
  Var<> time_low_{zero_, "time_low"};
  Var<> grid_start_{zero_, "grid_start"};
  Var<> grid_steps_{zero_, "grid_steps"};
  Var<> output_time_{zero_, "output_time"};
  Var<int> attempts_left_{0, "attempts_left"};
};

void adaptive_kernel(const AdaptiveSpec& spec) { AdaptiveKernel(spec).trace(); }

/// The mean over the threads, in which those that have ended count as complete.
double fraction_done(const Solution& solution) {
  static const auto mean_fraction =
      fuse([](const Expr& done, const Expr& status) { return mean(where(status == running, minimum(done, 1), 1)); },
           "ode_progress");
  return mean_fraction(solution.t, solution.status).item<double>();
}

/// A number that float32 holds and no recent launch has had, so the flags need no clearing. One that holds it by chance
/// costs only a needless look at the statuses.
double new_stamp() {
  static std::atomic<std::uint32_t> launches{0};
  return 0x1p23 + ++launches % (1U << 23);
}

}  // namespace

std::int64_t adaptive_work(const BatchSpec& spec, int max_events) {
  return kept_values(spec) + EventLog::length(spec, max_events) +
         (spec.has_dense_lu ? dense_length(spec.equations) : 0);
}

Ending solve_adaptive(const Batch& batch, const Tolerances& tolerances, const std::function<bool()>& confirm) {
  const Timeline& timeline = batch.timeline;
  const Device device = batch.device();
  const auto& [rtol, atol] = tolerances;
  const AdaptiveSpec spec{batch.spec, !timeline.stops.empty(), timeline.max_step < timeline.resolution.extent.longest,
                          rtol.size() > 1 || atol.size() > 1};

  std::vector<double> head(flags);
  for (int i = 0; i < batch.spec.equations && spec.lists_tolerances; ++i) {
    head.insert(head.end(), {rtol[i % rtol.size()], atol[i % atol.size()]});
  }
  Arguments settings;
  settings.reserve(16);
  CurrentLeg::pack(batch, head, settings);
  TimeList::pack(batch.spec, timeline.outputs, head, settings);
  const std::int64_t logs_start = std::ssize(head) + kept_values(batch.spec) * batch.threads();
  const std::int64_t logs_length = EventLog::length(batch.spec, batch.max_events) * batch.systems();
  settings.insert(settings.end(),
                  {logs_start, batch.max_events, std::ssize(head), timeline.dt,
                   std::min(timeline.max_step, never(batch.spec.dtype)), rtol[0], atol[0], timeline.step_limit});

  const Array work = batch.make_work(logs_start + logs_length);
  if (head.size() > flags) upload_reals(batch.part_of(work, 0, std::ssize(head)), head);
  if (logs_length > 0) EventLog::clear(batch, batch.part_of(work, logs_start, logs_length));

  bool ran_out = false;
  Pacer pacer(batch);
  for (bool resumes = false;; resumes = true) {
    const double stamp = new_stamp();
    Arguments arguments = batch.arguments(work, resumes);
    arguments.insert(arguments.end(), settings.begin(), settings.end());
    arguments.insert(arguments.end(), {pacer.steps(), stamp});
    Kernel("ode_adaptive", adaptive_kernel).launch(device, spec, batch.workgroups(), arguments);
    if (!resumes && confirm && !confirm()) return Ending::dropped;
    if (device.info().offline) break;
    const std::vector<double> raised = download_reals(batch.part_of(work, 0, flags));
    ran_out |= raised[out_of_steps_flag] == stamp;
    if (raised[running_flag] != stamp) break;
    pacer.adapt();
    if (batch.progress) batch.progress(fraction_done(batch.solution));
  }
  if (logs_length > 0) EventLog::copy_out(batch, batch.part_of(work, logs_start, logs_length));
  return ran_out ? Ending::out_of_steps : Ending::finished;
}

}  // namespace warploom::ops::ode
