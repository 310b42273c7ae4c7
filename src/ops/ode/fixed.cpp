// Fixed steps. The host lays out the grid as bursts of equal steps, so a thread's inner loop is arithmetic alone.
#include <algorithm>

#include "ops/ode/batch.hpp"
#include "runtime/choice.hpp"

namespace warploom::ops::ode {
namespace {

using namespace kernel;

constexpr int bursts_per_launch = 2048;

struct FixedSpec {
  BatchSpec batch;
  /// Whether a burst may have several steps.
  bool long_bursts = false;
  bool has_stops = false;
  int unroll = 1;
  /// Scales::positions.
  std::vector<int> scale_of;
  auto operator<=>(const FixedSpec&) const = default;
};

/// A FixedGrid::Burst as the kernel reads it.
struct BurstRow {
  static constexpr int length = 7;

  static void append(std::vector<double>& rows, const FixedGrid::Burst& burst, int outputs_end) {
    rows.insert(rows.end(), {burst.start, burst.end, burst.size, burst.leg.earliest, burst.leg.latest,
                             static_cast<double>(burst.steps), static_cast<double>(outputs_end)});
  }

  BurstRow(const System& system, const Expr& row)
      : start(system.load(row * length)),
        end(system.load(row * length + 1)),
        size(system.load(row * length + 2)),
        earliest(system.load(row * length + 3)),
        latest(system.load(row * length + 4)),
        steps(cast(system.load(row * length + 5), int32)),
        outputs_end(cast(system.load(row * length + 6), int32)) {}

  /// Times come from counting steps, and so do not drift.
  Expr time(const Expr& step, double c = 0) const {
    const Expr whole = cast(step, size.dtype());
    return fma(c == 0 ? whole : whole + c, size, start);
  }

  Expr start, end, size, earliest, latest, steps, outputs_end;
};

class FixedKernel {
 public:
  explicit FixedKernel(const FixedSpec& spec) : spec_(spec), system_(spec.batch) {
    const DType dtype = spec.batch.dtype;
    for (int i = 0; i <= std::ranges::max(spec.scale_of); ++i) {
      scales_.push_back(i == 0 ? constant(1, dtype) : scalar("scale" + std::to_string(i), dtype));
      for (int sum = 0; sum < tableau_.stages(); ++sum) {
        dt_factors_.push_back(scalar("dt_factor" + std::to_string(dt_factors_.size()), dtype));
      }
    }
  }

  void trace() {
    const auto resume = [&] {
      system_.time = BurstRow(system_, 0).start;
      system_.next_output = first_output_;
    };
    const auto start = [&] {
      if (spec_.batch.has_outputs) system_.emit_until(first_output_, read(system_.y));
    };
    system_.run({.start = start, .resume = resume, .advance = [&] { advance(); }});
  }

 private:
  Expr scaled(const Expr& x, int equation) const { return x * scales_[spec_.scale_of[equation]]; }

  Step whole_step(const BurstRow& burst, const Expr& number) const {
    return step(burst, number,
                [&](int sum, int equation) { return dt_factors_[spec_.scale_of[equation] * tableau_.stages() + sum]; });
  }

  Step step(const BurstRow& burst, const Expr& number, const StepFactors& factors) const {
    const auto time = [&](double c) {
      const Expr exact = burst.time(number, c);
      const Expr early_enough = spec_.has_stops || c == 1 ? kernel::min(exact, burst.latest) : exact;
      return spec_.has_stops ? kernel::max(early_enough, burst.earliest) : early_enough;
    };
    const Slope f = [&](const Point& at) { return system_.f(at); };
    return take_step(tableau_, {f, spec_.batch.inlining, time, factors}, read(system_.y));
  }

  /// Leaves the system's state as it was, and gives the burst's last step.
  Step run_burst(const BurstRow& burst) const {
    const Exprs before = read(system_.y);
    if (spec_.long_bursts) {
      for (const Expr number : loop(0, burst.steps - 1, 1, {.unroll = spec_.unroll})) {
        assign(system_.y, whole_step(burst, number).y);
      }
    }
    // Only a burst's last step can be shorter than dt.
    const StepFactors factors = step_factors(tableau_, system_.direction * burst.size);
    Step last = step(burst, burst.steps - 1, [&](int sum, int i) { return scaled(factors(sum, i), i); });
    for (Exprs& slope : last.k) {
      for (int i = 0; i < spec_.batch.equations; ++i) slope[i] = scaled(slope[i], i);
    }
    assign(system_.y, before);
    return last;
  }

  void advance() const {
    Var<int> failed_row(-1, "failed_row");
    for (const Expr row : loop(0, bursts_, 1, {.unroll = 1})) {
      const BurstRow burst(system_, row);
      const Step last = run_burst(burst);
      // A state that is not finite stays so, and thus one test serves for the whole burst.
      const Expr failed = !all_finite(last.y);
      failed_row = select(failed, row, -1);
      break_if(failed);
      assign(system_.y, last.y);
      system_.time = burst.end;
      system_.steps += burst.steps;
      if (spec_.batch.has_outputs) emit_outputs(burst, last);
    }
    system_.status = select(failed_row >= 0, code(Status::not_finite), closing_status_);
    if (spec_.long_bursts) when(failed_row >= 0, [&] { find_last_finite_state(BurstRow(system_, failed_row)); });
  }

  void emit_outputs(const BurstRow& burst, const Step& last) const {
    loop_while([&] { return system_.next_output < burst.outputs_end; },
               [&] {
                 const Expr offset = system_.load(bursts_ * BurstRow::length + system_.next_output - first_output_);
                 system_.emit(interpolate(tableau_, last, system_.direction * burst.size, offset));
               });
  }

  void find_last_finite_state(const BurstRow& burst) const {
    for (const Expr number : loop(0, burst.steps - 1, 1, {.unroll = 1})) {
      const Step taken = whole_step(burst, number);
      break_if(!all_finite(taken.y));
      assign(system_.y, taken.y);
      system_.time = burst.time(number + 1);
      system_.steps += 1;
    }
  }

  const FixedSpec& spec_;
  const Tableau& tableau_ = tableau_of(spec_.batch.method);
  System system_;
  Expr bursts_ = scalar("bursts", int32);
  Expr first_output_ = scalar("first_output", int32);
  Expr closing_status_ = scalar("closing_status", int32);
  Exprs scales_;
  /// For each scale, the `step_factors` of dt. As arguments they take no register, so a multiply-add reads two and not
  /// three.
  Exprs dt_factors_;
};

void fixed_kernel(const FixedSpec& spec) { FixedKernel(spec).trace(); }

}  // namespace

void solve_fixed(const Batch& batch, const Scales& scales) {
  const Timeline& timeline = batch.timeline;
  const Device device = batch.device();
  // Beside a costly step, a test after each is nothing, and long bursts would need a second copy of its code.
  const int cost = batch.spec.step_cost();
  const int burst_steps = runtime::choose("ode.burst", cost <= 1000 ? 1024 : 1, {1, 256, 1024});
  // Measured on an H100 with the Lorenz system.
  const int turns = batch.spec.dtype == float64 && cost <= 100 ? 16 : 8;
  const int unroll = runtime::choose("ode.unroll", cost <= 200 && device.info().is_gpu ? turns : 1, {1, 2, 4, 8, 16});
  const FixedSpec spec{batch.spec, burst_steps > 1, !timeline.stops.empty(), unroll, scales.positions};

  const Array work = batch.make_work(std::int64_t{bursts_per_launch} * BurstRow::length + std::ssize(timeline.outputs));
  // Steps round by their place in a burst, so bursts depend on the problem alone, and launches take them whole.
  const int longest_burst = std::min(burst_steps, Pacer::estimate(batch));
  FixedGrid grid(timeline);
  Pacer pacer(batch);
  for (bool resumes = false;; resumes = true) {
    const int first_output = grid.next_output();
    std::vector<double> rows;
    std::vector<double> offsets;
    int bursts = 0;
    double reached = timeline.start;
    for (int left = pacer.steps(); left > 0 && bursts < bursts_per_launch && !grid.outcome(); ++bursts) {
      const FixedGrid::Burst burst = grid.next(longest_burst);
      BurstRow::append(rows, burst, grid.next_output());
      offsets.insert(offsets.end(), burst.offsets.begin(), burst.offsets.end());
      left -= burst.steps;
      reached = burst.end;
    }
    rows.insert(rows.end(), offsets.begin(), offsets.end());
    upload_reals(batch.part_of(work, 0, std::ssize(rows)), rows);

    const std::optional<Status> outcome = grid.outcome();
    Arguments arguments = batch.arguments(work, resumes);
    arguments.insert(arguments.end(), {bursts, first_output, outcome ? code(*outcome) : running});
    for (const double scale : scales.values) {
      if (scale != 1) arguments.emplace_back(scale);
      for (const double weight : leading_weights(tableau_of(timeline.method))) {
        arguments.emplace_back(timeline.direction * timeline.dt * weight * scale);
      }
    }
    Kernel("ode_fixed", fixed_kernel).launch(device, spec, batch.workgroups(), arguments);
    if (outcome || device.info().offline) return;

    synchronize(device);
    pacer.adapt();
    if (batch.progress) batch.progress(timeline.fraction(reached));
  }
}

}  // namespace warploom::ops::ode
