#include "ops/ode/events.hpp"

#include "ops/ode/lu.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::ode {
namespace {

using namespace kernel;

/// g is sampled this many times in a step, so two crossings are told apart if they are that far apart.
constexpr int samples = 4;
/// After so many secant steps, a root that is still not pinned down is bisected.
constexpr int secant_steps = 12;
/// The distance from a root at which f is taken grows fourfold, up to this many times.
constexpr int widenings = 12;

double assumed(DType dtype) { return dtype == float32 ? 0x1p-120 : 0x1p-1000; }

/// x as seen from the side of `side`: positive while it has not crossed.
Expr from_side(const Expr& side, const Expr& x) { return select(side < 0, -x, x); }

Exprs plus_multiple(const Exprs& y, const Expr& factor, const Exprs& slope) {
  Exprs result;
  for (std::size_t i = 0; i < slope.size(); ++i) result.push_back(fma(factor, slope[i], y[i]));
  return result;
}

Expr any_of(const Vars& flags) {
  Expr any = constant(false, bool_);
  for (const Variable& flag : flags) any = any | flag;
  return any;
}

Vars variables_of(const Exprs& values, std::string_view name) {
  Vars variables;
  for (const Expr& value : values) variables.emplace_back(value, name);
  return variables;
}

/// [systems, events, the rest].
Array by_event(const Batch& batch, const Array& logs) {
  return reshape(logs, {batch.systems(), std::ssize(batch.spec.events), -1});
}

}  // namespace

Point AcceptedStep::at(const Expr& fraction) const {
  const Expr is_end = fraction >= 1;
  Point point{select(is_end, to, kernel::min(fma(size, fraction, from), to)), interpolant.at(fraction)};
  for (std::size_t i = 0; i < y.size(); ++i) point.state[i] = select(is_end, y[i], point.state[i]);
  return point;
}

std::int64_t EventLog::length(const BatchSpec& spec, std::int64_t stored) {
  return spec.has_columns ? 0 : std::ssize(spec.events) * (1 + stored * (1 + spec.equations));
}

void EventLog::clear(const Batch& batch, const Array& logs) {
  logs.assign(std::numeric_limits<double>::quiet_NaN());
  by_event(batch, logs).select(2, 0).assign(0);
}

void EventLog::copy_out(const Batch& batch, const Array& logs) {
  const Solution& solution = batch.solution;
  solution.event_counts.assign(by_event(batch, logs).select(2, 0).astype(int32));
  const Array records = reshape(by_event(batch, logs).slice(2, 1), {batch.systems(), std::ssize(batch.spec.events),
                                                                    batch.max_events, 1 + batch.spec.equations});
  solution.t_events.assign(records.select(3, 0));
  solution.y_events.assign(records.slice(3, 1));
}

Events::Events(const System& system)
    : system_(system),
      spec_(system.spec),
      logs_start_(scalar("logs_start", int32)),
      stored_(scalar("max_events", int32)),
      cut_(constant(0, spec_.dtype), "cut") {
  const Expr zero = constant(0, spec_.dtype);
  for (const EventSpec& event : spec_.events) {
    watches_.push_back({event,
                        {zero, "event_value"},
                        {zero, "grace"},
                        {zero, "past_root"},
                        {false, "has_fired"},
                        {false, "was_leaving"}});
  }
}

std::vector<const Variable*> Events::variables() const {
  std::vector<const Variable*> kept;
  for (const Watch& watch : watches_) kept.insert(kept.end(), {&watch.value, &watch.grace});
  return kept;
}

Exprs Events::values(const Point& at) const {
  Exprs found;
  for (const Watch& watch : watches_) found.push_back(system_.model().call(watch.spec.g, system_.place(at))[0]);
  return found;
}

/// dg/dt.
Expr Events::rate(const Watch& watch, const Place& at, const Exprs& slope) const {
  const Place motion{constant(1, spec_.time_dtype), {slope.begin(), slope.begin() + spec_.equations}};
  const Expr change = system_.model().change(watch.spec.g, at, motion, false)[0];
  return change.defined() ? change : constant(0, spec_.dtype);
}

Expr Events::is_assumed(const Watch& watch) const { return abs(watch.value.get()) == assumed(spec_.dtype); }

// A g that starts on a root has no side until its first sample.
void Events::start(const Exprs& slope) const {
  const Point now{system_.time, read(system_.y)};
  const Exprs g = values(now);
  // g's t rounds at its own size, also where time is counted from the start of the span.
  const Expr instant =
      system_.smallest_step() + cast(abs(system_.origin) * SmallestStep(spec_.time_dtype).relative, spec_.dtype);
  for (std::size_t i = 0; i < g.size(); ++i) {
    const Expr speed = abs(rate(watches_[i], system_.place(now), slope));
    watches_[i].value = select(isfinite(speed) & (abs(g[i]) <= speed * instant), 0, g[i]);
  }
}

// An action may leave g a rounding past its root and send it back, as a bounce does. That is no new crossing, so g
// counts as being on the side that it is heading for. But a g that only crossed by rounding keeps its side, or a
// bounce would send it through.
void Events::restart(const Exprs& slope) const {
  const Point now{system_.time, read(system_.y)};
  const Exprs g = values(now);
  const Expr instant = system_.smallest_step();
  for (std::size_t i = 0; i < g.size(); ++i) {
    const Watch& watch = watches_[i];
    const Expr velocity = system_.direction * rate(watch, system_.place(now), slope);
    const Expr speed = abs(velocity);
    const Expr was_on_root = watch.has_fired & (abs(g[i]) <= fma(speed, instant, 2 * abs(watch.past_root.get())));
    const Expr is_on_root =
        (was_on_root | (g[i] == 0) | (is_assumed(watch) & (now.time <= watch.grace))) & (speed > 0) & isfinite(speed);
    const Expr side = select(watch.has_fired & watch.was_leaving.get(), watch.value.get(), velocity);
    watch.value = select(is_on_root, from_side(side, constant(assumed(spec_.dtype), spec_.dtype)), g[i]);
    watch.grace = now.time + 2 * (instant + kernel::max(-g[i] / velocity, 0));
  }
}

void Events::scan(const AcceptedStep& step) const {
  is_cut_ = false;
  for (const Expr sample : loop(0, samples, 1, {.unroll = 1})) {
    const Expr from = cast(sample, spec_.dtype) * (1.0 / samples);
    scan_part(step, from, from + 1.0 / samples);
    break_if(is_cut_);
  }
}

void Events::scan_part(const AcceptedStep& step, const Expr& from, const Expr& to) const {
  const Point end = step.at(to);
  const Exprs g = values(end);
  Vars pending;
  Exprs is_unsure;
  for (std::size_t i = 0; i < g.size(); ++i) {
    const Watch& watch = watches_[i];
    const Expr value = watch.value;
    const Expr is_wanted = watch.spec.direction > 0 ? value < 0 : watch.spec.direction < 0 ? value > 0 : abs(value) > 0;
    const Expr has_crossed = from_side(value, g[i]) <= 0;
    is_unsure.push_back(is_assumed(watch) & has_crossed & ((end.time <= watch.grace) | (g[i] == 0)));
    pending.emplace_back(is_wanted & has_crossed & !is_unsure[i], "is_pending");
  }
  loop_while([&] { return any_of(pending) & !is_cut_.get(); }, [&] { fire_first(step, from, to, g, pending); });
  for (std::size_t i = 0; i < g.size(); ++i) {
    watches_[i].value = select(is_unsure[i] | is_cut_, watches_[i].value, g[i]);
  }
}

// The Illinois method, on the least of the pending events' distances from their roots.
void Events::fire_first(const AcceptedStep& step, const Expr& from, const Expr& to, const Exprs& at_end,
                        const Vars& pending) const {
  Exprs at_start;
  Expr starts_on_root = constant(false, bool_);
  for (std::size_t i = 0; i < watches_.size(); ++i) {
    at_start.push_back(watches_[i].value);
    starts_on_root = starts_on_root | (pending[i] & is_assumed(watches_[i]));
  }
  const auto has_crossed = [&](std::size_t i, const Expr& g) { return pending[i] & (from_side(at_start[i], g) <= 0); };
  const auto distance = [&](const Exprs& g) {
    Expr least = constant(1, spec_.dtype);
    for (std::size_t i = 0; i < g.size(); ++i) {
      const Expr scaled = from_side(at_start[i], g[i]) * rough_reciprocal(abs(at_start[i] - at_end[i]));
      least = select(pending[i], kernel::min(least, scaled), least);
    }
    return least;
  };

  const Var<> low(from, "low");
  const Var<> high(to, "high");
  const Var<> low_distance(distance(at_start), "low_distance");
  const Var<> high_distance(distance(at_end), "high_distance");
  const Vars at_high = variables_of(at_end, "at_high");
  const Var<int> last_moved(0, "last_moved");
  const Var<int> turn(0, "turn");
  const auto precision = [&] { return kernel::max(high, 0x1p-10) * epsilon(spec_.dtype); };
  loop_while([&] { return high - low > 2 * precision(); },
             [&] {
               const Expr share = low_distance / (low_distance - high_distance);
               const Expr is_useful =
                   (share >= 0) & (share <= 1) & (turn < secant_steps) & !(starts_on_root & (low == from));
               const Expr guess = fma(high - low, select(is_useful, share, 0.5), low);
               const Expr middle = kernel::min(kernel::max(guess, low + precision()), high - precision());
               const Exprs g = values(step.at(middle));
               Expr is_past = constant(false, bool_);
               for (std::size_t i = 0; i < g.size(); ++i) is_past = is_past | has_crossed(i, g[i]);
               const Expr found = distance(g);
               when(is_past, [&] {
                 high = middle;
                 high_distance = found;
                 assign(at_high, g);
                 low_distance = select(last_moved > 0, low_distance * 0.5, low_distance);
               }).otherwise([&] {
                 low = middle;
                 low_distance = found;
                 high_distance = select(last_moved < 0, high_distance * 0.5, high_distance);
               });
               last_moved = select(is_past, 1, -1);
               turn += 1;
             });

  cut_ = high;
  const Point root = step.at(high);
  for (std::size_t i = 0; i < watches_.size(); ++i) {
    const Watch& watch = watches_[i];
    watch.has_fired = has_crossed(i, at_high[i]);
    watch.past_root = at_high[i];
    pending[i] = pending[i] & !watch.has_fired.get();
    // g never got to the side that it was heading for, or is back sooner than time resolves.
    chatters_ = chatters_ | (watch.has_fired & is_assumed(watch) & ((low == from) | (root.time <= watch.grace)));
    // A column jumps wherever f does.
    if (watch.spec.terminal || watch.spec.action.defined() || spec_.has_columns) is_cut_ = is_cut_ | watch.has_fired;
  }
  is_cut_ = is_cut_ | chatters_;
  if (spec_.has_columns) return;
  for (int i = 0; i < std::ssize(watches_); ++i) when(watches_[i].has_fired & !chatters_.get(), [&] { log(i, root); });
}

void Events::log(int event, const Point& at) const {
  const int record_length = 1 + spec_.equations;
  const Expr first =
      logs_start_ + (system_.index * static_cast<int>(watches_.size()) + event) * (1 + stored_ * record_length);
  const Expr count = cast(system_.load(first), int32);
  system_.store(first, count + 1);
  when(count < stored_, [&] {
    const Expr record = first + 1 + count * record_length;
    system_.store(record, system_.reported_time(at.time));
    for (int i = 0; i < spec_.equations; ++i) system_.store(record + 1 + i, at.state[i]);
  });
}

/// The interpolant's, without a column.
Exprs Events::slope_at_cut(const AcceptedStep& step) const {
  Exprs slope = step.interpolant.derivative(cut_);
  slope.resize(spec_.equations);
  for (Expr& each : slope) each = each / (system_.direction * step.size);
  return slope;
}

Expr Events::act(const AcceptedStep& step) const {
  const Point root = step.at(cut_);
  const Exprs slope = slope_at_cut(step);
  const Vars y = variables_of({root.state.begin(), root.state.begin() + spec_.equations}, "acted");
  Expr ends = constant(false, bool_);
  for (const Watch& watch : watches_) {
    if (watch.spec.terminal) ends = ends | watch.has_fired;
    if (!watch.spec.action.defined()) continue;
    watch.was_leaving = from_side(watch.value.get(), system_.direction * rate(watch, system_.place(root), slope)) > 0;
    when(watch.has_fired & !chatters_.get(),
         [&] { assign(y, system_.model().call(watch.spec.action, system_.place({root.time, read(y)}))); });
  }
  Exprs state = read(y);
  if (spec_.has_columns) {
    const Exprs column = carry_column(step, root, state, ends);
    state.insert(state.end(), column.begin(), column.end());
  }
  const Expr is_finite = all_finite(state);
  for (std::size_t i = 0; i < state.size(); ++i) system_.y[i] = select(is_finite, state[i], root.state[i]);
  system_.time = root.time;
  return select(chatters_, code(Status::chattering),
                select(is_finite, select(ends, code(Status::stopped_by_event), running), code(Status::not_finite)));
}

/// How far to either side of a root each g that fired is clear of its rounding, which is coarse if t or y is large.
Expr Events::clearance(const Point& root, const Exprs& slope, const Expr& least) const {
  const Var<> found(least, "clearance");
  const Var<> trial(least * 0.25, "trial");
  for ([[maybe_unused]] const Expr turn : loop(0, widenings, 1, {.unroll = 1})) {
    const Expr offset = trial;
    const Exprs early = values({root.time - offset, plus_multiple(root.state, -system_.direction * offset, slope)});
    const Exprs late = values({root.time + offset, plus_multiple(root.state, system_.direction * offset, slope)});
    Expr is_clear = constant(true, bool_);
    for (std::size_t i = 0; i < watches_.size(); ++i) {
      const Expr side = watches_[i].value;
      const Expr straddles = (from_side(side, early[i]) > 0) & (from_side(side, late[i]) < 0);
      is_clear = is_clear & (straddles | !watches_[i].has_fired.get());
    }
    trial = offset * 4;
    found = select(is_clear, trial.get(), found.get());
    break_if(is_clear);
  }
  return found;
}

// The event's time moves with the column's parameter, by `delay`. So the state at the event changes by the column plus
// delay times the slope before it; the actions carry that over; and the new column is that less delay times the slope
// after it. Where the solve ends, its last state is the one at the event.
Exprs Events::carry_column(const AcceptedStep& step, const Point& before, const Exprs& after, const Expr& ends) const {
  const Model& model = system_.model();
  const int n = spec_.equations;
  const Exprs y(before.state.begin(), before.state.begin() + n);
  const Exprs column(before.state.begin() + n, before.state.end());
  const Exprs interpolated = slope_at_cut(step);

  // f may jump at the event too, so it is taken at two points to either side, and extrapolated to the event.
  const Expr least = kernel::max(abs(before.time), step.size) * (spec_.dtype == float32 ? 0x1p-18 : 0x1p-40);
  const Expr aside = clearance({before.time, y}, interpolated, least);
  const Expr h = system_.direction * aside;
  const auto next = [&](std::span<const Exprs> known) -> Point {
    const double place = static_cast<double>(known.size()) - 2;
    if (place == 0) return {before.time, after};
    return {before.time + aside * place,
            place < 0 ? plus_multiple(y, h * place, interpolated) : plus_multiple(after, h * place, known[2])};
  };
  std::vector<Exprs> f;
  evaluate_in_turn([&](const Point& at) { return model.call(spec_.f, system_.place(at)); }, spec_.inlining, 5, y, next,
                   f);
  Exprs f_before;
  Exprs f_after;
  for (int i = 0; i < n; ++i) {
    f_before.push_back(2 * f[1][i] - f[0][i]);
    f_after.push_back(2 * f[3][i] - f[4][i]);
  }
  const Exprs slope_before = step.best_slope(f_before, interpolated);

  const Place root = system_.place({before.time, y});
  Expr delay = constant(0, spec_.dtype);
  Expr has_delay = constant(false, bool_);
  Expr delays_differ = constant(false, bool_);
  for (const Watch& watch : watches_) {
    const Expr change = model.change(watch.spec.g, root, {{}, column}, true)[0];
    const Expr own = change.defined() ? -change / rate(watch, root, slope_before) : constant(0, spec_.dtype);
    const Expr has_fired = watch.has_fired;
    delays_differ = delays_differ | (has_fired & has_delay & (abs(own - delay) > 1e-3 * abs(own)));
    has_delay = has_delay | has_fired;
    delay = select(has_fired, own, delay);
  }
  // Events at one instant that the parameter would part have no one delay, so the column fails.
  delay = select(delays_differ, constant(std::numeric_limits<double>::quiet_NaN(), spec_.dtype), delay);

  const Vars state = variables_of(y, "acted");
  const Vars total = variables_of(plus_multiple(column, delay, slope_before), "acted_change");
  Expr has_acted = constant(false, bool_);
  for (const Watch& watch : watches_) {
    if (!watch.spec.action.defined()) continue;
    has_acted = has_acted | watch.has_fired;
    when(watch.has_fired, [&] {
      const Place at{root.t, read(state)};
      const Exprs changes = model.change(watch.spec.action, at, {delay, read(total)}, true);
      for (int i = 0; i < n; ++i) total[i] = changes[i].defined() ? changes[i] : 0;
      assign(state, model.call(watch.spec.action, at));
    });
  }
  Exprs carried;
  for (int i = 0; i < n; ++i) {
    const Expr slope_after = select(has_acted, f_after[i], slope_before[i] + (f_after[i] - f_before[i]));
    carried.push_back(select(ends, total[i], fma(-delay, slope_after, total[i])));
  }
  return carried;
}

}  // namespace warploom::ops::ode
