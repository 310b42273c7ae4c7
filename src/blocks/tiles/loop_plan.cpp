#include "warploom/kernel/tiles/loop_plan.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "core/shape.hpp"

namespace warploom::kernel::tiles {

using Kind = TileLayout::Kind;

LoopPlan LoopPlan::of(const matrix::PortablePlan& plan, const DeviceInfo& device) {
  const auto [rows, columns, depth] = plan.tile;
  const int down = rows / plan.thread_rows, across = columns / plan.thread_columns;
  Unit unit = Unit::multiply_adds(device, plan.dtype);
  Unit::Patch& patch = unit.patch;
  patch.row_run = std::min(patch.row_run, plan.thread_rows);
  patch.column_run = std::min(patch.column_run, plan.thread_columns);
  if (!device.is_gpu || down % patch.down != 0 || across % patch.across != 0) {
    patch.down = down;
    patch.across = across;
  }
  return {.sums = {unit, rows, columns, down / patch.down, across / patch.across},
          .a = {plan.dtype, rows, depth, Along::lines, Kind::widened},
          .b = {plan.dtype, columns, depth, Along::lines, Kind::widened},
          .group_steps = plan.groups_terms ? std::max(32 / depth, 1) : 0,
          .reads_ahead = plan.reads_ahead};
}

LoopPlan LoopPlan::with_roles(const DeviceInfo& device, DType dtype, int depth, Along a, Along b, int planes) {
  require<Unsupported>(device.capabilities.warpgroup_mma, "tiles: {} cannot run a plan with roles", device.name);
  // Only wgmma takes float8, whose blocks have int8's shape. It keeps 14 bits of their sums.
  const Unit unit{dtype, Unit::best(device, is_float8(dtype) ? int8 : dtype, true).index};
  return {.sums = {.unit = unit, .by_warpgroups = dtype != float64},
          .a = {dtype, 0, depth, a, Kind::boxed, planes},
          .b = {dtype, 0, depth, b, Kind::boxed, planes},
          .adds_steps = planes > 1 || is_float8(dtype),
          .roles = Roles{}};
}

void LoopPlan::set_tile(int rows, int columns) {
  sums.rows = a.lines = rows;
  sums.columns = columns;
  // Each complex line of b gives two columns: the real and the imaginary part of the product.
  b.lines = b.complex ? columns / 2 : columns;
  sums.subgroups_down = !sums.by_warpgroups || rows == 256 ? rows / 32 : rows / 16;
  sums.subgroups_across = sums.by_warpgroups ? 1 : 2;
}

void LoopPlan::set_ping_pong() {
  if (!roles || !can_ping_pong()) fail("tiles: ping-pong needs roles, and 128 rows by up to 192 columns of one plane");
  roles->turns = Roles::Turns::tiles;
  sums.subgroups_down = 4;
}

void LoopPlan::stagger_steps() {
  if (roles && planes() > 1 && consumer_warps() == 8) roles->turns = Roles::Turns::steps;
}

int LoopPlan::threads(const DeviceInfo& device) const {
  return roles ? 32 * consumer_warps() + 128 : sums.threads(device);
}

int LoopPlan::shared_bytes(const DeviceInfo& device) const {
  // With room for the mbarriers, and to align what is allocated next.
  if (b.kind == Kind::boxed) return stages * stage_bytes() + (roles ? 1024 : 16 * stages);
  if (b.kind != Kind::widened) return std::max(stages * stage_bytes(), sums.staging_bytes(device));
  // Stages that lie abreast share their padding.
  return stages * stage_bytes() - (stages - 1) * 16 * (a.row_count() + b.row_count());
}

matrix::TileShape LoopPlan::grid_tile() const {
  matrix::TileShape shape = cluster_tile();
  if (roles && roles->walks_across) std::swap(shape.rows, shape.columns);
  return shape;
}

std::int64_t LoopPlan::append_grid(Arguments& arguments, const DeviceInfo& device, matrix::GridSizes sizes) const {
  if (roles && roles->walks_across) std::swap(sizes.rows, sizes.columns);
  matrix::TileGrid::append(arguments, sizes, grid_tile());
  return workgroups(device, sizes.tile_count(grid_tile()));
}

std::int64_t LoopPlan::workgroups(const DeviceInfo& device, std::int64_t tasks) const {
  if (!roles || tasks == 0) return tasks;
  // No more than finish in the same number of turns: those at work together then cover a neater block of tiles.
  const std::int64_t turns = ceil_div(tasks, device.compute_units / cluster());
  return ceil_div(tasks, turns) * cluster();
}

}  // namespace warploom::kernel::tiles
