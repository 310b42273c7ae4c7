#include "ops/matmul/hopper_plan.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "blocks/sm90/tile_store.hpp"
#include "core/shape.hpp"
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
  bool costly_activation;
  std::int64_t most_parts;
  int compute_units;
};

struct Estimate {
  HopperPlan plan;
  int parts = 1;
  double time = 1e300;
};

/// Tiles are named rows * 1000 + columns.
std::vector<int> tile_names(const LoopPlan& operands) {
  // With 128 columns no registers are left to load ahead, which is 3% slower on an H100.
  if (operands.dtype == float64) return {128064, 128032, 128048, 128016, 64064, 64032, 64128};
  std::vector<int> names;
  for (const int rows : {128, 64, 256, 192}) {
    for (int columns = 256; columns > 0; columns -= 16) {
      const int most_sums = operands.splits_a ? 80 : operands.planes > 1 ? 96 : 192;
      if ((rows == 256 ? columns : columns / 2) > most_sums || (operands.planes > 1 && rows > 128) ||
          (rows == 192 && columns > 192))
        continue;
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

/// Without groups, a longer sum of planes rounds more than a plain one that is split as cuBLAS splits it.
bool needs_groups(const LoopPlan& loop, std::int64_t k, int parts) {
  return loop.planes > 1 && k > std::int64_t{2048} * parts;
}

/// Near the greatest, and more where several are close: limits that overlap still get in each other's way.
double soft_maximum(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

/// The time that a plan takes. The rates, in nanoseconds and bytes, were fitted to 2,000 timings of 39 shapes on an
/// H100 SXM, where the plan that it prefers is on average 3% slower than the best.
double estimate_time(const Problem& problem, const HopperPlan& plan, int parts) {
  const GridSizes& sizes = problem.sizes;
  const kernel::matrix::TileShape cluster_tile = plan.cluster_tile();
  const auto real = [](std::int64_t x) { return static_cast<double>(x); };
  const std::int64_t tiles = sizes.tile_count(cluster_tile) * plan.loop.cluster * parts;
  const double steps = real(ceil_div(ceil_div(sizes.k, cluster_tile.depth), parts));
  const double rows = plan.loop.tile.rows;
  const double columns = plan.loop.tile.columns;
  const double a_lines = std::min(rows, real(sizes.rows));
  const double b_lines = std::min(columns, real(sizes.columns));

  // On one compute unit, a step waits for the tensor cores, for shared memory, or for the ring to turn.
  const int planes = plan.loop.planes;
  const double products = cluster_tile.depth * itemsize(plan.loop.dtype) * planes * (planes + 1) / 256.0;
  const int b_element = planes * itemsize(plan.loop.dtype);
  const int a_element = plan.loop.splits_a ? 4 : b_element;
  const double b_loaded =
      plan.loop.b == Along::k ? b_lines : real(round_up(plan.loop.tile.columns, plan.loop.b_tile().slab_lines()));
  if (plan.loop.dtype != float64)
    if (rows == 192 || plan.loop.sums_per_thread() > 128 || (columns > 16 && plan.loop.tile.columns % 32 != 0))
      return 1e200;
  // Slabs that straddle cache lines are fetched at a crawl, and three sets of more than 64 sums spill.
  if (needs_groups(plan.loop, sizes.k, parts) && plan.loop.sums_per_thread() > 64) return 1e200;
  if (b_loaded > columns && real(sizes.columns) > columns) return 1e200;
  const double fetched =
      cluster_tile.depth * (a_element * a_lines / plan.a_sharers() + b_element * b_loaded / plan.b_sharers());
  const double multiplying = 0.56 * products * rows * columns / (plan.loop.dtype == float64 ? 8 : 32);
  double step = soft_maximum({multiplying, 0.7 * products * rows / 64 * (64 + columns), 97, fetched / 440});
  if (plan.loop.dtype == float64) step = rows == 64 ? 70 + 5.3 * columns : 115 + 6.6 * columns;
  // Nothing multiplies while a lone consumer splits and adds.
  if (plan.loop.consumer_warps() == 4 && planes > 1) step += 150;
  // A lone consumer idles while it waits for the other workgroup.
  if (plan.loop.consumer_warps() == 4 && plan.loop.cluster > 1) step *= 1.27;
  const double stored = a_lines * b_lines * (parts > 1 ? 4 : problem.out_bytes);
  const double activating = problem.costly_activation && parts == 1 ? 0.07 * rows * columns : 0;
  const bool hidden = kernel::sm90::holds_unrounded(plan.loop);
  const double tile = std::max({steps * step, stored / 60, hidden ? activating : 0}) + (hidden ? 0 : activating) + 315;
  const double unit = real(ceil_div(tiles, problem.compute_units)) * tile + (hidden ? activating : 0);

  // The whole device waits for the L2 cache, or for memory, from which an operand that many tiles read comes more
  // often.
  const double batches = real(sizes.outer_batches * sizes.inner_batches);
  const auto operand_bytes = [&](std::int64_t lines, int element_bytes, std::int64_t readers) {
    return real(lines) * real(sizes.k) * element_bytes * (1 + 0.15 * std::log2(real(readers)));
  };
  const double results = batches * real(sizes.rows) * real(sizes.columns);
  const double moved = batches * (operand_bytes(sizes.rows, a_element, ceil_div(sizes.columns, cluster_tile.columns)) +
                                  operand_bytes(sizes.columns, b_element, ceil_div(sizes.rows, cluster_tile.rows))) +
                       (parts > 1 ? 0 : results * problem.out_bytes * (1 + columns / 3000));
  const double time = soft_maximum({unit, real(tiles) * steps * fetched / 14500, moved / 2850});

  const double last_store = rows * columns / 800;
  const double adding_parts = parts > 1 ? 1930 + results * parts * 4 / 2000 : 0;
  return time + last_store + adding_parts + (plan.loop.cluster == 1 ? 0 : parts == 1 ? 270 : 1000);
}

Estimate best_parts(const Problem& problem, const HopperPlan& plan) {
  const std::int64_t tiles = problem.sizes.tile_count(plan.cluster_tile()) * plan.loop.cluster;
  const std::int64_t steps = ceil_div(problem.sizes.k, plan.loop.tile.depth);
  Estimate best{plan, 1, estimate_time(problem, plan, 1)};
  for (int waves = 1; waves <= 3; ++waves) {
    const std::int64_t filling = waves * problem.compute_units / tiles;
    const int parts = kernel::matrix::usable_parts(steps, std::min(filling, problem.most_parts));
    const double time = parts == 1 ? best.time : estimate_time(problem, plan, parts);
    if (time < best.time) best = {plan, parts, time};
  }
  return best;
}

Estimate best_sharing(const Problem& problem, int tile_name) {
  // float64 takes so long to multiply that loads are never the limit.
  if (problem.operands.dtype == float64)
    return best_parts(problem, make_plan(problem.operands, tile_name, Sharing::none));
  Estimate best;
  for (const Sharing sharing : {Sharing::none, Sharing::b, Sharing::a}) {
    const Estimate estimate = best_parts(problem, make_plan(problem.operands, tile_name, sharing));
    if (estimate.time < best.time) best = estimate;
  }
  return best;
}

/// Trying every tile takes longer than a launch, so the answers are kept.
int best_tile(const Problem& problem, const std::vector<int>& names) {
  const auto& [operands, sizes, out_bytes, costly_activation, most_parts, compute_units] = problem;
  using Key = std::pair<LoopPlan, std::array<std::int64_t, 8>>;
  thread_local std::map<Key, int> known;
  const Key key{operands,
                {sizes.outer_batches * sizes.inner_batches, sizes.rows, sizes.columns, sizes.k, out_bytes,
                 costly_activation, most_parts, compute_units}};
  if (const auto found = known.find(key); found != known.end()) return found->second;

  int best = 0;
  double least = 1e300;
  for (const int name : names) {
    const double time = best_sharing(problem, name).time;
    if (time >= least) continue;
    best = name;
    least = time;
  }
  if (known.size() >= 4096) known.clear();
  return known[key] = best;
}

}  // namespace

HopperPlan plan_hopper(const Product& product, const LoopPlan& operands, GridSizes& sizes) {
  Problem problem{operands,
                  sizes,
                  itemsize(real_dtype(product.out.dtype())),
                  kernel::matrix::is_costly(product.finish.activation),
                  product.most_parts(),
                  product.device().info().compute_units};
  problem.operands.tile.depth = (operands.planes > 1 ? 64 : 128) / itemsize(operands.dtype);

  const std::vector<int> names = tile_names(operands);
  const int tile = runtime::choose("matmul.tile", best_tile(problem, names), names);
  Estimate chosen = best_sharing(problem, tile);
  const auto sharing =
      static_cast<Sharing>(runtime::choose("matmul.sharing", static_cast<int>(chosen.plan.sharing), {0, 1, 2}));
  if (sharing != chosen.plan.sharing) chosen = best_parts(problem, make_plan(problem.operands, tile, sharing));

  sizes.parts = choose_parts(ceil_div(sizes.k, chosen.plan.loop.tile.depth), chosen.parts);
  chosen.plan.loop.groups_steps = needs_groups(operands, sizes.k, sizes.parts);
  LoopPlan& loop = chosen.plan.loop;
  if (loop.dtype != float64 && loop.planes == 1 && loop.tile.rows == 128 && loop.tile.columns <= 192) {
    loop.alternates = runtime::choose("matmul.alternates", 0, {0, 1}) == 1;
  }
  // The tiles that are at work together then cover about as many rows as columns.
  sizes.band =
      runtime::choose("matmul.band_rows", 2048, {512, 1024, 2048, 4096, 8192}) / chosen.plan.walked_tile().rows;
  return chosen.plan;
}

}  // namespace warploom::ops::products
