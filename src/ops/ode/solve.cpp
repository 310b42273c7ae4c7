// ode::solve: checks the arguments, traces f, and hands the systems to a kernel.
#include <algorithm>

#include "core/require.hpp"
#include "ops/common/arrays.hpp"
#include "ops/ode/batch.hpp"
#include "ops/ode/tolerances.hpp"
#include "runtime/choice.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/view.hpp"
#include "warploom/views.hpp"

namespace warploom {
namespace ops::ode {
namespace {

using warploom::ode::max_equations;
using warploom::ode::RightHandSide;
using warploom::ode::SolveOptions;

constexpr std::string_view op = "ode.solve";

DType state_dtype(const Array& y0) {
  const DType dtype = is_inexact(y0.dtype()) ? y0.dtype() : float32;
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

void trace(const RightHandSide& f, BatchSpec& spec, Device device, Tables& tables, Scales& scales) {
  const Tables::Collector collector(tables);
  std::vector<kernel::ValueType> types(1 + spec.equations + spec.parameters, {.dtype = spec.dtype});
  types[0].dtype = spec.time_dtype;
  spec.f = {device.info(), types, [&](std::span<const Expr> x) {
              Exprs terms = f(x[0], x.subspan(1, spec.equations), x.subspan(1 + spec.equations));
              require(std::ssize(terms) == spec.equations,
                      "{}: f returned {} terms for a state of {}; return a list with one derivative for each y[i]", op,
                      terms.size(), spec.equations);
              for (Expr& term : terms) {
                require(term.defined() && !is_complex(term.dtype()), "{}: each term that f returns must be real", op);
                term = cast(term, spec.dtype);
                if (!tableau_of(spec.method).is_adaptive()) term = scales.take_from(term);
              }
              spec.reads_time = is_used(x[0], terms);
              return terms;
            }};
  spec.f_cost = cost_of(spec.f, device.info());
}

int choose_threads(const DeviceInfo& info, std::int64_t systems) {
  // The cpu device runs a workgroup's threads in lockstep, whether or not they have a system.
  // On an H200, 64 threads were 3% faster than 128 for adaptive steps, whose warps end at different times.
  const int preferred = info.is_gpu ? 64 : systems >= 512 ? 256 : 32;
  return runtime::choose("ode.threads", preferred, {32, 64, 128, 256});
}

Inlining choose_inlining(const BatchSpec& spec, const DeviceInfo& info) {
  // Compilers take seconds over eight copies of a costly f, and beside such an f a loop over the stages costs little.
  const bool is_costly = !info.capabilities.host_memory && spec.f_cost > std::max(250, 8 * spec.equations);
  return runtime::choose("ode.stage_loop", is_costly, {0, 1}) != 0 ? Inlining::once : Inlining::each_time;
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

Solution allocate(std::int64_t systems, std::int64_t times, const BatchSpec& spec, Device device) {
  const CreationOptions real{spec.dtype, device};
  const CreationOptions whole{int32, device};
  const std::int64_t n = spec.equations;
  // Neighbouring threads store the same output at about the same time, so time is the outer axis where it can be.
  const Array ys = times > 0 && systems * times * n <= reach(device.info(), spec.dtype)
                       ? permute_dims(empty({times, systems, n}, real), {1, 0, 2})
                       : empty({systems, times, n}, real);
  return {empty({systems, n}, real), ys, empty({systems}, real), empty({systems}, whole), empty({systems}, whole)};
}

/// How many systems one launch can take.
std::int64_t batch_size(const BatchSpec& spec, std::int64_t times, const DeviceInfo& info) {
  require<Unsupported>(info.max_loop_iterations == 0 || times <= info.max_loop_iterations / 2,
                       "{}: this device's driver cuts long loops short, so t_eval may have {} times; got {}", op,
                       info.max_loop_iterations / 2, times);
  // The work buffer has under 2 * (n + 4) elements for each system, leaving half of it to tables and times.
  const std::int64_t per_system =
      std::max<std::int64_t>({times * spec.equations, spec.parameters, std::int64_t{2} * (spec.equations + 4)});
  return std::max<std::int64_t>(reach(info, spec.dtype) / per_system, 1);
}

template <class View>
Solution each_array(const Solution& solution, const View& view) {
  return {view(solution.y), view(solution.ys), view(solution.t), view(solution.steps), view(solution.status)};
}

Solution solve_many(const RightHandSide& f, const Array& y0, TimeSpan t_span, const SolveOptions& options) {
  const Device device = common_device(op, {y0, options.params});
  const std::int64_t systems = count_systems(y0, options.params);
  const DType dtype = state_dtype(y0);
  const Timeline timeline(op, t_span, TimeOptions::of(options), dtype,
                          device.info().capabilities.float64 ? float64 : dtype);
  const std::int64_t times = std::ssize(timeline.outputs);

  BatchSpec spec{.f = {},
                 .method = timeline.method,
                 .dtype = dtype,
                 .time_dtype = timeline.resolution.time_dtype,
                 .equations = static_cast<int>(y0.shape(-1)),
                 .parameters = options.params.defined() ? static_cast<int>(options.params.shape(-1)) : 0,
                 .has_outputs = times > 0,
                 .threads = choose_threads(device.info(), systems)};
  const Tableau& tableau = tableau_of(spec.method);
  const ToleranceRange range(op, tableau, dtype);
  const Tolerances given{read_tolerance("rtol", options.rtol, spec.equations),
                         read_tolerance("atol", options.atol, spec.equations)};
  const Tolerances tolerances = within(range, given);
  const double finest_rtol = std::ranges::min(given.relative);
  if (tableau.is_adaptive()) range.check_rtol(finest_rtol);
  const std::int64_t size = batch_size(spec, times, device.info());
  Tables tables(dtype);
  Scales scales;
  trace(f, spec, device, tables, scales);
  if (spec.reads_time) timeline.warn_if_blurred(op);
  spec.inlining = choose_inlining(spec, device.info());

  const Array states = as_rows(y0, systems, dtype);
  const Array params = spec.parameters > 0 ? as_rows(options.params, systems, dtype) : Array();
  const Solution solution = allocate(systems, times, spec, device);
  for (std::int64_t first = 0; first < systems; first += size) {
    const std::int64_t count = std::min(size, systems - first);
    const auto part = [&](const Array& x) {
      return x.defined() && count < systems ? x.slice(0, first, first + count) : x;
    };
    const Progress progress = [&](double fraction) {
      options.progress((static_cast<double>(first) + fraction * static_cast<double>(count)) /
                       static_cast<double>(systems));
    };
    const Batch batch{spec,
                      timeline,
                      tables,
                      scales,
                      part(states),
                      part(params),
                      each_array(solution, part),
                      options.progress ? progress : nullptr};
    if (tableau.is_adaptive()) {
      solve_adaptive(batch, tolerances);
    } else {
      solve_fixed(batch);
    }
    if (options.progress && first + count < systems) progress(1);
  }
  if (tableau.is_adaptive() && finest_rtol == 0) {
    const auto on_device = [&](const std::vector<double>& values) {
      return Array(values, Device("cpu")).astype(dtype).to(device);
    };
    range.check_atol(on_device(given.relative), on_device(given.absolute), states, solution.y);
  }
  if (options.progress) options.progress(1);

  const bool is_single = y0.ndim() == 1 && (!options.params.defined() || options.params.ndim() == 1);
  return is_single ? each_array(solution, [](const Array& x) { return x.select(0, 0); }) : solution;
}

}  // namespace
}  // namespace ops::ode

ode::Solution ode::solve(const RightHandSide& f, const Array& y0, TimeSpan t_span, const SolveOptions& options) {
  const runtime::OpEntry entry(ops::ode::op);
  return ops::ode::solve_many(f, y0, t_span, options);
}

}  // namespace warploom
