#include "ops/ode/batch.hpp"

#include <algorithm>
#include <utility>

#include "core/require.hpp"
#include "ops/ode/lu.hpp"
#include "runtime/choice.hpp"
#include "warploom/kernel/approximate.hpp"
#include "warploom/kernel/workgroup.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::ode {

using namespace kernel;

int BatchSpec::stage_cost() const {
  // A derivative costs about twice its function, and a sparse solve about as much as f.
  const int slope = f.cost() * (has_columns ? 3 : 1);
  if (!tableau_of(method).is_implicit()) return slope;
  return 2 * slope + (has_dense_lu ? 2 * equations * states() : 0);
}

int BatchSpec::step_cost() const {
  const int stages = tableau_of(method).stages();
  int cost =
      stages * (stage_cost() + states() * stages / 2) + (has_dense_lu ? equations * equations * equations / 2 : 0);
  for (const EventSpec& event : events) cost += 8 * (event.g.cost() + 4 * states());
  return cost;
}

int BatchSpec::step_iterations() const {
  const Tableau& tableau = tableau_of(method);
  // Beside the stages: a Jacobian, checks of the interpolant, and slopes after a stop or an event.
  const int evaluations = tableau.stages() + (tableau.is_implicit() ? 4 : 0) + (events.empty() ? 1 : 6);
  const int derivatives = !has_columns ? 1 : tableau.is_implicit() ? 4 : 2;
  int iterations = evaluations * (1 + derivatives * f.iterations()) + 24;
  if (has_dense_lu) iterations += dense_iterations(equations, evaluations * (has_columns ? 2 : 1));
  for (const EventSpec& event : events) {
    iterations += 80 * (1 + static_cast<int>(events.size()) * event.g.iterations()) + 4 * event.action.iterations();
  }
  return iterations;
}

std::int64_t Batch::matrices_length() const {
  return spec.has_dense_lu ? workgroups() * spec.threads * dense_length(spec.equations) : 0;
}

Array Batch::make_work(std::int64_t length) const {
  Array work = empty({tables.length(systems()) + length + matrices_length()}, {spec.dtype, device()});
  tables.write(work, first_system, systems());
  return work;
}

Array Batch::part_of(const Array& work, std::int64_t first, std::int64_t length) const {
  const std::int64_t start = tables.length(systems()) + first;
  return work.slice(0, start, start + length);
}

Arguments Batch::arguments(const Array& work, bool resumes) const {
  Arguments list;
  list.reserve(48);
  const auto add_rows = [&](const Array& x) {
    const auto stride = [&](int axis) { return x.shape(axis) == 1 ? 0 : x.stride(axis); };
    list.insert(list.end(), {x, stride(0), stride(1)});
  };
  add_rows(y0);
  if (spec.parameters > 0) add_rows(params);
  list.insert(list.end(), {work, solution.y, solution.t, solution.steps, solution.status, tables.length(0),
                           tables.own_length(), tables.length(systems()), threads(), static_cast<int>(resumes)});
  if (spec.has_dense_lu) list.emplace_back(work.size() - matrices_length());
  if (!spec.has_own_spans) {
    list.insert(list.end(), {timeline.direction, timeline.origin, timeline.start, timeline.end(), timeline.span.t1});
  }
  if (spec.has_outputs) {
    const Array ys = timeline.outputs_fall ? flip(solution.ys, 1) : solution.ys;
    list.insert(list.end(), {ys, ys.stride(0), ys.stride(1), ys.shape(1)});
  }
  return list;
}

void System::Rows::declare(const std::string& name, DType dtype) {
  buffer = input(name, dtype);
  row_stride = scalar(name + "_row_stride", int32);
  column_stride = scalar(name + "_column_stride", int32);
}

Expr System::Rows::load(const Expr& row, const Expr& column) const {
  return buffer.load(row * row_stride + column * column_stride);
}

Exprs System::Rows::load_row(const Expr& row, int length) const {
  Exprs values;
  for (int i = 0; i < length; ++i) values.push_back(load(row, i));
  return values;
}

System::System(const BatchSpec& spec)
    : spec(spec), y(make_vars(spec.states(), constant(0, spec.dtype), "state")), time(constant(0, spec.dtype), "now") {
  set_workgroup_size(spec.threads);
  // Left to itself, ptxas may answer a system that does not fit with 32 registers and ten times the spills.
  if (spec.states() * itemsize(spec.dtype) > (tableau_of(spec.method).is_implicit() ? 32 : 96)) {
    set_resident_workgroups(1);
  }
  index = global_id();
  row_ = index / spec.columns();
  y0_.declare("initial", spec.dtype);
  if (spec.parameters > 0) params_.declare("params", spec.dtype);
  work = output("work", spec.dtype);
  y_ = output("y", spec.dtype);
  t_ = output("t", spec.dtype);
  steps_ = output("step_counts", int32);
  status_ = output("statuses", int32);
  const Expr own_tables_start = scalar("own_tables_start", int32);
  const Expr own_tables_length = scalar("own_tables_length", int32);
  work_start_ = scalar("work_start", int32);
  count_ = scalar("threads", int32);
  resumes_ = scalar("resumes", int32) != 0;
  own_tables_ = own_tables_start + select(index < count_, row_, 0) * own_tables_length;
  if (spec.has_dense_lu) matrices_start_ = scalar("matrices_start", int32);
  if (spec.has_own_spans) {
    load_own_span();
  } else {
    direction = scalar("direction", spec.dtype);
    origin = scalar("origin", spec.time_dtype);
    start = scalar("start", spec.dtype);
    end = scalar("end", spec.dtype);
    t1_ = scalar("t1", spec.dtype);
  }
  if (!spec.has_outputs) return;
  ys_ = output("ys", spec.dtype);
  ys_system_stride_ = scalar("ys_system_stride", int32);
  ys_time_stride_ = scalar("ys_time_stride", int32);
  outputs = scalar("outputs", int32);
}

// As Timeline does for a span that all share.
void System::load_own_span() {
  const Expr t0 = work.load(own_tables_);
  t1_ = work.load(own_tables_ + 1);
  const Expr t0_low = spec.splits_times ? work.load(own_tables_ + 2) : Expr();
  const Expr t1_low = spec.splits_times ? work.load(own_tables_ + 3) : Expr();
  const Expr length = spec.splits_times ? opaque(t1_ - t0) + opaque(t1_low - t0_low) : t1_ - t0;
  const Expr is_far = abs(t0) > far_from_zero * abs(length);
  direction = select(length < 0, -1, constant(1, spec.dtype));
  origin_high_ = select(is_far, t0, 0);
  origin = cast(origin_high_, spec.time_dtype);
  if (spec.splits_times) {
    origin_low_ = select(is_far, t0_low, 0);
    origin = origin + origin_low_;
  }
  start = own_time(t0, t0_low);
  end = own_time(t1_, t1_low);
}

Expr System::own_time(const Expr& high, const Expr& low) const {
  const Expr rough = opaque(high - origin_high_);
  return direction * (spec.splits_times ? opaque(rough + opaque(low - origin_low_)) : rough);
}

Expr System::callers_time(const Expr& at) const {
  return fma(cast(direction, spec.time_dtype), cast(at, spec.time_dtype), origin);
}

Expr System::reported_time(const Expr& at) const { return select(at >= end, t1_, cast(callers_time(at), spec.dtype)); }

Expr System::smallest_step() const {
  const SmallestStep smallest(spec.dtype);
  return fma(abs(time.get()), smallest.relative, smallest.absolute);
}

Expr System::matrix() const {
  return matrices_start_ + group_id() * (spec.threads * dense_length(spec.equations)) + local_id();
}

void System::load_model() {
  const Expr column = spec.has_columns ? index % spec.columns() : Expr();
  model_.emplace(spec.f, spec.equations, Context{params_.load_row(row_, spec.parameters), work, own_tables_, column});
  if (!spec.has_columns) return;
  Expr varied = y0_.load(row_, kernel::max(column - spec.parameters, 0));
  if (spec.parameters > 0) {
    varied = select(column < spec.parameters, params_.load(row_, kernel::min(column, spec.parameters - 1)), varied);
  }
  column_unit = 1 / kernel::max(abs(varied), 1);
}

Exprs System::initial_state() const {
  Exprs state = y0_.load_row(row_, spec.equations);
  for (int i = 0; i < spec.equations && spec.has_columns; ++i) {
    state.push_back(cast(model().context().column == spec.parameters + i, spec.dtype));
  }
  return state;
}

void System::run(const Phases& phases) {
  const auto begin = [&] {
    assign(y, initial_state());
    time = start;
    phases.start();
  };
  const auto carry_on = [&] {
    load_progress();
    phases.resume();
  };

  status = select(index < count_, running, code(Status::done));
  when(resumes_ & (index < count_), [&] { status = status_.load(index); });
  when(status == running, [&] {
    load_model();
    when(resumes_, carry_on).otherwise(begin);
    phases.advance();
    if (spec.has_outputs) when(status != running, [&] { skip_until(outputs); });
    store_progress();
  });
}

void System::load_progress() const {
  for (int i = 0; i < spec.states(); ++i) y[i] = y_.load(index * spec.states() + i);
  steps = steps_.load(index);
}

void System::store_progress() const {
  for (int i = 0; i < spec.states(); ++i) y_.store(index * spec.states() + i, y[i]);
  t_.store(index, select(status == running, (time - start) * approximate_reciprocal(end - start), reported_time(time)));
  steps_.store(index, steps);
  status_.store(index, status);
}

void System::emit(const Exprs& state) const {
  // Output times that all share are in rising order.
  const Expr position =
      spec.has_own_spans ? select(direction < 0, outputs - 1 - next_output, next_output) : next_output.get();
  const Expr first = index * ys_system_stride_ + position * ys_time_stride_;
  for (int i = 0; i < spec.equations; ++i) ys_.store(first + i, state[spec.states() - spec.equations + i]);
  next_output += 1;
}

void System::emit_until(const Expr& limit, const Exprs& state) const {
  loop_while([&] { return next_output < limit; }, [&] { emit(state); });
}

void System::skip_until(const Expr& limit) const {
  emit_until(limit, Exprs(spec.states(), constant(std::numeric_limits<double>::quiet_NaN(), spec.dtype)));
}

Expr all_finite(const Exprs& values) {
  Expr all = constant(true, bool_);
  for (const Expr& value : values) all = all & isfinite(value);
  return all;
}

namespace {

constexpr double launch_seconds = 0.1;

int most_steps(const Batch& batch) {
  const std::int64_t limit = batch.device().info().max_loop_iterations;
  if (limit == 0) return 1 << 24;
  const int iterations = batch.spec.step_iterations();
  require<Unsupported>(iterations <= limit,
                       "ode.solve: this device's driver cuts loops short after {} iterations, and "
                       "one step of this system may take {}",
                       limit, iterations);
  // Half of the limit is kept for the outputs, and a burst of fixed steps may be taken twice.
  return static_cast<int>(std::max<std::int64_t>(limit / 4 / iterations, 1));
}

}  // namespace

int Pacer::estimate(const Batch& batch) {
  const DeviceInfo& info = batch.device().info();
  const double lanes = info.is_gpu ? 64.0 * std::max(info.compute_units, 8) : 2.0 * info.compute_units;
  const double turns = std::max(static_cast<double>(batch.threads()) / lanes, 16.0);
  const double slowdown = info.is_gpu && batch.spec.dtype == float64 ? 8 : 1;
  const double seconds_per_step = 1e-9 * batch.spec.step_cost() * turns * slowdown;
  return static_cast<int>(std::clamp<double>(launch_seconds / seconds_per_step, 1, most_steps(batch)));
}

Pacer::Pacer(const Batch& batch) : steps_(estimate(batch)), most_steps_(most_steps(batch)) {
  if (const int forced = runtime::choose("ode.steps_per_launch", 0, {0, 1, 7, 100})) steps_ = most_steps_ = forced;
}

void Pacer::adapt() {
  const auto now = std::chrono::steady_clock::now();
  const double seconds = std::chrono::duration<double>(now - std::exchange(began_, now)).count();
  const double factor = std::clamp(launch_seconds / seconds, 0.5, 4.0);
  steps_ = static_cast<int>(std::clamp<double>(steps_ * factor, 1, most_steps_));
}

}  // namespace warploom::ops::ode
