// Fits the main loop to a device.
#include <algorithm>
#include <array>
#include <string>
#include <tuple>

#include "blocks/tiles/registers.hpp"
#include "core/require.hpp"
#include "core/shape.hpp"
#include "runtime/choice.hpp"
#include "warploom/kernel/tiles/loop_plan.hpp"

namespace warploom::kernel::tiles {
namespace {

struct TileForm {
  int rows, columns;
  /// For subgroups of 32.
  int subgroups_down, subgroups_across;
  /// Time for each product, against the first form's, as bench/fit_tiles.py fits it.
  double cost;

  int name() const { return rows * 1000 + columns; }
};

// A warp takes up to 64 by 64 of a tile, or half of that where each sum needs two registers: in float64, and with
// planes.
constexpr TileForm narrow_forms[] = {
    {128, 128, 2, 2, 1}, {128, 256, 2, 4, 1.17}, {64, 64, 2, 2, 1.48}, {64, 128, 2, 2, 1.29}, {128, 64, 2, 2, 1.22}};
constexpr TileForm wide_forms[] = {
    {128, 64, 2, 2, 1}, {128, 128, 2, 4, 1.04}, {64, 64, 2, 2, 1.17}, {32, 32, 2, 2, 1.48}};
constexpr TileForm warpgroup_forms[] = {
    {128, 256, 8, 1, 1}, {128, 128, 8, 1, 1.08}, {64, 128, 4, 1, 1.27}, {64, 64, 4, 1, 1.52}};

/// Two workgroups of four warps, or one of eight, fill a compute unit's registers.
constexpr int resident_threads = 256;
/// What NVIDIA's driver keeps of a compute unit's shared memory for each workgroup.
constexpr int reserved_shared_bytes = 1024;
/// For each thread, on a device that `wants_few_sums`.
constexpr int few_sums = 32;
constexpr int most_stages = 4;
/// Only NVIDIA's opaque units are this fast.
constexpr double fast_speedup = 8;

/// Narrower subgroups come in greater numbers, so that a thread's share stays the same.
Partition fit_subgroups(const DeviceInfo& device, Partition sums, bool keeps_rows_whole) {
  const MatrixUnit& unit = sums.unit.on(device);
  const int threads = std::min(32 * sums.subgroups(), device.max_workgroup_size);
  while (sums.threads(device) < threads) {
    const int rows = sums.rows / sums.subgroups_down, columns = sums.columns / sums.subgroups_across;
    const bool across = !keeps_rows_whole && columns > rows && columns > unit.columns;
    if (!across && rows <= unit.rows) break;
    (across ? sums.subgroups_across : sums.subgroups_down) *= 2;
  }
  while (sums.threads(device) > device.max_workgroup_size && sums.subgroups() > 1) {
    (sums.subgroups_across > 1 ? sums.subgroups_across : sums.subgroups_down) /= 2;
  }
  return sums;
}

LoopPlan plan_with(const DeviceInfo& device, const LoopProblem& problem, const Partition& sums, int depth, int stages) {
  const auto layout = [&](int lines, Along along) {
    TileLayout tile = sums.operand_layout(device, lines, depth, along);
    tile.planes = problem.planes;
    return tile;
  };
  return {sums, layout(sums.rows, problem.a), layout(sums.columns, problem.b), stages, problem.planes > 1};
}

/// Whether a tile lies just as TMA would write it.
bool suits_tma(const TileLayout& tile) {
  return tile.kind == TileLayout::Kind::swizzled &&
         (tile.along == Along::k ? itemsize(tile.dtype) <= 4 : is_half(tile.dtype) && tile.row_bytes() >= 128);
}

/// How far a pipeline is from the best for its device; 0 at the least.
int pipeline_penalty(const DeviceInfo& device, const LoopPlan& plan, int shared_bytes) {
  const MatrixUnit& unit = plan.sums.unit.on(device);
  const bool has_ring = device.capabilities.async_copies;
  // A ring wants rows of 128 bytes, and two steps in flight. Without one a step waits in registers, so it is shorter.
  int best_bytes = has_ring && !plan.adds_steps ? 128 : 64;
  int best_stages = has_ring ? 3 : 2;
  // Under Vulkan on an H100, one long stage is 12 to 27% faster than two short ones.
  if (unit.kind == MatrixUnit::Kind::opaque && unit.speedup >= fast_speedup) {
    best_bytes = plan.adds_steps ? 64 : 128;
    best_stages = 1;
  }
  // If they can, two small workgroups share a compute unit, so that one multiplies while the other waits.
  const bool is_small =
      plan.sums.by_warpgroups ? plan.sums.columns <= 128 : plan.sums.threads(device) <= resident_threads / 2;
  const bool crowds = has_ring && is_small && shared_bytes > device.max_shared_bytes / 2 - reserved_shared_bytes;
  const int bytes = plan.depth() * itemsize(unit.operand_dtype);
  return 4 * crowds + 3 * std::max(best_stages - plan.stages, 0) + (bytes == best_bytes ? 0 : bytes == 32 ? 5 : 2);
}

LoopPlan choose_pipeline(std::string_view op, const DeviceInfo& device, const LoopProblem& problem,
                         const Partition& sums) {
  const MatrixUnit& unit = sums.unit.on(device);
  // A pipeline is named by its depth times 10, plus its stages.
  const auto plan_named = [&](int name) { return plan_with(device, problem, sums, name / 10, name % 10); };
  std::array<int, 3 * most_stages> names{};
  std::size_t count = 0;
  int preferred = 0, least_penalty = 0;
  for (const int bytes : {128, 64, 32}) {
    const int depth = bytes / itemsize(unit.operand_dtype);
    for (int stages = device.capabilities.async_copies ? most_stages : 2; stages >= 1 && depth >= unit.depth;
         --stages) {
      if (sums.by_warpgroups && (bytes < 128 || stages < 2)) continue;
      const int name = depth * 10 + stages;
      const LoopPlan plan = plan_named(name);
      const int shared_bytes = plan.shared_bytes(device);
      if (shared_bytes > device.max_shared_bytes) continue;
      const int penalty = pipeline_penalty(device, plan, shared_bytes);
      if (count == 0 || penalty < least_penalty) std::tie(preferred, least_penalty) = std::pair(name, penalty);
      names[count++] = name;
    }
  }
  require<Unsupported>(count > 0, "{}: a tile of {} by {} does not fit in the {} bytes of shared memory of {}", op,
                       sums.rows, sums.columns, device.max_shared_bytes, device.name);
  const LoopPlan plan =
      plan_named(runtime::choose(std::string(op) + ".pipeline", preferred, std::span(names).first(count)));
  // On an H200, TMA makes mma.sync up to 10% faster.
  LoopPlan by_tma = plan;
  by_tma.a.kind = by_tma.b.kind = TileLayout::Kind::boxed;
  // The copies then leave registers for this, which saves another 9% in long steps.
  by_tma.reads_ahead = !plan.adds_steps && is_half(unit.operand_dtype) && plan.depth() == 64;
  const bool can_box = device.capabilities.tensor_maps && problem.features >= Features::tma && plan.stages > 1 &&
                       suits_tma(plan.a) && suits_tma(plan.b) && by_tma.shared_bytes(device) <= device.max_shared_bytes;
  // On Hopper such a plan serves to show what older cards get.
  return can_box && runtime::choose(std::string(op) + ".tma", !device.capabilities.warpgroup_mma, {0, 1}) != 0 ? by_tma
                                                                                                               : plan;
}

LoopPlan plan_roles(const DeviceInfo& device, const LoopProblem& problem, const TileForm& form) {
  LoopPlan plan = LoopPlan::with_roles(device, problem.unit.dtype, 64, problem.a, problem.b);
  plan.set_tile(form.rows, form.columns);
  plan.stages = most_stages;
  return plan;
}

}  // namespace

LoopPlan plan_main_loop(std::string_view op, const DeviceInfo& device, const LoopProblem& problem) {
  const matrix::GridSizes& sizes = problem.sizes;
  require(problem.planes == 1 || problem.unit.is_hardware(), "{}: planes need a matrix unit", op);
  if (!problem.unit.is_hardware()) {
    return LoopPlan::of(
        matrix::plan_portable_loop(op, device, compute_dtype(problem.unit.dtype), sizes.rows, sizes.columns,
                                   sizes.outer_batches * sizes.inner_batches * sizes.parts, 256, sizes.k),
        device);
  }
  const bool wide = problem.unit.dtype == float64 || problem.planes > 1;
  const bool by_warpgroups = problem.features >= Features::warpgroups && !wide && problem.unit.has_warpgroups(device);
  const auto partition = [&](const TileForm& form) {
    return fit_subgroups(
        device, {problem.unit, form.rows, form.columns, form.subgroups_down, form.subgroups_across, by_warpgroups},
        false);
  };
  const auto time = [&](const TileForm& form) {
    const std::int64_t turns = ceil_div(sizes.tile_count({form.rows, form.columns}), device.compute_units);
    const int sums = form.rows * form.columns;
    const bool too_many = wants_few_sums(device, problem.unit) && sums > few_sums * partition(form).threads(device);
    // Planes may leave a large tile only the shortest steps.
    const int depth = (by_warpgroups ? 128 : 64) / itemsize(problem.unit.dtype);
    const LoopPlan usual = plan_with(device, problem, partition(form), depth, 1);
    return std::pair(too_many || usual.shared_bytes(device) > device.max_shared_bytes,
                     static_cast<double>(turns) * sums * form.cost);
  };
  const std::span<const TileForm> forms = by_warpgroups ? warpgroup_forms
                                          : wide        ? std::span<const TileForm>(wide_forms)
                                                        : narrow_forms;
  const auto fastest = std::min_element(forms.begin(), forms.end(),
                                        [&](const TileForm& x, const TileForm& y) { return time(x) < time(y); });
  std::vector<int> names;
  for (const TileForm& form : forms) names.push_back(form.name());
  const int chosen = runtime::choose(std::string(op) + ".tile", fastest->name(), names);
  const TileForm& form = forms[std::find(names.begin(), names.end(), chosen) - names.begin()];
  if (by_warpgroups && problem.features == Features::roles && sizes.k > 0) return plan_roles(device, problem, form);
  return choose_pipeline(op, device, problem, partition(form));
}

LoopPlan plan_main_loop(std::string_view op, const DeviceInfo& device, const LoopProblem& problem, Partition sums) {
  require(sums.unit.is_hardware(), "{}: only a matrix unit's partition can be given; use LoopPlan::of for others", op);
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
