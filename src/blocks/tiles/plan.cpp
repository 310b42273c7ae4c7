// Fits the main loop to a device.
#include <algorithm>
#include <string>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "runtime/choice.hpp"
#include "warploom/kernel/tiles/main_loop.hpp"

namespace warploom::kernel::tiles {
namespace {

struct TileForm {
  int rows, columns;
  /// For subgroups of 32.
  int subgroups_down, subgroups_across;
  /// Time for each product, against the first form's, on an H100.
  double cost;

  int name() const { return rows * 1000 + columns; }
};

// A warp takes up to 64 by 64 of a tile, or half of that where each sum needs two registers: in float64, and with
// planes.
constexpr TileForm narrow_forms[] = {
    {128, 128, 2, 2, 1}, {128, 256, 2, 4, 1.01}, {64, 64, 2, 2, 1.5}, {64, 128, 2, 2, 1.2}, {128, 64, 2, 2, 1.2}};
constexpr TileForm wide_forms[] = {
    {128, 64, 2, 2, 1}, {128, 128, 2, 4, 1.01}, {64, 64, 2, 2, 1.15}, {32, 32, 2, 2, 1.8}};

/// Two workgroups of four warps, or one of eight, fill a compute unit's registers.
constexpr int resident_threads = 256;
/// What NVIDIA's driver keeps of a compute unit's shared memory for each workgroup.
constexpr int reserved_shared_bytes = 1024;
/// Software drivers and the interpreter take seconds to compile more sums than this.
constexpr int most_software_sums = 32;
constexpr int most_stages = 4;

/// Narrower subgroups come in greater numbers, so that a thread's share stays the same. Multiply-adds, whose operands
/// take many registers, get twice the threads.
Partition fit_subgroups(const DeviceInfo& device, Partition sums, bool keeps_rows_whole) {
  const MatrixUnit& unit = sums.unit.on(device);
  const int threads = std::min(32 * sums.subgroups_down * sums.subgroups_across * (sums.unit.is_hardware() ? 1 : 2),
                               device.max_workgroup_size);
  while (sums.threads(device) < threads) {
    const int rows = sums.rows / sums.subgroups_down, columns = sums.columns / sums.subgroups_across;
    const bool across = !keeps_rows_whole && columns > rows && columns > unit.columns;
    if (!across && rows <= unit.rows) break;
    (across ? sums.subgroups_across : sums.subgroups_down) *= 2;
  }
  while (sums.threads(device) > device.max_workgroup_size && sums.subgroups_down * sums.subgroups_across > 1) {
    (sums.subgroups_across > 1 ? sums.subgroups_across : sums.subgroups_down) /= 2;
  }
  return sums;
}

/// A depth and its stages, named as the depth times 10 plus the stages.
int pipeline_name(const LoopPlan& plan) { return plan.depth * 10 + plan.stages; }

/// The pipelines that fit, the best first.
std::vector<LoopPlan> pipelines(const DeviceInfo& device, const LoopProblem& problem, const Partition& sums) {
  const MatrixUnit& unit = sums.unit.on(device);
  const bool has_ring = device.capabilities.async_copies;
  const bool shares_unit = sums.threads(device) <= resident_threads / 2;
  // A ring wants rows of 128 bytes, and two steps in flight. Without one a step waits in registers, so it is shorter.
  const int best_bytes = !sums.unit.is_hardware() ? 32 : has_ring && problem.planes == 1 ? 128 : 64;
  std::vector<std::pair<int, LoopPlan>> ranked;
  for (const int bytes : {128, 64, 32}) {
    for (int stages = has_ring ? most_stages : 2; stages >= 1; --stages) {
      const LoopPlan plan{sums, bytes / itemsize(unit.operand_dtype), stages, problem.a, problem.b, problem.planes};
      if (plan.depth < unit.depth || plan.shared_bytes(device) > device.max_shared_bytes) continue;
      // If they can, two small workgroups share a compute unit, so that one multiplies while the other waits.
      const bool crowds =
          has_ring && shares_unit && plan.shared_bytes(device) > device.max_shared_bytes / 2 - reserved_shared_bytes;
      const int missing_stages = std::max((has_ring ? 3 : 2) - stages, 0);
      ranked.emplace_back(4 * crowds + 3 * missing_stages + (bytes == best_bytes ? 0 : bytes == 32 ? 5 : 2), plan);
    }
  }
  std::stable_sort(ranked.begin(), ranked.end(), [](const auto& x, const auto& y) { return x.first < y.first; });
  std::vector<LoopPlan> plans;
  for (const auto& [penalty, plan] : ranked) plans.push_back(plan);
  return plans;
}

LoopPlan choose_pipeline(std::string_view op, const DeviceInfo& device, const LoopProblem& problem,
                         const Partition& sums) {
  const std::vector<LoopPlan> plans = pipelines(device, problem, sums);
  require<Unsupported>(!plans.empty(), "{}: a tile of {} by {} does not fit in the {} bytes of shared memory of {}", op,
                       sums.rows, sums.columns, device.max_shared_bytes, device.name);
  std::vector<int> names(plans.size());
  std::transform(plans.begin(), plans.end(), names.begin(), pipeline_name);
  const int chosen = runtime::choose(std::string(op) + ".pipeline", names[0], names);
  return plans[std::find(names.begin(), names.end(), chosen) - names.begin()];
}

}  // namespace

LoopPlan plan_main_loop(std::string_view op, const DeviceInfo& device, const LoopProblem& problem) {
  const bool wide = problem.unit.dtype == float64 || problem.planes > 1 || !problem.unit.is_hardware();
  const auto partition = [&](const TileForm& form) {
    return fit_subgroups(device, {problem.unit, form.rows, form.columns, form.subgroups_down, form.subgroups_across},
                         false);
  };
  const auto time = [&](const TileForm& form) {
    const std::int64_t turns = ceil_div(problem.sizes.tile_count({form.rows, form.columns}), device.compute_units);
    const int sums = form.rows * form.columns;
    const bool compiles_slowly = !device.is_gpu && sums > most_software_sums * partition(form).threads(device);
    return std::pair(compiles_slowly, static_cast<double>(turns) * sums * form.cost);
  };
  const std::span<const TileForm> forms = wide ? std::span<const TileForm>(wide_forms) : narrow_forms;
  const auto fastest = std::min_element(forms.begin(), forms.end(),
                                        [&](const TileForm& x, const TileForm& y) { return time(x) < time(y); });
  std::vector<int> names;
  for (const TileForm& form : forms) names.push_back(form.name());
  const int chosen = runtime::choose(std::string(op) + ".tile", fastest->name(), names);
  const TileForm& form = forms[std::find(names.begin(), names.end(), chosen) - names.begin()];
  return choose_pipeline(op, device, problem, partition(form));
}

LoopPlan plan_main_loop(std::string_view op, const DeviceInfo& device, const LoopProblem& problem, Partition sums) {
  return choose_pipeline(op, device, problem, fit_subgroups(device, sums, sums.subgroups_across == 1));
}

std::int64_t parts_to_fill(const DeviceInfo& device, const LoopProblem& problem, const LoopPlan& plan) {
  const std::int64_t room =
      std::int64_t{device.compute_units} * std::max(resident_threads / plan.sums.threads(device), 1);
  const std::int64_t tiles = problem.sizes.tile_count(plan.tile()) / problem.sizes.parts;
  return std::clamp<std::int64_t>(room / tiles, 1, problem.sizes.parts);
}

std::int64_t fewest_parts(const DeviceInfo& device, std::int64_t steps) {
  return device.max_loop_iterations == 0 ? 1 : ceil_div(steps, device.max_loop_iterations / 2);
}

}  // namespace warploom::kernel::tiles
