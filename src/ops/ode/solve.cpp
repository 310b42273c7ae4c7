// ode::solve: checks the arguments, traces f and the events, and hands the systems to a kernel.
#include <algorithm>

#include "core/require.hpp"
#include "core/warning.hpp"
#include "ops/common/arrays.hpp"
#include "ops/ode/batch.hpp"
#include "ops/ode/lu.hpp"
#include "ops/ode/sensitivities.hpp"
#include "ops/ode/tolerances.hpp"
#include "runtime/choice.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/view.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/fuse.hpp"
#include "warploom/reduce.hpp"
#include "warploom/views.hpp"

namespace warploom {
namespace ops::ode {
namespace {

using warploom::ode::Event;
using warploom::ode::max_equations;
using warploom::ode::RightHandSide;
using warploom::ode::SolveOptions;

constexpr std::string_view op = "ode.solve";
constexpr std::size_t most_events = 256;

DType state_dtype(const Array& y0) {
  const DType dtype = is_inexact(y0.dtype()) ? y0.dtype() : default_dtype();
  require<Unsupported>(dtype == float32 || dtype == float64, "{}: y0 must be float32 or float64, not {}; {}", op, dtype,
                       is_complex(dtype) ? "write real and imaginary parts as two equations, or use ode.solve_system"
                                         : "convert it with astype");
  require_arithmetic(op, y0.device(), dtype);
  return dtype;
}

std::int64_t count_systems(const Array& y0, const Array& params) {
  require(y0.ndim() == 1 || y0.ndim() == 2, "{}: y0 must be [systems, n] or [n]; got {}", op, y0.shape());
  require(y0.shape(-1) >= 1 && y0.shape(-1) <= max_equations,
          "{}: a system has from 1 to {} equations, but y0 is {}; for one large system use ode.solve_system, and for "
          "many of one equation a y0 of [systems, 1]",
          op, max_equations, y0.shape());
  const auto rows = [](const Array& x) { return x.ndim() == 2 ? x.shape(0) : 1; };
  if (!params.defined()) return rows(y0);
  require((params.ndim() == 1 || params.ndim() == 2) && !is_complex(params.dtype()),
          "{}: params must be real, and [systems, m] or [m]; got {} {}", op, params.dtype(), params.shape());
  require(params.shape(-1) <= 1024,
          "{}: a system has up to 1024 parameters, but params is {}; to give each system one, make it [systems, 1]", op,
          params.shape());
  require(rows(y0) == rows(params) || rows(y0) == 1 || rows(params) == 1,
          "{}: y0 is {} and params is {}; they must have a row for each system, or one for all", op, y0.shape(),
          params.shape());
  return rows(y0) == 1 ? rows(params) : rows(y0);
}

std::vector<double> read_tolerance(std::string_view name, const Operand& given, int equations) {
  std::vector<double> values{given.number().real()};
  if (given.is_array()) {
    const Array& array = given.array();
    require(array.ndim() == 0 || array.shape() == Shape{equations},
            "{}: {} must be a number, or have one for each of the {} equations; got {}", op, name, equations,
            array.shape());
    values = array.device().info().offline ? std::vector<double>(array.size()) : array.to("cpu").to_vector<double>();
  }
  for (const double value : values) require_tolerance(op, name, value);
  return values;
}

Tolerances within(const ToleranceRange& range, Tolerances tolerances) {
  for (double& rtol : tolerances.relative) rtol = std::clamp(rtol, range.least_rtol, ToleranceRange::greatest_rtol);
  for (double& atol : tolerances.absolute) atol = std::clamp(atol, range.least_atol, range.greatest_atol);
  return tolerances;
}

/// Traces f, a g or an action, which must give `count` real terms. `finish` has the last word on each.
Traced trace(std::string_view name, const RightHandSide& function, int count, const BatchSpec& spec, Device device,
             Tables& tables, const std::function<Expr(const Expr&)>& finish = std::identity()) {
  std::vector<kernel::ValueType> types(2 + spec.equations + spec.parameters, {.dtype = spec.dtype});
  types.front().dtype = spec.time_dtype;
  types.back().dtype = int32;
  const auto definition = [&](std::span<const Expr> x) {
    const Tables::Collector collector(tables, x.back());
    Exprs terms = function(x[0], x.subspan(1, spec.equations), x.subspan(1 + spec.equations, spec.parameters));
    require(std::ssize(terms) == count,
            "{}: {} returned {} terms for a state of {}; return a list with one {} for each y[i]", op, name,
            terms.size(), count, name == "f" ? "derivative" : "value");
    for (Expr& term : terms) {
      require(term.defined() && !is_complex(term.dtype()), "{}: each term that {} returns must be real", op, name);
      term = finish(cast(term, spec.dtype));
    }
    return terms;
  };
  return {lang::trace_outline(op, device.info(), types, definition), device.info()};
}

EventSpec trace_event(const Event& event, const BatchSpec& spec, Device device, Tables& tables) {
  require(static_cast<bool>(event.g), "{}: an event needs a function g, which crosses zero where it happens", op);
  const RightHandSide g = [&](const Expr& t, std::span<const Expr> y, std::span<const Expr> p) {
    const Expr value = event.g(t, y, p);
    require(!value.defined() || value.dtype() != bool_,
            "{}: an event's g must return a number that crosses zero, not a condition: for y[0] > 1, write y[0] - 1",
            op);
    return Exprs{value};
  };
  return {.g = trace("an event's g", g, 1, spec, device, tables),
          .action = event.action ? trace("an action", event.action, spec.equations, spec, device, tables) : Traced(),
          .terminal = event.terminal,
          .direction = std::clamp(event.direction, -1, 1)};
}

/// In float32 or float64.
Array checked_spans(const Array& spans) {
  require(spans.ndim() == 2 && spans.shape(1) == 2 && !is_complex(spans.dtype()),
          "{}: t_span must be two numbers, (t0, t1), or a real array of [systems, 2]; got {} {}", op, spans.dtype(),
          spans.shape());
  return spans.dtype() == float32 || spans.dtype() == float64 ? spans : spans.to("cpu").astype(float64);
}

/// Waits for the spans' device.
Extent extent_of(const Array& spans) {
  if (spans.size() == 0 || spans.device().info().offline) return {};
  static const auto furthest = fuse([](const Expr& t) { return max(abs(t)); }, "ode_furthest");
  static const auto longest = fuse([](const Expr& t0, const Expr& t1) { return max(abs(t1 - t0)); }, "ode_longest");
  return {furthest(spans).item<double>(), longest(spans.select(1, 0), spans.select(1, 1)).item<double>()};
}

int choose_threads(const DeviceInfo& info, std::int64_t systems) {
  // The cpu device runs a workgroup's threads in lockstep, whether or not they have a system.
  // On an H200, 64 threads were 3% faster than 128 for adaptive steps, whose warps end at different times.
  const int preferred = info.is_gpu ? 64 : systems >= 512 ? 256 : 32;
  return runtime::choose("ode.threads", preferred, {32, 64, 128, 256});
}

bool choose_dense_lu(const BatchSpec& spec) {
  // Past this, as for 17 equations that all depend on each other, straight code takes compilers seconds.
  constexpr int most_multiply_adds = 1400;
  const bool is_large =
      spec.equations > 16 && Elimination(spec.f.dependence(spec.equations)).multiply_adds > most_multiply_adds;
  return runtime::choose("ode.dense_lu", is_large, {0, 1}) != 0;
}

Inlining choose_inlining(const BatchSpec& spec, const DeviceInfo& info) {
  // Compilers take seconds over eight copies of a costly stage, and beside one a loop over the stages costs little.
  const int most = info.capabilities.host_memory           ? 2000
                   : tableau_of(spec.method).is_implicit() ? 250
                                                           : std::max(250, 8 * spec.states());
  return runtime::choose("ode.stage_loop", spec.stage_cost() > most, {0, 1}) != 0 ? Inlining::once
                                                                                  : Inlining::each_time;
}

/// The elements that one argument of a kernel may span, which int32 can also index.
std::int64_t reach(const DeviceInfo& info, DType dtype) {
  return std::min(info.max_buffer_bytes / itemsize(dtype), std::int64_t{1} << 30);
}

/// [systems, length], such that a batch's rows are within reach.
Array as_rows(const Array& x, std::int64_t systems, DType dtype) {
  Array rows = x.astype(dtype);
  if ((rows.view().end - rows.view().begin) / itemsize(dtype) > reach(x.device().info(), dtype)) {
    rows = contiguous(rows);
  }
  return broadcast_to(rows, {systems, x.shape(-1)});
}

template <class View>
Solution each_array(Solution solution, const View& view) {
  for (Array* array : {&solution.y, &solution.ys, &solution.t, &solution.steps, &solution.status, &solution.t_events,
                       &solution.y_events, &solution.event_counts, &solution.dy_dparams, &solution.dy_dy0,
                       &solution.dys_dparams, &solution.dys_dy0}) {
    if (array->defined()) *array = view(*array);
  }
  return solution;
}

class Solver {
 public:
  /// `spans` is undefined where all systems share `span`.
  Solver(const RightHandSide& f, const Array& y0, TimeSpan span, const Array& spans, const SolveOptions& options)
      : f_(f),
        given_y0_(y0),
        options_(options),
        device_(common_device(op, {y0, options.params})),
        systems_(count_systems(y0, options.params)),
        dtype_(state_dtype(y0)),
        timeline_(spans.defined() ? Timeline(op, extent_of(spans), TimeOptions::of(options), dtype_, widest())
                                  : Timeline(op, span, TimeOptions::of(options), dtype_, widest())),
        spec_{.method = timeline_.method,
              .dtype = dtype_,
              .time_dtype = timeline_.resolution.time_dtype,
              .equations = static_cast<int>(y0.shape(-1)),
              .parameters = options.params.defined() ? static_cast<int>(options.params.shape(-1)) : 0,
              .has_outputs = !timeline_.outputs.empty(),
              .has_own_spans = spans.defined(),
              .splits_times = spans.defined() && dtype_ == float32 && spans.dtype() == float64},
        given_{read_tolerance("rtol", options.rtol, spec_.equations),
               read_tolerance("atol", options.atol, spec_.equations)} {
    require(options.events.size() <= most_events, "{}: a solve has up to {} events; got {}", op, most_events,
            options.events.size());
    require(options.max_events >= 0 && options.max_events <= 1 << 24, "{}: max_events must be from 0 to 2^24; got {}",
            op, options.max_events);
    if (spec_.has_own_spans) tables_.add(spans);
    if (spec_.splits_times) tables_.add_remainder(spans);
  }

  Solution solve() {
    const ToleranceRange range(op, tableau_, dtype_);
    const double finest_rtol = std::ranges::min(given_.relative);
    if (tableau_.is_adaptive()) range.check_rtol(finest_rtol);
    const Tolerances tolerances = within(range, given_);

    // The columns are a second solve, so they change nothing in the first.
    const double share = options_.sensitivities ? 1.0 / (1 + 2 * (spec_.parameters + spec_.equations)) : 1;
    Solution solution = solve_states(tolerances, share);
    if (options_.sensitivities) {
      BatchSpec columns = spec_;
      columns.has_columns = true;
      add_sensitivities(solution, *solve_batches(columns, tolerances, share, 1), spec_.parameters);
    }

    if (ran_out_) {
      timeline_.suggest_stiff_method(op, sum(equal(solution.status, code(Status::out_of_steps))).item<std::int64_t>(),
                                     systems_);
    }
    if (tableau_.is_adaptive() && finest_rtol == 0) {
      const auto on_device = [&](const std::vector<double>& values) {
        return Array(values, Device("cpu")).astype(dtype_).to(device_);
      };
      range.check_atol(on_device(given_.relative), on_device(given_.absolute), y0_, solution.y);
    }
    if (options_.progress) options_.progress(1);
    return is_single_ ? each_array(solution, [](const Array& x) { return x.select(0, 0); }) : solution;
  }

 private:
  /// All but f that picks a solve's kernel.
  using Setting = std::tuple<Device, BatchSpec, std::int64_t, std::size_t, double, std::size_t, std::size_t>;

  DType widest() const { return device_.info().capabilities.float64 ? float64 : dtype_; }

  /// Whether the host can lay out the steps of all systems.
  bool shares_grid() const {
    return !tableau_.is_adaptive() && !spec_.has_own_spans && options_.events.empty() && !options_.sensitivities;
  }

  /// Tracing f takes as long as a small solve. So when a thread keeps repeating one solve, as a fit does, the device
  /// starts on the last f while this one is traced. If the two differ, that work is dropped.
  Solution solve_states(const Tolerances& tolerances, double share) {
    thread_local std::optional<Setting> last_setting;
    thread_local BatchSpec last;
    thread_local bool was_repeated = false;
    const Setting setting{device_,
                          spec_,
                          systems_,
                          timeline_.stops.size(),
                          timeline_.max_step,
                          given_.relative.size(),
                          given_.absolute.size()};
    const bool is_plain = tableau_.is_adaptive() && options_.events.empty() && !spec_.has_own_spans && systems_ > 0;
    const bool is_queued = !device_.info().capabilities.host_memory && !device_.info().offline;
    const bool is_alike = is_plain && is_queued && last_setting == setting;
    const BatchSpec guess = last;
    const bool guesses = is_alike && was_repeated;
    const auto trace_and_compare = [&] {
      trace_all();
      count_own_rows();
      was_repeated = is_alike && spec_.f == guess.f && tables_.length(1) == 0;
      last_setting = setting;
      last = spec_;
      return was_repeated;
    };
    if (!guesses) {
      trace_and_compare();
    } else if (std::optional<Solution> solution = solve_batches(guess, tolerances, 0, share, trace_and_compare)) {
      return *solution;
    }
    return *solve_batches(spec_, tolerances, 0, share);
  }

  void count_own_rows() {
    for (const Array& own : tables_.own_columns()) {
      require(own.shape(0) == systems_ || own.shape(0) == 1 || systems_ == 1,
              "{}: t_span and each table must have a row for each of the {} systems, or one for all; got {}", op,
              systems_, own.shape());
      if (systems_ == 1) systems_ = own.shape(0);
    }
    is_single_ = given_y0_.ndim() == 1 && (!options_.params.defined() || options_.params.ndim() == 1) &&
                 tables_.own_columns().empty();
  }

  void trace_all() {
    spec_.f = trace("f", f_, spec_.equations, spec_, device_, tables_,
                    [&](const Expr& term) { return shares_grid() ? scales_.take_from(term) : term; });
    bool reads_time = spec_.f.reads_time();
    for (const Event& event : options_.events) {
      const EventSpec& traced = spec_.events.emplace_back(trace_event(event, spec_, device_, tables_));
      reads_time |= traced.g.reads_time() || traced.action.reads_time();
    }
    if (reads_time) timeline_.warn_if_blurred(op);
    if (!spec_.events.empty() && timeline_.resolution.is_coarse(dtype_)) {
      warn(fmt::format(
          "{}: t_events is {}, which can hardly tell times near {:g} apart; count time from the start of the span", op,
          dtype_, timeline_.resolution.extent.furthest));
    }
    spec_.has_dense_lu = tableau_.is_implicit() && choose_dense_lu(spec_);
  }

  /// With a row for each thread.
  Solution allocate(const BatchSpec& spec) const {
    const CreationOptions real{dtype_, device_};
    const CreationOptions whole{int32, device_};
    const std::int64_t rows = systems_ * spec.columns();
    const std::int64_t times = std::ssize(timeline_.outputs);
    const std::int64_t n = spec.equations;
    // Neighbouring threads store the same output at about the same time, so time is the outer axis where it can be.
    const Array ys = times > 0 && rows * times * n <= reach(device_.info(), dtype_)
                         ? permute_dims(empty({times, rows, n}, real), {1, 0, 2})
                         : empty({rows, times, n}, real);
    Solution solution{empty({rows, spec.states()}, real), ys, empty({rows}, real), empty({rows}, whole),
                      empty({rows}, whole)};
    if (spec.events.empty() || spec.has_columns) return solution;
    const std::int64_t events = std::ssize(spec.events);
    solution.t_events = empty({rows, events, options_.max_events}, real);
    solution.y_events = empty({rows, events, options_.max_events, n}, real);
    solution.event_counts = empty({rows, events}, whole);
    return solution;
  }

  /// How many systems one launch can take.
  std::int64_t batch_size(const BatchSpec& spec) const {
    const DeviceInfo& info = device_.info();
    const std::int64_t times = std::ssize(timeline_.outputs);
    require<Unsupported>(info.max_loop_iterations == 0 || times <= info.max_loop_iterations / 2,
                         "{}: this device's driver cuts long loops short, so t_eval may have {} times; got {}", op,
                         info.max_loop_iterations / 2, times);
    // Half of the work buffer is left to what all systems share. Dense matrices take less, to spare the memory.
    const std::int64_t work = tables_.own_length() + spec.columns() * adaptive_work(spec, max_events());
    const std::int64_t per_system = std::max<std::int64_t>(
        {spec.columns() * times * spec.equations, spec.parameters, (spec.has_dense_lu ? 8 : 2) * work});
    return std::max<std::int64_t>(reach(info, dtype_) / per_system, 1);
  }

  int max_events() const { return static_cast<int>(options_.max_events); }

  /// Reports progress between these two fractions. Gives nothing if `confirm`, which is called once the first launch is
  /// queued, says no.
  std::optional<Solution> solve_batches(BatchSpec spec, const Tolerances& tolerances, double from, double to,
                                        const std::function<bool()>& confirm = {}) {
    y0_ = as_rows(given_y0_, systems_, dtype_);
    if (spec.parameters > 0) params_ = as_rows(options_.params, systems_, dtype_);
    spec.threads = choose_threads(device_.info(), systems_ * spec.columns());
    spec.inlining = choose_inlining(spec, device_.info());
    const std::int64_t size = batch_size(spec);
    Solution solution = allocate(spec);
    for (std::int64_t first = 0; first < systems_; first += size) {
      const std::int64_t count = std::min(size, systems_ - first);
      const auto part = [&](const Array& x) {
        if (!x.defined() || count == systems_) return x;
        const std::int64_t rows = x.shape(0) / systems_;
        return x.slice(0, first * rows, (first + count) * rows);
      };
      const Progress progress = [&](double fraction) {
        const double done = static_cast<double>(first) + fraction * static_cast<double>(count);
        options_.progress(from + (to - from) * done / static_cast<double>(systems_));
      };
      const Batch batch{spec,
                        timeline_,
                        tables_,
                        first,
                        part(y0_),
                        part(params_),
                        each_array(solution, part),
                        max_events(),
                        options_.progress ? progress : nullptr};
      if (shares_grid()) {
        solve_fixed(batch, scales_);
      } else {
        const Ending ending = solve_adaptive(batch, tolerances, first == 0 ? confirm : nullptr);
        if (ending == Ending::dropped) return std::nullopt;
        ran_out_ |= ending == Ending::out_of_steps;
      }
      if (options_.progress && first + count < systems_) progress(1);
    }
    return solution;
  }

  const RightHandSide& f_;
  const Array& given_y0_;
  const SolveOptions& options_;
  Device device_;
  std::int64_t systems_;
  DType dtype_;
  Timeline timeline_;
  const Tableau& tableau_ = tableau_of(timeline_.method);
  BatchSpec spec_;
  Tolerances given_;
  Tables tables_{dtype_};
  Scales scales_;
  Array y0_, params_;
  bool is_single_ = false;
  bool ran_out_ = false;
};

}  // namespace
}  // namespace ops::ode

namespace ode {

Array Solution::success() const {
  using ops::ode::code;
  return logical_or(equal(status, code(Status::done)), equal(status, code(Status::stopped_by_event)));
}

Solution solve(const RightHandSide& f, const Array& y0, TimeSpan t_span, const SolveOptions& options) {
  const runtime::OpEntry entry(ops::ode::op);
  return ops::ode::Solver(f, y0, t_span, {}, options).solve();
}

Solution solve(const RightHandSide& f, const Array& y0, const Array& t_spans, const SolveOptions& options) {
  const runtime::OpEntry entry(ops::ode::op);
  return ops::ode::Solver(f, y0, {}, ops::ode::checked_spans(t_spans), options).solve();
}

}  // namespace ode
}  // namespace warploom
