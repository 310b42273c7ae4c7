#include "ops/search/filter/filter.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "blocks/sm90/instructions.hpp"
#include "blocks/tiles/registers.hpp"
#include "core/shape.hpp"
#include "runtime/choice.hpp"
#include "warploom/copy.hpp"
#include "warploom/kernel/tiles.hpp"
#include "warploom/matmul.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::search {
namespace {

using namespace kernel::matrix;

/// A group is scored whole where two of the best k fall into it, which costs about k^2 group^2 / (2 rows) rows a query.
/// This keeps that to 4 k.
std::int64_t largest_group(const Scan& scan) {
  const auto ratio = static_cast<double>(scan.base.shape(0)) / static_cast<double>(scan.best.keys.shape(1));
  return static_cast<std::int64_t>(std::min({std::sqrt(8 * ratio), ratio / 4, 256.0}));
}

}  // namespace

// A query's k best cells are scored whole, and the filter pays for each cell. On an H100, a cell costs it as much as
// two bytes of a row cost the exact pass.
int plan_cell(const Scan& scan) {
  const auto scored_bytes =
      static_cast<double>(scan.best.keys.shape(1) * scan.base.shape(1) * itemsize(scan.base.dtype()));
  const auto balanced =
      static_cast<unsigned>(std::min(std::sqrt(2 * static_cast<double>(scan.base.shape(0)) / scored_bytes), 8.0));
  const auto least = static_cast<unsigned>(std::max<std::int64_t>(largest_group(scan) / most_cells, 1));
  return runtime::choose("knn.cell", static_cast<int>(std::bit_floor(std::max(balanced, least))), {1, 2, 4, 8});
}

Grouping plan_groups(const Scan& scan, TileShape tile, int columns, int run, int cell, int tasks) {
  const DeviceInfo& device = scan.base.device().info();
  const std::int64_t tile_count =
      ceil_div(scan.queries.shape(0), tile.rows) * ceil_div(scan.base.shape(0), tile.columns);
  const int most = most_cells * cell / columns;
  std::int64_t tiles =
      std::min({largest_group(scan) / columns, tile_count / (tasks * device.compute_units), std::int64_t{most}});
  if (device.max_loop_iterations > 0) {
    tiles = std::min(tiles, device.max_loop_iterations / (ceil_div(scan.base.shape(1), tile.depth) + 4));
  }
  const int preferred = static_cast<int>(std::bit_floor(static_cast<unsigned>(std::max<std::int64_t>(tiles, 1))));
  return {tile.columns / columns, run, cell,
          columns * runtime::choose("knn.tiles", preferred,
                                    {preferred, 1, std::min(2, most), std::min(4, most), std::min(8, most),
                                     std::min(16, most), most})};
}

void run_batches(const Filtering& filtering, const Grouping& grouping,
                 const std::function<void(const FilterBatch&)>& launch) {
  const auto& [whole, sketch, sketched] = filtering;
  const Device device = whole.base.device();
  const std::int64_t blocks = ceil_div(whole.base.shape(0), grouping.block()), groups = blocks * grouping.lanes;
  const std::int64_t bytes_each =
      4 * groups * Summaries::planes + (sketched.rows.defined() ? 0 : 2 * whole.base.shape(1));
  const std::int64_t fitting = std::max<std::int64_t>(scratch_budget(device.info()) / bytes_each, 1);
  const std::int64_t all = whole.queries.shape(0);
  const std::int64_t batch = fitting < 256 ? fitting : round_up(ceil_div(all, ceil_div(all, fitting / 256 * 256)), 256);
  const Array measures = empty({blocks, 2}, {int32, device});
  if (!sketch.measures.defined()) fill(measures, 0);
  for (std::int64_t first = 0; first < all; first += batch) {
    const Scan scan = whole.batch(first, batch);
    const QuerySketch queries =
        sketched.rows.defined() ? sketched.batch(first, batch) : sketch_queries(scan.queries, sketch, scan.metric);
    const std::int64_t count = scan.queries.shape(0);
    const Summaries summaries{empty({count, int{Summaries::planes}, groups}, {int32, device}), measures, queries.terms,
                              grouping};
    FilterBatch own{queries.rows, count, blocks, {}};
    Summarizer::append(own.arguments, sketch, scan.mask, summaries);
    launch(own);
    scan_survivors(scan, summaries);
  }
}

SummarySpec summary_spec(const Scan& scan, TileShape tile, const Grouping& grouping, bool measured) {
  return {ranking_of(scan.metric), masking_of(scan.mask), tile.columns, grouping.cell, measured};
}

namespace {

/// A task is a tile of queries and a block of the base. Neighbouring workgroups take the same part of the longer of the
/// two, and so share it in the L2 cache.
struct TaskOrder {
  bool queries_outer;
  Expr query_tiles, task_count;

  static bool has_queries_outer(const Scan& scan) {
    return runtime::choose("knn.queries_outer", scan.queries.shape(0) > scan.base.shape(0), {0, 1}) != 0;
  }
  Expr query_tile(const Expr& task) const { return queries_outer ? task / blocks() : task % query_tiles; }
  Expr block(const Expr& task) const { return queries_outer ? task % blocks() : task / query_tiles; }
  Expr blocks() const { return task_count / query_tiles; }
};

struct FilterSpec {
  tiles::LoopPlan loop;
  SummarySpec summary;
  bool queries_outer;
  tiles::MatrixOperand::Spec queries, base;
  auto operator<=>(const FilterSpec&) const = default;
};

/// The greatest sum of squares among this thread's pieces of a stage's rows, of which eight neighbours take one. The
/// `shares` workgroups that multiply these rows by other queries take turns. The maximum drops NaN.
Expr greatest_squares(const tiles::LoopPlan& plan, const tiles::SharedTile& tile, const Expr& share,
                      const Expr& shares) {
  const int turn = 32 * plan.consumer_warps() * 4;
  const Var greatest(0.0f, "greatest_squares");
  for (auto word : loop(share * turn, plan.b.bytes() / 4, shares * turn, {.unroll = 1})) {
    const Exprs words = tile.memory.load_vector(tile.word_index(0, 0) + word + local_id() * 4, 4);
    Expr squares = constant(0, float32);
    for (int i = 0; i < 8; ++i) {
      const Expr value = unpack_half(words[i / 2], i % 2, plan.b.dtype);
      squares = fma(value, value, squares);
    }
    greatest = max(greatest, squares);
  }
  return greatest;
}

void filter_kernel(const FilterSpec& spec) {
  const tiles::LoopPlan& plan = spec.loop;
  const tiles::MainLoop main_loop(plan);
  const Summarizer summarizer(spec.summary);
  const tiles::MatrixOperand queries("queries", spec.queries), base("base", spec.base);
  const TaskOrder order{spec.queries_outer, scalar("query_tiles", int32), scalar("task_count", int32)};
  const Expr steps = scalar("steps", int32);

  main_loop.for_each_task(order.task_count, [&](const Expr& task) {
    const Expr share = order.query_tile(task) * plan.cluster() + group_id() % plan.cluster();
    const Expr first_query = share * plan.sums.rows, block = order.block(task);
    const auto multiply = [&](const Expr& column, const tiles::StepHooks& hooks = {}) -> Accumulators {
      return main_loop.multiply({.row = first_query, .column = column, .steps = steps}, queries.tile(), base.tile(),
                                hooks);
    };
    if (main_loop.is_producer()) {
      for (auto column : summarizer.tiles(block)) multiply(column);
      return;
    }
    const int rows = plan.sums.share(target()).rows;
    // Only consumers have the registers to load ahead.
    const Accumulators layout = plan.roles ? main_loop.sums().positions() : tiles::Fragment();
    if (spec.summary.measured) return summarizer.summarize(first_query, block, rows, multiply, layout);

    const Var longest(0.0f, "longest_squares");
    const auto multiply_and_measure = [&](const Expr& column) {
      const Vars squares = make_vars(1, 0.0f, "squares");
      const auto step = [&](const tiles::Sums& sums, tiles::Stage& stage) {
        sums.mma(stage[0], stage[1]);
        stage.prefetch();
        squares[0] += greatest_squares(plan, stage[1], share, order.query_tiles * plan.cluster());
        // The stage must have been read when the next step releases it.
        sm90::settle(squares);
        sm90::sync_warp();
      };
      const Accumulators products = multiply(column, {.products = step});
      for (const int gap : {1, 2, 4}) squares[0] += shuffle_xor(squares[0], gap);
      longest = max(longest, squares[0]);
      return products;
    };
    summarizer.summarize(first_query, block, rows, multiply_and_measure, layout);
    const Measures measures = measure_unchanged(longest);
    summarizer.raise_measures(block, measures.length, measures.loss);
  });
}

void run_filter(const Filtering& filtering, const tiles::LoopPlan& loop, int cell, std::string_view name) {
  const Scan& scan = filtering.scan;
  const Device device = scan.base.device();
  const tiles::Partition::ThreadShare share = loop.sums.share(device.info());
  const Grouping grouping = plan_groups(scan, loop.tile(), share.columns, share.run, std::min(cell, share.columns));
  const SummarySpec summary = summary_spec(scan, loop.tile(), grouping, filtering.sketch.measures.defined());
  const bool queries_outer = TaskOrder::has_queries_outer(scan);
  run_batches(filtering, grouping, [&](const FilterBatch& batch) {
    Arguments arguments = batch.arguments;
    const FilterSpec spec{
        loop, summary, queries_outer,
        tiles::MatrixOperand::append(arguments, as_batch(batch.queries), loop, tiles::Side::a),
        tiles::MatrixOperand::append(arguments, as_batch(filtering.sketch.rows), loop, tiles::Side::b)};
    const std::int64_t query_tiles = ceil_div(batch.queries.shape(0), loop.cluster_tile().rows);
    arguments.insert(arguments.end(),
                     {query_tiles, query_tiles * batch.blocks, ceil_div(batch.queries.shape(1), loop.depth())});
    Kernel(name, filter_kernel)
        .launch(device, spec, loop.workgroups(device.info(), query_tiles * batch.blocks), arguments);
  });
}

void run_hopper(const Filtering& filtering) {
  const Scan& scan = filtering.scan;
  const DeviceInfo& device = scan.base.device().info();
  const std::int64_t query_count = scan.queries.shape(0);
  tiles::LoopPlan loop = tiles::LoopPlan::with_roles(device, filtering.sketch.rows.dtype(), 64);
  loop.set_tile(query_count <= 64 ? 64 : 128,
                runtime::choose("knn.columns", largest_group(scan) < 64 ? 64 : 256, {64, 128, 256}));
  loop.stages = 0;
  loop.stages = std::min((device.max_shared_bytes - loop.shared_bytes(device)) / loop.stage_bytes(), 8);
  tiles::Roles& roles = loop.roles.emplace();
  const bool pairs_up = query_count > 128 && (ceil_div(query_count, 128) % 2 == 0 || query_count > 4096);
  if (runtime::choose("knn.cluster", pairs_up ? std::min(device.max_cluster_size, 2) : 1, {1, 2}) == 2)
    roles.shared = tiles::Side::b;
  // One consumer then summarizes while the other has the matrix units.
  const bool can_take_turns = filtering.sketch.measures.defined() && loop.sums.rows == 128 &&
                              scan.base.shape(1) <= loop.stages / 2 * loop.depth();
  if (can_take_turns && runtime::choose("knn.turns", 1, {0, 1}) != 0) roles.turns = tiles::Roles::Turns::halves;
  run_filter(filtering, loop, plan_cell(scan), "knn_filter_hopper");
}

bool mma_accepts(const Filtering& filtering, const DeviceInfo& device) {
  return tiles::Unit::best(device, filtering.sketch.rows.dtype()).is_hardware();
}

void run_mma(const Filtering& filtering) {
  const Scan& scan = filtering.scan;
  const DeviceInfo& device = scan.base.device().info();
  const tiles::Unit unit = tiles::Unit::best(device, filtering.sketch.rows.dtype()).with_layouts(scan.base.device());
  // Each subgroup takes whole rows of the tile, so that few threads share a query.
  const bool is_small = tiles::wants_few_sums(device, unit);
  const int rows = scan.queries.shape(0) <= 64 || is_small ? 64 : 128;
  // Without cp.async, mma.sync's operands and the next step's tiles leave too few registers for 128 columns.
  const bool is_tight = unit.on(device).kind == MatrixUnit::Kind::mma_sync && !device.capabilities.async_copies;
  const int columns = largest_group(scan) < 32 || is_small || is_tight ? 64 : 128;
  tiles::LoopPlan loop = tiles::plan_main_loop("knn", device, {unit}, {unit, rows, columns, 4, 1});
  // The summaries take the spare registers, so that copying among the products is 3% slower on an H200.
  loop.predicates_copies = loop.reads_ahead = false;
  run_filter(filtering, loop, plan_cell(scan), "knn_filter_mma");
}

void run_portable(const Filtering& filtering) {
  const Scan& scan = filtering.scan;
  const DeviceInfo& device = scan.base.device().info();
  const PortablePlan plan = plan_portable_loop("knn", device, float32, scan.queries.shape(0), scan.base.shape(0));
  run_filter(filtering, tiles::LoopPlan::of(plan, device), plan.thread_columns, "knn_filter_portable");
}

constexpr TileShape host_tile{256, 8, 1};

/// Summarizes products that lie in memory, for the blocks from `first_block` on. They are [rows, queries], and each
/// thread takes a query, so that neighbouring threads read neighbouring ones.
void host_kernel(const SummarySpec& spec) {
  set_workgroup_size(host_tile.rows);
  const Summarizer summarizer(spec);
  const Matrix products = Matrix::input("products", {.dense = true}, int32);
  const Expr first_block = scalar("first_block", int32);
  const Expr first_column = scalar("first_column", int32);
  const Expr query_tiles = (products.columns() + (host_tile.rows - 1)) / host_tile.rows;
  const Expr first_query = group_id() % query_tiles * host_tile.rows;
  summarizer.summarize(first_query, first_block + group_id() / query_tiles, 1, [&](const Expr& column) {
    Accumulators values{.rows = {local_id()}};
    const Expr query = min(first_query + local_id(), products.columns() - 1);
    for (int j = 0; j < host_tile.columns; ++j) {
      values.columns.push_back(constant(j, int32));
      const Expr row = min(column - first_column + j, products.rows() - 1);
      values.values.push_back(products.buffer().load(products.row_offset(row) + query));
    }
    return values;
  });
}

/// On the host a matrix product through BLAS, a cache's worth at a time, far outruns an interpreted main loop.
void run_host(const Filtering& filtering) {
  const Scan& scan = filtering.scan;
  const Grouping grouping = plan_groups(scan, host_tile, host_tile.columns, 1, host_tile.columns);
  run_batches(filtering, grouping, [&](const FilterBatch& batch) {
    const Array queries = as_batch(batch.queries);
    const std::int64_t blocks = batch.blocks;
    const Array wide_queries = queries.astype(float32);
    const std::int64_t rows = (1 << 20) / std::max(queries.shape(2), queries.shape(3));
    const std::int64_t step = std::max<std::int64_t>(rows / grouping.block(), 1);
    for (std::int64_t block = 0; block < blocks; block += step) {
      const std::int64_t first = block * grouping.block();
      const Array base = filtering.sketch.rows.slice(0, first, first + step * grouping.block()).astype(float32);
      Arguments arguments = batch.arguments;
      Matrix::append(arguments, matmul(base, matrix_transpose(wide_queries)));
      arguments.insert(arguments.end(), {block, first});
      Kernel("knn_filter_host", host_kernel)
          .launch(base.device(), summary_spec(scan, host_tile, grouping),
                  ceil_div(queries.shape(2), host_tile.rows) * std::min(step, blocks - block), arguments);
    }
  });
}

}  // namespace

bool filter_accepts(const Scan& scan) {
  // The error bound takes the relative error of a sum to be small.
  const std::int64_t dimension = scan.base.shape(1);
  return dimension > 0 && dimension <= (1 << 18) &&
         scan.best.keys.shape(1) <= Shortlist::longest(scan.base.device().info());
}

bool filter_suits(const Scan& scan, bool sketched) {
  const std::int64_t queries = scan.queries.shape(0), rows = scan.base.shape(0);
  // Below this many queries, reading the base for each is quicker than sketching it, or than a tile's spare rows.
  const bool matrix_units = tiles::Unit::best(scan.base.device().info(), float16).is_hardware();
  const std::int64_t passes = !matrix_units ? 4 : sketched ? 0 : sketches_in_place(scan.base) ? 1 : 2;
  const std::int64_t fewest = std::max<std::int64_t>(passes * (scans_several_queries(scan) ? 4 : 1) + 1, 2);
  return queries >= fewest && rows >= 32 * scan.best.keys.shape(1) && queries * rows >= (1 << 17);
}

bool suits_one_pass(const Scan& scan) {
  return filter_suits(scan, true) && scan.queries.shape(0) > (is_half(scan.base.dtype()) ? 2 : 4);
}

bool in_place_accepts(const Scan& scan) {
  // A tile that is longer than the base would hold undefined rows.
  return filter_accepts(scan) && scan.metric == Metric::dot && sketches_in_place(scan.base) &&
         scan.base.shape(0) >= 256 && scan.base.device().info().capabilities.warpgroup_mma;
}

void filter_in_place_and_scan(const Scan& scan) { run_hopper({scan, {.rows = scan.base}}); }

void filter_and_scan(const Scan& scan, const Sketch& sketch, const QuerySketch& queries) {
  static constexpr runtime::Variant<Filtering> variants[] = {
      {"hopper", [](const Filtering&, const DeviceInfo& device) { return device.capabilities.warpgroup_mma; },
       run_hopper},
      {"ampere", [](const Filtering&, const DeviceInfo& device) { return device.capabilities.warp_mma; }, run_mma},
      {"mma", mma_accepts, run_mma},
      {"host", [](const Filtering&, const DeviceInfo& device) { return device.vector_bytes == 0; }, run_host},
      {"portable", [](const Filtering&, const DeviceInfo&) { return true; }, run_portable}};
  runtime::dispatch("knn.filter", scan.base.device(), variants, Filtering{scan, sketch, queries});
}

}  // namespace warploom::ops::search
