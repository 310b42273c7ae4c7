#include "ops/ode/batch.hpp"

#include <algorithm>
#include <utility>

#include "runtime/choice.hpp"
#include "warploom/kernel/workgroup.hpp"

namespace warploom::ops::ode {

using namespace kernel;

int BatchSpec::step_cost() const {
  const int stages = tableau_of(method).stages();
  return stages * (f_cost + equations * stages / 2);
}

Array Batch::make_work(std::int64_t length) const {
  Array work = empty({tables.length() + length}, {spec.dtype, device()});
  tables.write(work);
  return work;
}

void Batch::upload(const Array& work, std::span<const double> values) const {
  if (values.empty()) return;
  upload_reals(work.slice(0, tables.length(), tables.length() + std::ssize(values)), values);
}

Arguments Batch::arguments(const Array& work, bool resumes) const {
  Arguments list;
  list.reserve(32);
  const auto add_rows = [&](const Array& x) {
    const auto stride = [&](int axis) { return x.shape(axis) == 1 ? 0 : x.stride(axis); };
    list.insert(list.end(), {x, stride(0), stride(1)});
  };
  add_rows(y0);
  if (spec.parameters > 0) add_rows(params);
  list.insert(list.end(), {work, solution.y, solution.t, solution.steps, solution.status, tables.length(), systems(),
                           static_cast<int>(resumes), timeline.direction, timeline.origin, timeline.start,
                           timeline.end(), timeline.span.t1});
  if (spec.has_outputs) {
    const Array& ys = solution.ys;
    list.insert(list.end(), {ys, ys.stride(0), ys.stride(1), timeline.initial_outputs, ys.shape(1)});
  }
  return list;
}

void System::Rows::declare(const std::string& name, DType dtype) {
  buffer = input(name, dtype);
  row_stride = scalar(name + "_row_stride", int32);
  column_stride = scalar(name + "_column_stride", int32);
}

Exprs System::Rows::load(const Expr& row, int length) const {
  Exprs values;
  for (int i = 0; i < length; ++i) values.push_back(buffer.load(row * row_stride + i * column_stride));
  return values;
}

System::System(const BatchSpec& spec)
    : y(make_vars(spec.equations, constant(0, spec.dtype), "state")),
      time(constant(0, spec.dtype), "now"),
      spec_(spec) {
  set_workgroup_size(spec.threads);
  // Left to itself, ptxas may answer a system that does not fit with 32 registers and ten times the spills.
  if (spec.equations * itemsize(spec.dtype) > 96) set_resident_workgroups(1);
  index = global_id();
  y0_.declare("initial", spec.dtype);
  if (spec.parameters > 0) params_.declare("params", spec.dtype);
  work_ = output("work", spec.dtype);
  y_ = output("y", spec.dtype);
  t_ = output("t", spec.dtype);
  steps_ = output("step_counts", int32);
  status_ = output("statuses", int32);
  work_start_ = scalar("work_start", int32);
  count_ = scalar("systems", int32);
  resumes_ = scalar("resumes", int32) != 0;
  direction = scalar("direction", spec.dtype);
  origin_ = scalar("origin", spec.time_dtype);
  start_ = scalar("start", spec.dtype);
  end = scalar("end", spec.dtype);
  t1_ = scalar("t1", spec.dtype);
  if (!spec.has_outputs) return;
  ys_ = output("ys", spec.dtype);
  ys_system_stride_ = scalar("ys_system_stride", int32);
  ys_time_stride_ = scalar("ys_time_stride", int32);
  initial_outputs_ = scalar("initial_outputs", int32);
  outputs_ = scalar("outputs", int32);
}

void System::run(const Phases& phases) {
  const auto emit_until = [&](const Expr& limit, const Exprs& state) {
    if (spec_.has_outputs) loop_while([&] { return next_output < limit; }, [&] { emit(state); });
  };
  const auto begin = [&] {
    assign(y, y0_.load(index, spec_.equations));
    time = start_;
    emit_until(initial_outputs_, read(y));
    phases.start();
  };
  const auto carry_on = [&] {
    load_progress();
    phases.resume();
  };

  status = select(index < count_, running, code(Status::done));
  when(resumes_ & (index < count_), [&] { status = status_.load(index); });
  when(status == running, [&] {
    p_ = params_.load(index, spec_.parameters);
    when(resumes_, carry_on).otherwise(begin);
    phases.advance();
    when(status > code(Status::done), [&] {
      emit_until(outputs_, Exprs(spec_.equations, constant(std::numeric_limits<double>::quiet_NaN(), spec_.dtype)));
    });
    store_progress();
  });
}

void System::load_progress() const {
  for (int i = 0; i < spec_.equations; ++i) y[i] = y_.load(index * spec_.equations + i);
  steps = steps_.load(index);
}

void System::store_progress() const {
  for (int i = 0; i < spec_.equations; ++i) y_.store(index * spec_.equations + i, y[i]);
  t_.store(index, select(time >= end, t1_, cast(callers_time(time), spec_.dtype)));
  steps_.store(index, steps);
  status_.store(index, status);
}

Expr System::callers_time(const Expr& at) const {
  return fma(cast(direction, spec_.time_dtype), cast(at, spec_.time_dtype), origin_);
}

Exprs System::f(const Expr& at, const Exprs& state) const {
  Exprs arguments{callers_time(at)};
  arguments.insert(arguments.end(), state.begin(), state.end());
  arguments.insert(arguments.end(), p_.begin(), p_.end());
  return spec_.f(arguments, std::span(&work_, 1));
}

void System::emit(const Exprs& state) const {
  const Expr first = index * ys_system_stride_ + next_output * ys_time_stride_;
  for (int i = 0; i < spec_.equations; ++i) ys_.store(first + i, state[i]);
  next_output += 1;
}

Expr all_finite(const Exprs& values) {
  Expr all = constant(true, bool_);
  for (const Expr& value : values) all = all & isfinite(value);
  return all;
}

namespace {

constexpr double launch_seconds = 0.1;

int most_steps(const DeviceInfo& info) {
  // Half of a loop limit is kept for the outputs. A step enters several loops, and f may have some of its own.
  return info.max_loop_iterations == 0 ? 1 << 24 : static_cast<int>(info.max_loop_iterations / 32);
}

}  // namespace

int Pacer::estimate(const Batch& batch) {
  const DeviceInfo& info = batch.device().info();
  const double lanes = info.is_gpu ? 64.0 * std::max(info.compute_units, 8) : 2.0 * info.compute_units;
  const double turns = std::max(static_cast<double>(batch.systems()) / lanes, 16.0);
  const double slowdown = info.is_gpu && batch.spec.dtype == float64 ? 8 : 1;
  const double seconds_per_step = 1e-9 * batch.spec.step_cost() * turns * slowdown;
  return static_cast<int>(std::clamp<double>(launch_seconds / seconds_per_step, 1, most_steps(info)));
}

Pacer::Pacer(const Batch& batch) : steps_(estimate(batch)), most_steps_(most_steps(batch.device().info())) {
  if (const int forced = runtime::choose("ode.steps_per_launch", 0, {0, 1, 7, 100})) steps_ = most_steps_ = forced;
}

void Pacer::adapt() {
  const auto now = std::chrono::steady_clock::now();
  const double seconds = std::chrono::duration<double>(now - std::exchange(began_, now)).count();
  const double factor = std::clamp(launch_seconds / seconds, 0.5, 4.0);
  steps_ = static_cast<int>(std::clamp<double>(steps_ * factor, 1, most_steps_));
}

}  // namespace warploom::ops::ode
