// Adaptive steps. Each thread runs the whole controller for its own system.
#include <algorithm>
#include <cmath>

#include "ops/ode/batch.hpp"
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
  /// Each equation has its own, in the work buffer.
  bool lists_tolerances = false;
  auto operator<=>(const AdaptiveSpec&) const = default;
};

// The kernel's part of the work buffer holds, in order:
//   - the number of the last launch that left a system running;
//   - rtol and atol for each equation, if they are listed;
//   - the end, earliest and latest time of each leg, if there are stops;
//   - the output times, and one that is never reached;
//   - for each system, the values that it keeps between launches.
constexpr int tolerances_start = 1;
constexpr int leg_length = 3;
/// Beside the slope.
constexpr int kept_values = 5;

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
    const Expr ratio = values[i] * factor * approximate_reciprocal(scales[i]);
    sum = i == 0 ? ratio * ratio : fma(ratio, ratio, sum);
  }
  return sum;
}

class AdaptiveKernel {
 public:
  explicit AdaptiveKernel(const AdaptiveSpec& spec) : spec_(spec), system_(spec.batch) {}

  void trace() {
    system_.run({.start = [&] { start(); }, .resume = [&] { resume(); }, .advance = [&] { advance(); }});
  }

 private:
  /// What an error in each equation is measured against.
  Exprs scales(const Exprs& before, const Exprs& after) const {
    Exprs result;
    for (int i = 0; i < equations_; ++i) {
      const Expr rtol = spec_.lists_tolerances ? system_.load(tolerances_start + 2 * i) : rtol_;
      const Expr atol = spec_.lists_tolerances ? system_.load(tolerances_start + 2 * i + 1) : atol_;
      result.push_back(fma(kernel::max(abs(before[i]), abs(after[i])), rtol, atol));
    }
    return result;
  }

  Expr smallest_step() const {
    const SmallestStep smallest(dtype_);
    return fma(abs(system_.time.get()), smallest.relative, smallest.absolute);
  }
  Expr bounded(const Expr& size) const { return kernel::min(kernel::max(size, smallest_step()), max_step_); }

  Expr stop() const { return spec_.has_stops ? leg_end_.get() : end_; }

  void load_leg() const {
    if (!spec_.has_stops) return;
    const Expr first = legs_start_ + leg_ * leg_length;
    leg_end_ = system_.load(first);
    earliest_ = system_.load(first + 1);
    latest_ = system_.load(first + 2);
  }
  void load_output_time() const {
    if (spec_.batch.has_outputs) output_time_ = system_.load(outputs_start_ + system_.next_output);
  }

  Expr mean_square(const Exprs& values, const Exprs& y, const Expr& factor = 1) const {
    return scaled_squares(values, scales(y, y), factor) * (1.0 / equations_);
  }

  /// The length of an Euler step that changes y by about 1%.
  Expr trial_step(const Exprs& y, const Exprs& slope) const {
    const Expr size = mean_square(y, y);
    const Expr speed = mean_square(slope, y);
    const Expr guess = rough_power(0.01, size * approximate_reciprocal(speed), 0.5);
    const Expr is_usable = (size >= 1e-10) & (speed >= 1e-10) & isfinite(size + speed);
    return kernel::min(select(is_usable, guess, 1e-6), stop() - system_.time);
  }

  /// Hairer's rule: the step whose error would be about 1% of the tolerance, going by the slope after a trial step.
  Expr first_step(const Exprs& y, const Exprs& slope, const Expr& trial, Exprs change) const {
    for (int i = 0; i < equations_; ++i) change[i] = change[i] - slope[i];
    const Expr speed = mean_square(slope, y);
    const Expr bend = mean_square(change, y, approximate_reciprocal(trial));
    const Expr fastest = kernel::max(speed, bend);
    const Expr suited = select(fastest <= 1e-30, kernel::max(trial * 1e-3, 1e-6),
                               rough_power(std::pow(0.01, control::exponent), fastest, -control::exponent / 2));
    return select(isfinite(speed + bend), kernel::min(100 * trial, suited), trial);
  }

  void start() const {
    load_leg();
    const Exprs y = read(system_.y);
    const auto next = [&](std::span<const Exprs> known) {
      if (known.empty()) return Point{system_.time, y};
      size_ = trial_step(y, known[0]);
      Point probe{system_.time + size_, {}};
      for (int i = 0; i < equations_; ++i) probe.state.push_back(fma(system_.direction * size_, known[0][i], y[i]));
      return probe;
    };
    std::vector<Exprs> slopes;
    evaluate_in_turn(f_, spec_.batch.inlining, 2, y, next, slopes);
    const Exprs& slope = slopes[0];
    assign(slope_, slope);
    size_ = bounded(select(dt_ == 0, first_step(y, slope, size_, slopes[1]), dt_));
    system_.status = select(system_.time >= end_, code(Status::done),
                            select(all_finite(y) & all_finite(slope), running, code(Status::not_finite)));
  }

  /// Calls `visit` on each variable that lasts between launches, with its place. The slope is among them, since f
  /// computed elsewhere in the kernel might round differently.
  void each_kept(const std::function<void(const Variable&, const Expr&)>& visit) const {
    std::vector<const Variable*> kept{&system_.time, &size_, &growth_limit_};
    if (spec_.has_stops) kept.push_back(&leg_);
    if (spec_.batch.has_outputs) kept.push_back(&system_.next_output);
    for (const Variable& component : slope_) kept.push_back(&component);
    const Expr first = kept_start_ + system_.index * (kept_values + equations_);
    for (int i = 0; i < std::ssize(kept); ++i) visit(*kept[i], first + i);
  }

  void resume() const {
    each_kept([&](const Variable& kept, const Expr& place) { kept = cast(system_.load(place), kept.dtype()); });
    load_leg();
  }

  void advance() const {
    load_output_time();
    // The loop counts attempts alone. All are taken for steps at first, and what is rejected or left is given back.
    attempts_left_ = select(system_.status == running, kernel::min(attempts_, step_limit_ - system_.steps), 0);
    system_.steps += attempts_left_;
    loop_while([&] { return (attempts_left_ > 0) & (system_.time < end_); },
               [&] {
                 attempts_left_ -= 1;
                 attempt_step();
               });
    system_.steps -= attempts_left_;
    when(system_.status == running, [&] {
      system_.status = select(system_.time >= end_, code(Status::done),
                              select(system_.steps >= step_limit_, code(Status::out_of_steps), running));
    });
    when(system_.status == running, [&] {
      each_kept([&](const Variable& kept, const Expr& place) { system_.store(place, kept.get()); });
      system_.store(0, launch_);
    });
  }

  void attempt_step() const {
    const Expr from = system_.time;
    const Expr to = kernel::min(from + size_, stop());
    // The step is what time really advances by, after rounding.
    const Expr size = (target().capabilities.exact_fma ? to : opaque(to)) - from;
    const Expr h = system_.direction * size;
    const Exprs y = read(system_.y);
    const auto time = [&](double c) { return c == 1 ? to : fma(size, c, from); };
    const Step step = take_step(tableau_, {f_, spec_.batch.inlining, time, step_factors(tableau_, h)}, y, read(slope_));

    // The error's mean square, times the number of equations.
    const WeightedSum estimate(tableau_.error, step.k);
    const Exprs scale = scales(y, step.y);
    const Expr error = scaled_squares(estimate.terms, scale, size * estimate.factor);
    // A state that overflows has an infinite scale, which would hide its error.
    Expr witness = error;
    for (const Expr& each : scale) witness = witness + each;
    const Expr is_finite = isfinite(witness);

    const double safety = control::safety * std::pow(equations_, control::exponent / 2);
    const Expr ideal = kernel::max(rough_power(safety, error, -control::exponent / 2), control::least_factor);
    const Expr next_size = size * select(is_finite, kernel::min(ideal, growth_limit_), control::least_factor);

    when(is_finite & (error <= equations_), [&] { accept(step, to, size, next_size); }).otherwise([&] {
      reject(next_size, is_finite);
    });
  }

  void reject(const Expr& next_size, const Expr& is_finite) const {
    // Time may have rounded the step up, and could do so for ever if the next went by that alone.
    size_ = kernel::min(next_size, size_ * control::safety);
    growth_limit_ = 1;
    system_.steps -= 1;
    when(size_ < smallest_step(), [&] {
      system_.status = select(is_finite, code(Status::step_too_small), code(Status::not_finite));
      system_.steps -= attempts_left_;
      attempts_left_ = 0;
    });
  }

  void accept(const Step& step, const Expr& to, const Expr& size, const Expr& next_size) const {
    if (spec_.batch.has_outputs) {
      loop_while([&] { return output_time_ <= to; },
                 [&] {
                   const Expr offset = (output_time_ - to) * approximate_reciprocal(size);
                   system_.emit(interpolate(tableau_, step, system_.direction * size, offset));
                   load_output_time();
                 });
    }
    assign(system_.y, step.y);
    assign(slope_, step.k.back());
    system_.time = to;
    growth_limit_ = control::greatest_factor;
    const Expr wanted = size_;
    size_ = bounded(next_size);
    if (!spec_.has_stops) return;
    when((to >= leg_end_) & (to < end_), [&] {
      leg_ += 1;
      load_leg();
      assign(slope_, f_({to, step.y}));
      // A step that was cut short to land says little about the next.
      size_ = kernel::max(size_, wanted);
    });
  }

  const AdaptiveSpec& spec_;
  const Tableau& tableau_ = tableau_of(spec_.batch.method);
  DType dtype_ = spec_.batch.dtype;
  int equations_ = spec_.batch.equations;
  System system_;
  Slope f_ = [this](const Point& at) {
    return system_.f(spec_.has_stops ? kernel::max(kernel::min(at.time, latest_), earliest_) : at.time, at.state);
  };

  Expr end_ = system_.end;
  Expr dt_ = scalar("dt", dtype_);
  Expr max_step_ = scalar("max_step", dtype_);
  Expr rtol_ = scalar("rtol", dtype_);
  Expr atol_ = scalar("atol", dtype_);
  Expr step_limit_ = scalar("step_limit", int32);
  Expr legs_start_ = scalar("legs_start", int32);
  Expr outputs_start_ = scalar("outputs_start", int32);
  Expr kept_start_ = scalar("kept_start", int32);
  Expr attempts_ = scalar("attempts", int32);
  Expr launch_ = scalar("launch", dtype_);

  Expr zero_ = constant(0, dtype_);
  Vars slope_ = make_vars(equations_, zero_, "slope");
  Var<> size_{zero_, "step_size"};
  /// 1 right after a rejected step.
  Var<> growth_limit_{constant(control::greatest_factor, dtype_), "growth_limit"};
  Var<> output_time_{zero_, "output_time"};
  Var<int> attempts_left_{0, "attempts_left"};
  Var<int> leg_{0, "leg"};
  Var<> leg_end_{zero_, "leg_end"};
  Var<> earliest_{zero_, "earliest"};
  Var<> latest_{zero_, "latest"};
};

void adaptive_kernel(const AdaptiveSpec& spec) { AdaptiveKernel(spec).trace(); }

/// The mean over the systems, in which those that have ended count as complete.
double fraction_done(const Batch& batch) {
  static const auto mean_fraction =
      fuse([](const Expr& t, const Expr& status, const Expr& t0,
              const Expr& length) { return mean(where(status == running, clip((t - t0) / length, 0, 1), 1)); },
           "ode_progress");
  const Timeline& timeline = batch.timeline;
  return mean_fraction(batch.solution.t, batch.solution.status, timeline.span.t0, timeline.span.t1 - timeline.span.t0)
      .item<double>();
}

}  // namespace

void solve_adaptive(const Batch& batch, const Tolerances& tolerances) {
  const Timeline& timeline = batch.timeline;
  const Device device = batch.device();
  const auto& [rtol, atol] = tolerances;
  const AdaptiveSpec spec{batch.spec, timeline.has_stops, rtol.size() > 1 || atol.size() > 1};
  // Shader compilers need not keep infinities.
  const double never =
      batch.spec.dtype == float32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();

  std::vector<double> head(tolerances_start);
  for (int i = 0; i < batch.spec.equations && spec.lists_tolerances; ++i) {
    head.insert(head.end(), {rtol[i % rtol.size()], atol[i % atol.size()]});
  }
  const std::int64_t legs_start = std::ssize(head);
  if (spec.has_stops) {
    for (const Leg& leg : timeline.legs) head.insert(head.end(), {leg.end, leg.earliest, leg.latest});
  }
  const std::int64_t outputs_start = std::ssize(head);
  head.insert(head.end(), timeline.outputs.begin(), timeline.outputs.end());
  head.push_back(never);
  const Array work = batch.make_work(std::ssize(head) + (kept_values + batch.spec.equations) * batch.systems());
  batch.upload(work, head);

  Pacer pacer(batch);
  // Launches are numbered 1, 2, 1, ...: enough to tell each from the one before, with no flag to clear.
  for (int launches = 0;; ++launches) {
    const int number = 1 + launches % 2;
    Arguments arguments = batch.arguments(work, launches > 0);
    arguments.insert(arguments.end(),
                     {timeline.dt, std::min(timeline.max_step, never), rtol[0], atol[0], timeline.step_limit,
                      legs_start, outputs_start, std::ssize(head), pacer.steps(), number});
    Kernel("ode_adaptive", adaptive_kernel).launch(device, spec, batch.workgroups(), arguments);
    if (device.info().offline || work.select(0, batch.tables.length()).item<int>() != number) return;
    pacer.adapt();
    if (batch.progress) batch.progress(fraction_done(batch));
  }
}

}  // namespace warploom::ops::ode
