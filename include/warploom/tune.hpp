#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "warploom/added.hpp"
#include "warploom/specialize.hpp"

// Trying a device: its results, its speed and its best plans. Each runs the op on seeded random arrays. For a problem
// with no shapes, the op's example is resized to suit the job and the device.
namespace warploom {

struct TuneOptions {
  /// The search stops after about this long, and keeps the best so far.
  double seconds = 30;
  /// Whether later calls, in this process and others, take the winner.
  bool store = true;
  /// Told of each plan before it is tried.
  std::function<void(std::string_view)> progress{};
};

struct TuneResult {
  /// "softmax(x=float32[4096, 4096])".
  std::string call;
  /// How the winner differs from the default plan; empty if nothing was clearly faster.
  ForcedPlan::Choices choices{};
  /// Of one call. Without a winner they are equal.
  double default_seconds = 0;
  double tuned_seconds = 0;
  int plans_tried = 0;
  /// Each plan that failed or gave another result, and why.
  std::vector<std::string> dropped{};
};
TuneResult tune(const registry::Op& op, const registry::Problem& problem = {}, const TuneOptions& options = {});

namespace added {
/// Tunes the one op or fused function that `call` calls, on its own arrays. `call` returns that one's results. It runs
/// many times, and so must not change its arguments.
TuneResult tune_call(const std::function<std::vector<Array>()>& call, const TuneOptions& options = {});
}  // namespace added

struct CheckResult {
  std::string call;
  /// The greatest error, relative to that element's magnitude plus the root mean square; for integers, the share that
  /// differ.
  double error = 0;
  double tolerance = 0;
  bool passed() const { return error <= tolerance; }
};
/// Compares the device with a float64 run on cpu.
CheckResult check(const registry::Op& op, const registry::Problem& problem = {});

struct BenchResult {
  std::string call;
  double seconds = 0;
  /// Of the arguments and results.
  std::int64_t bytes = 0;
  /// 0 for an op whose cost is moving memory.
  double operations = 0;
};
BenchResult bench(const registry::Op& op, const registry::Problem& problem = {});

struct DeviceRates {
  /// Read plus written, by a large copy.
  double bytes_per_second = 0;
  /// By a kernel of float32 fused multiply-adds, two operations each. Tensor cores go beyond it.
  double operations_per_second = 0;
};
DeviceRates measure_rates(OptionalDevice device = {});

struct CacheInfo {
  /// Empty if the cache is off.
  std::string directory;
  std::int64_t kernels = 0;
  std::int64_t kernel_bytes = 0;
  /// One for each tuned device.
  std::vector<std::string> tuning_files{};
};
CacheInfo cache_info();
/// Removes the compiled kernels from the disk.
void clear_kernel_cache();
/// Forgets every device's tuned plans, here and on the disk.
void clear_tuning();

}  // namespace warploom
