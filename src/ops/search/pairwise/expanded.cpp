// Distances by the expanded formula, |q|^2 + |x|^2 - 2 q.x, on matrix units. It flags the squares in which its terms
// nearly cancel, for the direct sum to do again.
#include <algorithm>

#include "core/shape.hpp"
#include "ops/search/filter/sketch.hpp"
#include "ops/search/pairwise/distances.hpp"
#include "runtime/choice.hpp"
#include "warploom/creation.hpp"
#include "warploom/kernel/native.hpp"
#include "warploom/kernel/tiles.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::search {
namespace {

using namespace kernel::matrix;

/// Each term takes three products of float16 here, and two operations in the direct sum.
constexpr double least_speedup = 4;

/// Good to 2^-23.
Expr approximate_root(const Expr& x) {
  if (!target().capabilities.inline_ptx) return intrinsic(Intrinsic::sqrt, x);
  return native({.text = "sqrt.approx.ftz.f32 %0, %1;",
                 .results = {float32},
                 .inputs = {x},
                 .pure = true,
                 .touches_memory = false})[0];
}

/// Both sides in the base's frame, each as two planes of float16.
struct SplitSides {
  explicit SplitSides(const Distances& problem) {
    const auto readable = [](const Array& x) { return walkable(x, RowWalk::of(x).vector); };
    const Array base_rows = readable(problem.base);
    const Array frame = fit_frame(base_rows, problem.metric);
    base = split_rows(base_rows, frame);
    queries = split_rows(readable(problem.queries), frame);
  }

  Sketch queries, base;
};

/// Turns products into distances.
class Formula {
 public:
  /// Declares the parameters that `append` fills.
  explicit Formula(Metric metric)
      : metric_(metric),
        query_weights_(input("query_weights", float32)),
        base_weights_(input("base_weights", float32)),
        frame_scale_(input("frame_scale", float32)),
        flags_(output("flags", int32)),
        tiles_across_(scalar("tiles_across", int32)),
        least_share_(scalar("least_share", float32)) {}

  static void append(Arguments& arguments, const SplitSides& sides, const Array& flags) {
    const std::int64_t dimension = sides.base.rows.shape(2);
    // The formula errs by up to about 24 * 2^-23 of |q|^2 + |x|^2, and a direct sum by dimension * 2^-23 of the result.
    const double least_share = std::max(24.0 / static_cast<double>(dimension), 1.0 / 16);
    arguments.insert(arguments.end(), {sides.queries.weights, sides.base.weights, sides.base.frame.slice(0, dimension),
                                       flags, flags.shape(1), least_share});
  }

  static Shape shape_of_flags(const Array& out) {
    return {ceil_div(out.shape(0), flagged_side), ceil_div(out.shape(1), flagged_side), flags_per_tile};
  }

  /// Returns whether all of the thread's distances can be trusted.
  Expr apply(const Tile& tile, Accumulators& values) const {
    // This takes a distance out of the frame.
    const Expr scale = frame_scale_.load(0), unit = metric_ == Metric::l2 ? 1 / scale : 1 / (scale * scale);
    Exprs row_weights, column_weights;
    for (const Expr& row : values.rows) row_weights.push_back(query_weights_.load(tile.row + row));
    const int run = std::min(values.run, 4);
    for (int j = 0; j < values.column_count(); j += run) {
      for (const Expr& weight : base_weights_.load_vector(tile.column + values.columns[j], run))
        column_weights.push_back(weight);
    }
    Expr trusted = true;
    for (int i = 0; i < values.row_count(); ++i) {
      for (int j = 0; j < values.column_count(); ++j) {
        const Expr weight = row_weights[i] + column_weights[j];
        const Expr squared = -2 * (values.at(i, j) + weight);
        // A row that the planes do not hold well has the weight NaN.
        trusted = trusted & (squared >= weight * (-2 * least_share_));
        values.at(i, j) = (metric_ == Metric::l2 ? approximate_root(squared) : squared) * unit;
      }
    }
    return trusted;
  }

  const Buffer& flags() const { return flags_; }
  Expr first_flag(const Tile& tile) const {
    return (tile.row / flagged_side * tiles_across_ + tile.column / flagged_side) * flags_per_tile;
  }

 private:
  Metric metric_;
  Buffer query_weights_, base_weights_, frame_scale_, flags_;
  Expr tiles_across_, least_share_;
};

struct ExpandedSpec {
  tiles::LoopPlan loop;
  tiles::MatrixOperand::Spec queries, base;
  tiles::StorePlan store;
  Metric metric;
  auto operator<=>(const ExpandedSpec&) const = default;
};

void expanded_kernel(const ExpandedSpec& spec) {
  const tiles::MainLoop main_loop(spec.loop);
  const tiles::MatrixOperand queries("queries", spec.queries), base("base", spec.base);
  const tiles::TileStore out("out", spec.store, main_loop);
  const TileGrid grid(spec.loop.grid_tile());
  const Formula formula(spec.metric);
  main_loop.for_each_tile(grid, [&](const Tile& tile) {
    Accumulators values = main_loop.multiply(tile, queries.tile(), base.tile());
    if (main_loop.is_producer()) return;
    const Expr doubted = !formula.apply(tile, values);
    if (spec.loop.roles) {
      // The tile is one square, and each warp has a flag of its own, so they need not start as zeros.
      const Expr flag = cast(subgroup_any(doubted), int32);
      when((local_id() & 31) == 0, [&] { formula.flags().store(formula.first_flag(tile) + main_loop.warp(), flag); });
    } else {
      when(doubted, [&] { formula.flags().atomic(Atomic::bit_or, formula.first_flag(tile), 1); });
    }
    out.put({.row = tile.row, .column = tile.column}, values);
  });
}

GridSizes grid_sizes(const Distances& problem) {
  return {.rows = problem.out.shape(0), .columns = problem.out.shape(1), .k = problem.base.shape(1)};
}

void run_expanded(const Distances& problem, tiles::LoopPlan loop) {
  const Device device = problem.out.device();
  const SplitSides sides(problem);
  const Array out = as_batch(problem.out);
  tiles::StorePlan store = tiles::StorePlan::of(out, loop);
  if (loop.roles && store.route != tiles::StorePlan::Route::tma)
    store = {.route = tiles::StorePlan::Route::staged, .matrix = {.dense = true}};
  tiles::fill_shared_memory(loop, store, device.info(), 0, true);
  const Shape shape = Formula::shape_of_flags(problem.out);
  const Array flags = loop.roles ? empty(shape, {int32, device}) : zeros(shape, {int32, device});

  Arguments arguments;
  const ExpandedSpec spec{
      loop, tiles::MatrixOperand::append(arguments, expand_dims(sides.queries.rows, 1), loop, tiles::Side::a),
      tiles::MatrixOperand::append(arguments, expand_dims(sides.base.rows, 1), loop, tiles::Side::b), store,
      problem.metric};
  tiles::TileStore::append(arguments, out, store, loop);
  const std::int64_t workgroups = loop.append_grid(arguments, device.info(), grid_sizes(problem));
  Formula::append(arguments, sides, flags);
  Kernel(loop.roles ? "pairwise_expanded" : "pairwise_mma", expanded_kernel)
      .launch(device, spec, workgroups, arguments);
  run_direct(problem, flags);
}

void run_mma(const Distances& problem) {
  const DeviceInfo& device = problem.out.device().info();
  const tiles::LoopProblem product{
      .unit = tiles::Unit::best(device, float16), .sizes = grid_sizes(problem), .planes = 2};
  run_expanded(problem, tiles::plan_main_loop("pairwise", device, product));
}

void run_hopper(const Distances& problem) {
  tiles::LoopPlan loop = tiles::LoopPlan::with_roles(problem.out.device().info(), float16, 64, Along::k, Along::k, 2);
  loop.set_tile(flagged_side, flagged_side);
  loop.stagger_steps();
  run_expanded(problem, loop);
}

bool mma_accepts(const Distances& problem, const DeviceInfo& device) {
  const std::int64_t dimension = problem.base.shape(1);
  return tiles::Unit::best(device, float16).is_hardware() && problem.out.dtype() == float32 && dimension >= 48 &&
         tiles::fewest_parts(device, ceil_div(dimension, 16)) == 1;
}

bool hopper_accepts(const Distances& problem, const DeviceInfo& device) {
  return device.capabilities.warpgroup_mma && mma_accepts(problem, device);
}

bool repays_splitting(const Distances& problem, const DeviceInfo& device) {
  return tiles::Unit::best(device, float16).on(device).speedup >= least_speedup &&
         std::min(problem.out.shape(0), problem.out.shape(1)) >= 64 &&
         problem.out.size() * problem.base.shape(1) >= 1 << 28;
}

}  // namespace

void fill_distances(const Distances& problem) {
  static constexpr runtime::Variant<Distances> variants[] = {
      {"expanded", hopper_accepts, run_hopper, repays_splitting},
      {"mma", mma_accepts, run_mma, repays_splitting},
      {"direct", [](const Distances&, const DeviceInfo&) { return true; },
       [](const Distances& all) { run_direct(all); }}};
  runtime::dispatch("pairwise", problem.out.device(), variants, problem);
}

}  // namespace warploom::ops::search
