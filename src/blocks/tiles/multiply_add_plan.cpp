// Fits the main loop to multiply-adds.
#include <algorithm>
#include <string>

#include "core/shape.hpp"
#include "runtime/choice.hpp"
#include "warploom/kernel/matrix/portable_loop.hpp"

namespace warploom::kernel::matrix {

PortablePlan plan_portable_loop(std::string_view op, const DeviceInfo& device, DType dtype, std::int64_t rows,
                                std::int64_t columns, std::int64_t batches, int sum_bytes, std::int64_t k) {
  // From the fewest loads for each product to the least waste at an edge.
  const PortablePlan plans[] = {
      {dtype, {128, 128, 8}, 8, 8}, {dtype, {128, 128, 16}, 8, 8}, {dtype, {128, 128, 8}, 16, 8},
      {dtype, {128, 64, 8}, 8, 8},  {dtype, {64, 64, 8}, 8, 8},    {dtype, {64, 64, 16}, 4, 4},
      {dtype, {64, 64, 8}, 4, 4},   {dtype, {32, 32, 8}, 4, 4},    {dtype, {32, 32, 32}, 4, 2},
      {dtype, {16, 16, 8}, 2, 2},   {dtype, {16, 16, 32}, 2, 2}};
  // A plan is named by its rows, depth and rows for each thread, and then its columns: 128'08'08'128.
  const auto name = [](const PortablePlan& plan) {
    return ((plan.tile.rows * 100 + plan.tile.depth) * 100 + plan.thread_rows) * 1000 + plan.tile.columns;
  };
  // Software drivers take a second to compile a large block of accumulators.
  const int register_bytes = device.is_gpu ? sum_bytes : 16 * itemsize(dtype);

  std::vector<int> candidates;
  int preferred = 0;
  double least_cost = 0;
  for (const PortablePlan& plan : plans) {
    if (plan.shared_bytes() > device.max_shared_bytes || plan.threads() > std::max(device.max_workgroup_size, 256))
      continue;
    candidates.push_back(name(plan));
    const int block = plan.thread_rows * plan.thread_columns;
    if (block * itemsize(dtype) > register_bytes) continue;
    const std::int64_t tiles = batches * ceil_div(rows, plan.tile.rows) * ceil_div(columns, plan.tile.columns);
    const double work_per_product =
        1 + 2.0 * (plan.thread_rows + plan.thread_columns) / block + 16.0 / plan.tile.rows + 16.0 / plan.tile.columns;
    const double cost = static_cast<double>(ceil_div(tiles, device.compute_units)) * plan.tile.rows *
                        plan.tile.columns * work_per_product;
    if (preferred == 0 || cost < least_cost) {
      preferred = name(plan);
      least_cost = cost;
    }
  }
  // Small tiles wait for memory in every step, unless many share a compute unit. On an H100, steps of 32 take a third
  // off that.
  if (device.is_gpu && k >= 64 && preferred % 1000 <= 32) {
    const bool few = batches * ceil_div(rows, 32) * ceil_div(columns, 32) <= 2 * device.compute_units;
    const int deep = few ? 32'32'04'032 : preferred % 1000 == 16 ? 16'32'02'016 : preferred;
    if (std::count(candidates.begin(), candidates.end(), deep) > 0) preferred = deep;
  }
  const int chosen = runtime::choose(std::string(op) + ".portable_tile", preferred, candidates);
  return *std::find_if(std::begin(plans), std::end(plans),
                       [&](const PortablePlan& plan) { return name(plan) == chosen; });
}

}  // namespace warploom::kernel::matrix
