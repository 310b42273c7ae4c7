#include "api/measure.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <limits>

#include "api/problems.hpp"
#include "core/require.hpp"
#include "runtime/tuning.hpp"
#include "warploom/copy.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/kernel/language.hpp"
#include "warploom/random.hpp"
#include "warploom/reduce.hpp"

namespace warploom {
namespace {

using registry::Call;
using registry::Results;

/// Halves are rounded once, from float32. Wider dtypes gather error along a long sum or transform.
double tolerance_of(DType dtype) {
  if (is_float8(dtype)) return 0x1p-2;
  if (is_half(dtype)) return dtype == float16 ? 0x1p-9 : 0x1p-6;
  return real_dtype(dtype) == float32 ? 1e-5 : 1e-13;
}

double relative_error(const Array& actual, const Array& expected) {
  const DType wide = promote_types(expected.dtype(), float32);
  const Array a = actual.to(expected.device()).astype(wide), e = expected.astype(wide);
  // Rounded first, so that a value too great for the result's dtype is rightly infinite there.
  const Array agrees = logical_or(equal(a, e.astype(actual.dtype())), logical_and(isnan(a), isnan(e)));
  const Array magnitude = where(isfinite(e), abs(e), 0);
  const Array scale = add(magnitude, divide(norm(magnitude), std::sqrt(static_cast<double>(e.size()))));
  const auto error = max(where(agrees, 0, divide(abs(subtract(a, e)), scale))).item<double>();
  return std::isnan(error) ? std::numeric_limits<double>::infinity() : error;
}

double typical_seconds(Device device, const std::function<void()>& work) {
  constexpr int batches = 5;
  work();
  std::vector<double> times(batches);
  for (double& time : times) time = api::time_batch(device, work, 0.02);
  return api::median(times);
}

double count_operations(const registry::Op& op, const registry::Problem& problem) {
  if (op.definition().operations == nullptr) return 0;
  const Call call = api::make_call(op, problem, offline_device("opencl"));
  return op.definition().operations(call, op(call));
}

/// Memory that nothing wrote can pass for a result such as all zeros, but not for this one.
bool runs_kernels(Device device) {
  const std::int32_t before[] = {1, 2};
  const Array x(std::span<const std::int32_t>(before), device);
  return add(x, x, {.out = x}).select(0, 1).item<std::int32_t>() == 4;
}

constexpr int chains = 16;
constexpr int links = 16;

/// Independent chains hide the latency of each multiply-add.
void arithmetic_kernel(const kernel::NoSpec& /*spec*/) {
  using namespace kernel;
  const Buffer out = output("out", float32);
  const Expr rounds = scalar("rounds", int32), factor = scalar("factor", float32);
  std::vector<Var<float>> sums;
  sums.reserve(chains);
  for (int i = 0; i < chains; ++i) sums.emplace_back(cast(local_id() + i, float32));
  for ([[maybe_unused]] const auto round : loop(0, rounds)) {
    for (int link = 0; link < links; ++link) {
      for (Var<float>& sum : sums) sum = fma(sum, factor, factor);
    }
  }
  Expr total = sums[0];
  for (int i = 1; i < chains; ++i) total = total + sums[i];
  out[global_id()] = total;
}

}  // namespace

namespace api {

Device device_to_try(const registry::Problem& problem) {
  const Device device = problem.device ? *problem.device : default_device();
  require(!device.info().offline, "{} runs nothing, so it cannot be checked or timed", device);
  return device;
}

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double time_batch(Device device, const std::function<void()>& work, double budget) {
  constexpr double most_calls = 2000;
  synchronize(device);
  for (int calls = 1;;) {
    const double start = seconds_now();
    for (int i = 0; i < calls; ++i) work();
    synchronize(device);
    const double elapsed = seconds_now() - start;
    if (elapsed > budget / 2 || calls >= most_calls) return elapsed / calls;
    calls = static_cast<int>(std::min(most_calls, std::ceil(calls * budget / elapsed)));
  }
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

Call call_for_timing(const registry::Op& op, const registry::Problem& problem, Device device) {
  // Past a GPU's last cache if memory is the limit, yet within WebGPU's least limit on a binding.
  const int power = op.definition().bound == registry::Bound::compute ? 22 : 24;
  std::int64_t elements = std::int64_t{1} << (device.info().is_gpu ? power : power - 4);
  // A call should still take milliseconds, however much arithmetic each element brings.
  const double most_operations = device.info().is_gpu ? 3e10 : 2e9;
  while (problem.shapes.empty() && elements > 4096 &&
         count_operations(op, resized(op, problem, elements)) > most_operations)
    elements /= 2;
  return make_call(op, resized(op, problem, elements), device);
}

CheckResult compare(const Results& actual, const Results& expected) {
  CheckResult worst;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (!expected[i].defined()) continue;
    if (i >= actual.size() || actual[i].shape() != expected[i].shape())
      return {.error = std::numeric_limits<double>::infinity()};
    if (expected[i].size() == 0) continue;
    CheckResult result;
    if (is_inexact(actual[i].dtype())) {
      result = {.error = relative_error(actual[i], expected[i]), .tolerance = tolerance_of(actual[i].dtype())};
    } else {
      // Positions that come with scores may swap where two scores agree to within rounding.
      result = {.error = mean(not_equal(actual[i].to(expected[i].device()), expected[i])).item<double>(),
                .tolerance = expected.size() > 1 ? 0.01 : 0};
    }
    if (!result.passed()) return result;
    if (result.error * worst.tolerance >= worst.error * result.tolerance) worst = result;
  }
  return worst;
}

}  // namespace api

CheckResult check(const registry::Op& op, const registry::Problem& problem) {
  constexpr std::int64_t elements = 1 << 16;
  const Device device = api::device_to_try(problem);
  // The inputs are made on cpu, or a driver that ran nothing would be right about the zeros that it had left.
  const Call made = api::make_call(op, api::resized(op, problem, elements, true), "cpu");
  const Call reference = api::with_arrays(made, [](const Array& x) {
    return copy(is_inexact(x.dtype()) ? x.astype(promote_types(x.dtype(), float64)) : x);
  });
  Call call = api::with_arrays(made, [&](const Array& x) { return x.to(device); });
  for (const registry::Parameter& parameter : op.parameters()) {
    if (parameter.kind == registry::Parameter::Kind::device) call.set(parameter.name, device);
  }
  const Results actual = op(call);
  const ForcedPlan::Choices untuned;
  const runtime::PreferredChoices defaults(untuned);
  // What `empty` gives has no right value.
  const bool has_values = !op.name().starts_with("empty");
  CheckResult result = has_values ? api::compare(actual, op(reference)) : CheckResult();
  if (!runs_kernels(device)) result.error = std::numeric_limits<double>::infinity();
  result.call = api::describe(call);
  return result;
}

BenchResult bench(const registry::Op& op, const registry::Problem& problem) {
  const Device device = api::device_to_try(problem);
  const Call call = api::call_for_timing(op, problem, device);
  BenchResult result{api::describe(call)};
  {
    const Results results = op(call);
    for (const auto& [name, array] : api::arrays_of(call)) result.bytes += array.nbytes();
    for (const Array& array : results) result.bytes += array.defined() ? array.nbytes() : 0;
    if (op.definition().operations != nullptr) result.operations = op.definition().operations(call, results);
  }
  result.seconds = typical_seconds(device, [&] { op(call); });
  return result;
}

DeviceRates measure_rates(OptionalDevice chosen) {
  const Device device = api::device_to_try({.device = chosen});
  const DeviceInfo& info = device.info();
  const std::int64_t bytes = std::min(info.max_buffer_bytes, std::int64_t{info.is_gpu ? 256 : 32} << 20);
  const Array source = random::uniform({bytes / 4}, {.seed = 0, .device = device});
  const Array destination = empty_like(source);
  const double copy_seconds = typical_seconds(device, [&] { copy(source, {destination}); });

  constexpr int threads = 256;
  const int workgroups = info.is_gpu ? 16384 : 64, rounds = info.is_gpu ? 64 : 16;
  const double arithmetic_seconds = typical_seconds(device, [&] {
    kernel::Kernel("arithmetic_rate", arithmetic_kernel).launch(device, {}, workgroups, {destination, rounds, 0.5});
  });
  return {2.0 * static_cast<double>(bytes) / copy_seconds,
          2.0 * workgroups * threads * rounds * chains * links / arithmetic_seconds};
}

}  // namespace warploom
