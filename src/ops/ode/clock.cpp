#include "ops/ode/clock.hpp"

namespace warploom::ops::ode {

using namespace kernel;

// With spans of their own, systems share the caller's times, in rising order, and each counts them its own way.
void TimeList::pack(const BatchSpec& spec, std::span<const double> times, std::vector<double>& values,
                    Arguments& arguments) {
  const auto append = [&](double time) {
    values.push_back(time);
    if (spec.splits_times) values.push_back(time - static_cast<float>(time));
  };
  if (!times.empty()) append(-never(spec.dtype));
  arguments.insert(arguments.end(), {std::ssize(values), std::ssize(times)});
  for (const double time : times) append(time);
  if (!times.empty()) append(never(spec.dtype));
}

TimeList::TimeList(const System& system, const std::string& name)
    : system_(system), start_(scalar(name + "_start", int32)), length_(scalar(name + "_length", int32)) {}

Expr TimeList::operator[](const Expr& position) const {
  if (!system_.spec.has_own_spans) return system_.load(start_ + position);
  const Expr place = select(system_.direction < 0, length_ - 1 - position, position);
  if (!system_.spec.splits_times) return system_.own_time(system_.load(start_ + place), {});
  return system_.own_time(system_.load(start_ + 2 * place), system_.load(start_ + 2 * place + 1));
}

Expr TimeList::count(const std::function<Expr(const Expr&)>& is_past) const {
  const Var<int> low(0, "low");
  const Var<int> high(length_, "high");
  loop_while([&] { return low < high; },
             [&] {
               const Expr middle = (low + high) >> 1;
               const Expr has_passed = is_past((*this)[middle]);
               low = select(has_passed, middle + 1, low);
               high = select(has_passed, high, middle);
             });
  return low;
}

void CurrentLeg::pack(const Batch& batch, std::vector<double>& values, Arguments& arguments) {
  TimeList::pack(batch.spec, batch.timeline.stops, values, arguments);
  const Margin<double>& margin = batch.timeline.resolution.margin;
  arguments.insert(arguments.end(), {margin.per_stop, margin.per_origin, margin.least});
}

CurrentLeg::CurrentLeg(const System& system, bool has_stops)
    : system_(system),
      has_stops_(has_stops),
      stops_(system, "stops"),
      margin_{scalar("margin_per_stop", system.spec.dtype), scalar("margin_per_origin", system.spec.dtype),
              scalar("least_margin", system.spec.dtype)},
      end_(system.end, "leg_end"),
      earliest_(system.end, "earliest"),
      latest_(system.end, "latest") {}

void CurrentLeg::find() const {
  if (!has_stops_) return;
  const Expr now = system_.time;
  const Expr next = stops_.count([&](const Expr& stop) { return stop <= now; });
  const Expr origin = abs(cast(system_.origin, system_.spec.dtype));
  const Expr before = stops_[next - 1];
  const Expr after = stops_[next];
  end_ = kernel::min(after, system_.end);
  earliest_ = before + margin_(abs(before), origin);
  latest_ = after - margin_(abs(after), origin);
}

Expr CurrentLeg::inside(const Expr& time) const {
  return has_stops_ ? kernel::max(kernel::min(time, latest_), earliest_) : time;
}

}  // namespace warploom::ops::ode
