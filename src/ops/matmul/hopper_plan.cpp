#include "ops/matmul/hopper_plan.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "core/shape.hpp"
#include "runtime/choice.hpp"
#include "warploom/kernel/tiles/tile_store.hpp"

namespace warploom::ops::products {
namespace {

using kernel::matrix::Along;
using kernel::matrix::GridSizes;
using kernel::tiles::LoopPlan;
using kernel::tiles::Side;

/// The values of the choice `matmul.sharing`: the operand that a cluster's workgroups load for each other.
enum class Sharing : std::uint8_t { none, b, a };

struct Problem {
  LoopPlan operands;
  GridSizes sizes;
  int out_bytes;
  /// A whole result is stored by TMA.
  bool stores_boxes;
  Misaligned misaligned;
  /// Picoseconds that the epilogue takes for each element.
  int finishing;
  /// The most elements that one thread's epilogue may be unrolled over.
  int most_finished;
  std::int64_t most_parts;
  int compute_units;
};

struct Estimate {
  LoopPlan loop;
  Sharing sharing = Sharing::none;
  int parts = 1;
  double time = 1e300;
};

/// Tiles are named rows * 1000 + columns.
std::vector<int> list_tiles(int most_rows, int most_columns, int step) {
  std::vector<int> names;
  for (const int rows : {128, 64, 256, 192}) {
    for (int columns = std::min(most_columns, rows > 128 ? 192 : 256); columns > 0 && rows <= most_rows;
         columns -= 16) {
      if (columns == 16 || columns % (rows == 64 || columns < 96 ? 32 : step) == 0)
        names.push_back(rows * 1000 + columns);
    }
  }
  return names;
}

const std::vector<int>& tile_names(const LoopPlan& operands) {
  // With 128 by 128 no registers are left to load ahead, which is 3% slower on an H100.
  static const std::vector<int> wide{128064, 128048, 128032, 128016, 64128, 64064, 64032};
  static const std::vector<int> split = list_tiles(128, 160, 32);
  static const std::vector<int> plain = list_tiles(256, 256, 16);
  return operands.b.dtype == float64 ? wide : operands.adds_steps ? split : plain;
}

/// An H100 merges neighbours' reads on their way to the L2 cache, which is worth most for the operand that a cluster
/// does not share.
bool walks_across(const LoopPlan& loop) {
  return loop.cluster() > 1 ? loop.sharers(Side::b) > 1 : loop.a.bytes() > loop.b.bytes();
}

LoopPlan make_plan(LoopPlan loop, int tile_name, Sharing sharing) {
  loop.set_tile(tile_name / 1000, tile_name % 1000);
  kernel::tiles::Roles& roles = loop.roles.emplace();
  if (sharing != Sharing::none) roles.shared = sharing == Sharing::a ? Side::a : Side::b;
  // On an H200, two consumers that split their operands at the same time take up to a fifth longer.
  loop.stagger_steps();
  roles.walks_across = walks_across(loop);
  return loop;
}

/// Without groups, a longer sum of planes rounds more than a plain one that is split as cuBLAS splits it.
bool needs_groups(const LoopPlan& loop, std::int64_t k, int parts) {
  return loop.planes() > 1 && k > std::int64_t{2048} * parts;
}

double real(std::int64_t x) { return static_cast<double>(x); }

/// Near the greatest, and more where several are close: limits that overlap still get in each other's way.
double soft_maximum(int power, std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += std::pow(time, power);
  return std::pow(sum, 1.0 / power);
}

// The model's rates, in nanoseconds and bytes, were fitted to 740 timings of 57 shapes on an H100 SXM, where the plan
// that it prefers is on average 1.5% slower than the best.

/// The bytes of a tile that one step loads, away from the last edge.
struct Loads {
  double a_lines, b_lines;
  double a_element, b_element;
  double a, b;

  Loads(const GridSizes& sizes, const LoopPlan& loop)
      : a_lines(real(std::min<std::int64_t>(loop.sums.rows, sizes.rows))),
        b_lines(real(std::min<std::int64_t>(loop.sums.columns, sizes.columns))),
        a_element(loop.a.planes * itemsize(loop.a.dtype)),
        b_element(loop.planes() * itemsize(loop.b.dtype)),
        a(a_lines * a_element * loop.depth()),
        b(b_lines * b_element * loop.depth()) {}
};

/// On one compute unit, a step waits for the tensor cores, for shared memory, for the ring to turn, or for TMA.
double step_time(const Problem& problem, const LoopPlan& loop, const Loads& loads) {
  const double rows = loop.sums.rows;
  const double columns = loop.sums.columns;
  if (loop.b.dtype == float64) return rows == 64 ? 70 + 5.3 * columns : 115 + 6.6 * columns;
  const double products = loop.depth() * itemsize(loop.b.dtype) * loop.planes() * (loop.planes() + 1) / 256.0;
  const double misaligned = (problem.misaligned.a ? loads.a / loop.sharers(Side::a) : 0) +
                            (problem.misaligned.b ? loads.b / loop.sharers(Side::b) : 0);
  const double time =
      soft_maximum(8, {0.6 * products * rows * columns / 32, 0.58 * products * rows / 64 * (64 + columns), 80,
                       (loads.a + loads.b) / 126, misaligned / 43});
  // Nothing multiplies while a lone consumer splits and adds.
  return loop.consumer_warps() == 4 && loop.adds_steps ? time + 150 : time;
}

double estimate_time(const Problem& problem, const LoopPlan& loop, int parts) {
  constexpr double never = 1e200;
  const GridSizes& sizes = problem.sizes;
  const int columns = loop.sums.columns;
  const bool stores_boxes = parts == 1 ? problem.stores_boxes : sizes.columns % 4 == 0;
  const bool holds_tile = loop.sums_per_thread() <= (loop.sums.rows == 192 ? 80 : 128);
  const bool hidden = stores_boxes && loop.can_ping_pong();
  if (parts == 1 && loop.sums_per_thread() * (hidden ? 2 : 1) > problem.most_finished) return never;
  // These would spill.
  if (needs_groups(loop, sizes.k, parts) && loop.sums_per_thread() > 64) return never;
  if (!stores_boxes && (!holds_tile || loop.sums.rows == 192)) return never;
  // Slabs that straddle cache lines are fetched at a crawl.
  const int slab_columns = 128 / itemsize(loop.b.dtype);
  if (loop.b.along == Along::lines && columns % slab_columns != 0 && sizes.columns > columns) return never;

  const std::int64_t row_tiles = ceil_div(sizes.rows, loop.cluster_tile().rows);
  const std::int64_t column_tiles = ceil_div(sizes.columns, loop.cluster_tile().columns);
  const std::int64_t batches = sizes.outer_batches * sizes.inner_batches;
  const std::int64_t tiles = batches * row_tiles * column_tiles * loop.cluster() * parts;
  const double steps = real(ceil_div(ceil_div(sizes.k, loop.depth()), parts));
  const Loads loads(sizes, loop);

  // One compute unit's tiles. A result goes out slowly in boxes of 32 bytes.
  const double elements = loop.sums.rows * columns;
  const double result_bytes = parts > 1 ? 4 : problem.out_bytes * (columns * problem.out_bytes % 64 == 0 ? 1 : 1.3);
  const double stored = loads.a_lines * loads.b_lines * result_bytes;
  const double finishing = parts > 1 ? 0 : problem.finishing * elements / 1000;
  const double busy = std::max(steps * step_time(problem, loop, loads), stored / 42);
  const double tile =
      hidden ? std::max(busy, busy / 2 + finishing) + 330 : busy + finishing + 325 + (holds_tile ? 0 : stored / 95);
  const double unit = real(ceil_div(tiles, problem.compute_units)) * tile + (hidden ? finishing : 0);

  // The whole device waits for the L2 cache, which neighbours that read the same lines ask only once.
  const auto merged = [](std::int64_t neighbours) { return std::max(0.17, 1 / real(neighbours)); };
  const double fetched = loads.a / loop.sharers(Side::a) * (walks_across(loop) ? merged(column_tiles) : 1) +
                         loads.b / loop.sharers(Side::b) * (walks_across(loop) ? 1 : merged(row_tiles));
  // Or it waits for memory, from which an operand that many tiles read comes more often.
  const auto reads = [](std::int64_t readers) { return 1 + 0.2 * std::log2(real(readers)); };
  const double results = real(batches) * real(sizes.rows) * real(sizes.columns);
  const double moved = real(batches) * real(sizes.k) *
                           (real(sizes.rows) * loads.a_element * reads(column_tiles) +
                            real(sizes.columns) * loads.b_element * reads(row_tiles)) +
                       (parts > 1 ? 0 : results * result_bytes * (1 + columns / 2900.0));
  const double time = soft_maximum(4, {unit, real(tiles) * steps * fetched / 7570, moved / 3080});

  const double last_store = elements / 31;
  const double adding_parts =
      parts > 1 ? (loop.planes() > 1 || loop.b.dtype == float64 ? 1900 : 500) + results * parts * 4 / 2270 : 0;
  return time + last_store + adding_parts + (loop.cluster() == 1 ? 0 : parts == 1 ? 360 : 2050);
}

Estimate best_parts(const Problem& problem, int tile_name, Sharing sharing) {
  const LoopPlan loop = make_plan(problem.operands, tile_name, sharing);
  const std::int64_t tiles = problem.sizes.tile_count(loop.cluster_tile()) * loop.cluster();
  const std::int64_t steps = ceil_div(problem.sizes.k, loop.depth());
  Estimate best{loop, sharing, 1, estimate_time(problem, loop, 1)};
  for (int waves = 1; waves <= 3; ++waves) {
    const std::int64_t filling = waves * problem.compute_units / tiles;
    const int parts = kernel::matrix::usable_parts(steps, std::min(filling, problem.most_parts));
    const double time = parts == 1 ? best.time : estimate_time(problem, loop, parts);
    if (time < best.time) best = {loop, sharing, parts, time};
  }
  return best;
}

Estimate best_sharing(const Problem& problem, int tile_name) {
  // float64 takes so long to multiply that loads are never the limit.
  if (problem.operands.b.dtype == float64) return best_parts(problem, tile_name, Sharing::none);
  Estimate best;
  for (const Sharing sharing : {Sharing::none, Sharing::b, Sharing::a}) {
    const Estimate estimate = best_parts(problem, tile_name, sharing);
    if (estimate.time < best.time) best = estimate;
  }
  return best;
}

/// Trying every tile takes longer than a launch, so the answers are kept.
Estimate best_tile(const Problem& problem) {
  const auto& [operands, sizes, out_bytes, stores_boxes, misaligned, finishing, most_finished, most_parts,
               compute_units] = problem;
  using Key = std::pair<LoopPlan, std::array<std::int64_t, 12>>;
  thread_local std::map<Key, Estimate> known;
  const Key key{operands,
                {sizes.outer_batches * sizes.inner_batches, sizes.rows, sizes.columns, sizes.k, out_bytes, stores_boxes,
                 misaligned.a, misaligned.b, finishing, most_finished, most_parts, compute_units}};
  if (const auto found = known.find(key); found != known.end()) return found->second;

  Estimate best;
  for (const int name : tile_names(operands)) {
    const Estimate estimate = best_sharing(problem, name);
    if (estimate.time < best.time) best = estimate;
  }
  if (known.size() >= 4096) known.clear();
  return known[key] = best;
}

bool has_long_function(const Finish& finish) {
  return finish.traced.defined() && finish.traced.function.instruction_count() > 12;
}

int finishing_time(const Finish& finish) {
  return (kernel::matrix::is_costly(finish.activation) || has_long_function(finish) ? 80 : 0) +
         static_cast<int>(finish.traced.arrays.size()) * 60 + (finish.c.defined() ? 60 : 0) +
         (finish.bias.defined() ? 13 : 0);
}

/// Long activations take ptxas over 3 seconds if there are more.
int most_finished(const Product& product) {
  if (has_long_function(product.finish)) return is_half(product.out.dtype()) ? 128 : 96;
  if (!kernel::matrix::is_costly(product.finish.activation)) return 192;
  if (!is_half(product.out.dtype())) return 96;
  return product.finish.activation == Activation::gelu ? 128 : 192;
}

}  // namespace

LoopPlan plan_hopper(const Product& product, const LoopPlan& operands, Misaligned misaligned, GridSizes& sizes) {
  const Problem problem{operands,
                        sizes,
                        itemsize(real_dtype(product.out.dtype())),
                        kernel::tiles::StorePlan::suits_tma(product.out),
                        misaligned,
                        finishing_time(product.finish),
                        most_finished(product),
                        product.most_parts(),
                        product.device().info().compute_units};
  Estimate chosen = best_tile(problem);
  const int preferred = chosen.loop.sums.rows * 1000 + chosen.loop.sums.columns;
  const int tile = runtime::choose("matmul.tile", preferred, tile_names(operands));
  if (tile != preferred) chosen = best_sharing(problem, tile);
  const Sharing best = product.device().info().max_cluster_size >= 2 ? chosen.sharing : Sharing::none;
  const auto sharing = static_cast<Sharing>(runtime::choose("matmul.sharing", static_cast<int>(best), {0, 1, 2}));
  if (sharing != chosen.sharing) chosen = best_parts(problem, tile, sharing);

  sizes.parts = choose_parts(ceil_div(sizes.k, chosen.loop.depth()), chosen.parts);
  chosen.loop.group_steps = needs_groups(operands, sizes.k, sizes.parts) ? 32 : 0;
  // The tiles that are at work together then cover about as many rows as columns.
  sizes.band = runtime::choose("matmul.band_rows", 2048, {512, 1024, 2048, 4096, 8192}) / chosen.loop.grid_tile().rows;
  return chosen.loop;
}

}  // namespace warploom::ops::products
