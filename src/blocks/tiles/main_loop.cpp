#include "warploom/kernel/tiles/main_loop.hpp"

#include <algorithm>

#include "blocks/tiles/warpgroups.hpp"

namespace warploom::kernel::tiles {

std::vector<TileLayout> LoopPlan::layouts(const DeviceInfo& device) const {
  std::vector<TileLayout> all(planes, sums.operand_layout(device, sums.rows, depth, a));
  all.resize(2 * all.size(), sums.operand_layout(device, sums.columns, depth, b));
  return all;
}

int LoopPlan::shared_bytes(const DeviceInfo& device) const {
  const MatrixUnit& unit = sums.unit.on(device);
  const int plane_bytes = TileLayout::for_unit(unit, sums.rows, depth, a).bytes() +
                          TileLayout::for_unit(unit, sums.columns, depth, b).bytes();
  const int state_bytes = sums.by_warpgroups ? BoxRing::bytes_per_stage : 0;
  return std::max(stages * (planes * plane_bytes + state_bytes), sums.staging_bytes(device));
}

MainLoop::MainLoop(const LoopPlan& plan)
    : plan_(plan), pipeline_(plan.layouts(target()), plan.stages, plan.sums.staging_bytes(target())) {
  set_workgroup_size(plan.sums.threads(target()));
}

Fragment MainLoop::multiply(const matrix::Tile& tile, const GlobalTile& a, const GlobalTile& b) const {
  return multiply_planes(tile, {a}, {b});
}

Fragment MainLoop::multiply_planes(const matrix::Tile& tile, const std::vector<GlobalTile>& a,
                                   const std::vector<GlobalTile>& b) const {
  std::vector<TileSource> sources;
  for (const GlobalTile& plane : a) sources.push_back({plane, tile.row, tile.first_step * plan_.depth});
  for (const GlobalTile& plane : b) sources.push_back({plane, tile.column, tile.first_step * plan_.depth});
  const MatrixUnit& unit = plan_.sums.unit.on(target());
  const int planes = plan_.planes;
  const Sums sums(plan_.sums, {{pipeline_.memory(), pipeline_.bytes()}});
  // Matrix units truncate their sums, so where float32's accuracy is wanted each step's are added up outside them.
  const Vars totals =
      make_vars(planes > 1 ? static_cast<int>(sums.slots().size()) : 0, constant(0, unit.sum_dtype), "total");

  pipeline_.run(tile.steps, sources, [&](const Expr& /*step*/, Stage& stage) {
    if (plan_.sums.by_warpgroups && planes == 1) return sums.mma(stage[0], stage[1]);
    for (int k = 0; k < plan_.depth; k += unit.depth) {
      std::vector<Operand> a_planes, b_planes;
      for (int plane = 0; plane < planes; ++plane) {
        b_planes.push_back(sums.load_b(stage[planes + plane], k));
        a_planes.push_back(sums.load_a(stage[plane], k));
      }
      // The smallest products come first, so that fewer are truncated against the largest.
      for (int order = planes - 1; order >= 0; --order) {
        for (int plane = 0; plane <= order; ++plane) sums.mma(a_planes[plane], b_planes[order - plane]);
      }
      stage.prefetch();
    }
    if (totals.empty()) return;
    const Vars& slots = sums.slots();
    for (std::size_t i = 0; i < totals.size(); ++i) {
      totals[i] += slots[i];
      slots[i] = constant(0, unit.sum_dtype);
    }
  });
  for (std::size_t i = 0; i < totals.size(); ++i) sums.slots()[i] = totals[i];
  return sums.values();
}

}  // namespace warploom::kernel::tiles
