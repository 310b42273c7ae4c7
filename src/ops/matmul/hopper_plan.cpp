#include "ops/matmul/hopper_plan.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "core/shape.hpp"
#include "ops/matmul/product.hpp"
#include "runtime/choice.hpp"

namespace warploom::ops::products {
namespace {

using kernel::matrix::Along;
using kernel::matrix::GridSizes;
using kernel::sm90::LoopPlan;

struct Problem {
  LoopPlan operands;
  GridSizes sizes;
  int out_bytes;
  std::int64_t most_parts;
  int compute_units;
};

struct Estimate {
  HopperPlan plan;
  int parts = 1;
  double cycles = 1e300;
};

/// Tiles are named rows * 1000 + columns.
std::vector<int> tile_names(const LoopPlan& operands) {
  std::vector<int> names;
  for (const int rows : {128, 64, 256}) {
    for (const int columns : {256, 224, 192, 160, 128, 96, 64, 32, 16}) {
      const int most_sums = operands.planes > 1 ? 96 : 128;
      if (std::max(rows, 128) / 128 * columns / 2 > most_sums) continue;
      if (operands.b == Along::lines && columns % 64 != 0) continue;
      names.push_back(rows * 1000 + columns);
    }
  }
  return names;
}

HopperPlan make_plan(const LoopPlan& operands, int tile_name, Sharing sharing) {
  HopperPlan plan{operands, sharing};
  plan.loop.tile.rows = tile_name / 1000;
  plan.loop.tile.columns = tile_name % 1000;
  plan.loop.cluster = sharing == Sharing::none ? 1 : 2;
  return plan;
}

/// The time that a plan takes, in cycles. Its rates were fitted on an H100 SXM.
double estimate_cycles(const Problem& problem, const HopperPlan& plan, int parts) {
  const GridSizes& sizes = problem.sizes;
  const auto [rows, columns, depth] = plan.loop.tile;
  const std::int64_t tiles = sizes.tile_count(plan.cluster_tile()) * plan.loop.cluster * parts;
  const double waves = static_cast<double>(ceil_div(tiles, problem.compute_units));
  const double busy_units = static_cast<double>(tiles) / waves;
  const double steps = static_cast<double>(ceil_div(ceil_div(sizes.k, depth), parts));

  // One step is bound by the tensor cores, by shared memory, or by the L2 cache. Lines count 128 bytes.
  const int planes = plan.loop.planes;
  const double line = depth * itemsize(plan.loop.dtype) / 128.0;
  const double products = line * planes * (planes + 1) / 2;
  const double a_lines = std::min<double>(rows, static_cast<double>(sizes.rows));
  const double b_lines = std::min<double>(columns, static_cast<double>(sizes.columns));
  const double multiply = products * rows * columns / 32;
  const double shared = products * rows / 64 * (64 + columns) + line * planes * (a_lines + b_lines) / 2;
  const double fetched = 128 * line * planes * (a_lines / plan.a_sharers() + b_lines / plan.b_sharers());
  const double fetch = fetched / std::min(48.0, 3200 / busy_units);
  const double step = std::max({multiply, shared, fetch, 150.0}) + 0.08 * (shared + fetch);

  const double stored = a_lines * b_lines * (parts > 1 ? 4 : problem.out_bytes);
  const double store = stored / std::min(32.0, 1600 / busy_units);
  double cycles = waves * (std::max(steps * step, store) + 400) + store + (plan.loop.cluster > 1 ? 800 : 0);
  if (parts > 1) cycles += 3000 + stored * static_cast<double>(tiles) / 2000;
  return cycles;
}

Estimate best_parts(const Problem& problem, const HopperPlan& plan) {
  const std::int64_t tiles = problem.sizes.tile_count(plan.cluster_tile()) * plan.loop.cluster;
  const std::int64_t steps = ceil_div(problem.sizes.k, plan.loop.tile.depth);
  Estimate best{plan, 1, estimate_cycles(problem, plan, 1)};
  for (int waves = 1; waves <= 3; ++waves) {
    const std::int64_t filling = waves * problem.compute_units / tiles;
    const int parts = kernel::matrix::usable_parts(steps, std::min(filling, problem.most_parts));
    const double cycles = parts == 1 ? best.cycles : estimate_cycles(problem, plan, parts);
    if (cycles < best.cycles) best = {plan, parts, cycles};
  }
  return best;
}

Estimate best_sharing(const Problem& problem, int tile_name) {
  Estimate best;
  for (const Sharing sharing : {Sharing::none, Sharing::b, Sharing::a}) {
    const Estimate estimate = best_parts(problem, make_plan(problem.operands, tile_name, sharing));
    if (estimate.cycles < best.cycles) best = estimate;
  }
  return best;
}

/// Trying every tile takes longer than a launch, so the answers are kept.
int best_tile(const Problem& problem, const std::vector<int>& names) {
  const auto& [operands, sizes, out_bytes, most_parts, compute_units] = problem;
  using Key = std::pair<LoopPlan, std::array<std::int64_t, 7>>;
  thread_local std::map<Key, int> known;
  const Key key{operands,
                {sizes.outer_batches * sizes.inner_batches, sizes.rows, sizes.columns, sizes.k, out_bytes, most_parts,
                 compute_units}};
  if (const auto found = known.find(key); found != known.end()) return found->second;

  int best = 0;
  double least = 1e300;
  for (const int name : names) {
    const double cycles = best_sharing(problem, name).cycles;
    if (cycles >= least) continue;
    best = name;
    least = cycles;
  }
  if (known.size() >= 4096) known.clear();
  return known[key] = best;
}

}  // namespace

HopperPlan plan_hopper(const LoopPlan& operands, GridSizes& sizes, int out_bytes, std::int64_t most_parts,
                       const DeviceInfo& device) {
  Problem problem{operands, sizes, out_bytes, most_parts, device.compute_units};
  const int row_bytes = operands.planes > 1 ? 64 : runtime::choose("matmul.row_bytes", 128, {64, 128});
  problem.operands.tile.depth = row_bytes / itemsize(operands.dtype);

  const std::vector<int> names = tile_names(operands);
  const int tile = runtime::choose("matmul.tile", best_tile(problem, names), names);
  Estimate chosen = best_sharing(problem, tile);
  const auto sharing =
      static_cast<Sharing>(runtime::choose("matmul.sharing", static_cast<int>(chosen.plan.sharing), {0, 1, 2}));
  if (sharing != chosen.plan.sharing) chosen = best_parts(problem, make_plan(problem.operands, tile, sharing));

  sizes.parts = choose_parts(ceil_div(sizes.k, chosen.plan.loop.tile.depth), chosen.parts);
  // The tiles that are at work together then cover about as many rows as columns.
  sizes.band =
      runtime::choose("matmul.band_rows", 2048, {512, 1024, 2048, 4096, 8192}) / chosen.plan.cluster_tile().rows;
  return chosen.plan;
}

}  // namespace warploom::ops::products
