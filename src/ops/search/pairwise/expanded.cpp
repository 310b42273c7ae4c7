// Distances by the expanded formula, |q|^2 + |x|^2 - 2 q.x, on matrix units. It flags the squares in which its terms
// nearly cancel, for the direct sum to do again.
#include <optional>

#include "blocks/sm90/tile_store.hpp"
#include "blocks/sm90/tma_operand.hpp"
#include "core/shape.hpp"
#include "ops/search/filter/sketch.hpp"
#include "ops/search/pairwise/distances.hpp"
#include "runtime/choice.hpp"
#include "warploom/creation.hpp"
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

  /// What takes a distance out of the frame.
  Expr load_unit() const {
    const Expr scale = frame_scale_.load(0);
    return metric_ == Metric::l2 ? 1 / scale : 1 / (scale * scale);
  }

  /// Returns whether all of the thread's distances can be trusted.
  Expr apply(const Tile& tile, const Expr& unit, Accumulators& values) const {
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

struct MmaSpec {
  tiles::LoopPlan loop;
  tiles::PackedOperand::Spec queries, base;
  MatrixSpec out;
  Metric metric;
  auto operator<=>(const MmaSpec&) const = default;
};

void mma_kernel(const MmaSpec& spec) {
  const tiles::MainLoop main_loop(spec.loop);
  const tiles::PackedOperand queries("queries", spec.queries), base("base", spec.base);
  const Matrix out = Matrix::output("out", spec.out, int32);
  const Tile tile = TileGrid(spec.loop.tile()).tile(group_id());
  const Formula formula(spec.metric);
  const auto planes = [](const tiles::PackedOperand& x) { return std::vector{x.tile({0}), x.tile({1})}; };
  Accumulators values = main_loop.multiply_planes(tile, planes(queries), planes(base));
  const Expr trusted = formula.apply(tile, formula.load_unit(), values);
  when(!trusted, [&] { formula.flags().atomic(Atomic::bit_or, formula.first_flag(tile), 1); });
  out.store(tile, values);
}

void run_mma(const Distances& problem) {
  const Device device = problem.out.device();
  const SplitSides sides(problem);
  const Array out = as_batch(problem.out);
  const GridSizes sizes{.rows = out.shape(2), .columns = out.shape(3), .k = problem.base.shape(1)};
  const tiles::LoopPlan loop = tiles::plan_main_loop(
      "pairwise", device.info(), {.unit = tiles::Unit::best(device.info(), float16), .sizes = sizes, .planes = 2});
  const Array flags = zeros(Formula::shape_of_flags(problem.out), {int32, device});
  Arguments arguments;
  const MmaSpec spec{loop, tiles::PackedOperand::append(arguments, expand_dims(sides.queries.rows, 1), Along::k),
                     tiles::PackedOperand::append(arguments, expand_dims(sides.base.rows, 1), Along::k),
                     MatrixSpec::of(out, std::min(loop.sums.share(device.info()).run, 4)), problem.metric};
  Matrix::append(arguments, out);
  TileGrid::append(arguments, sizes, loop.tile());
  Formula::append(arguments, sides, flags);
  Kernel("pairwise_mma", mma_kernel).launch(device, spec, sizes.tile_count(loop.tile()), arguments);
  run_direct(problem, flags);
}

struct HopperSpec {
  sm90::LoopPlan loop;
  sm90::StorePlan store;
  Metric metric;
  auto operator<=>(const HopperSpec&) const = default;
};

/// For rows that TMA cannot store: each warp turns 8 rows by 64 columns at a time in shared memory, and then stores 32
/// neighbours at once.
class RowStore {
 public:
  static constexpr int columns = 64;
  static constexpr int pitch = columns + 8;
  static constexpr int shared_bytes = flags_per_tile * 8 * pitch * 4;

  RowStore() : out_(Matrix::output("out", {.dense = true}, int32)), pieces_(shared_bytes / 4, {.name = "pieces"}) {}

  void put(const sm90::Consumer& consumer, const Tile& tile, const Accumulators& values) const {
    const Expr lane = sm90::lane_index();
    const Expr piece = consumer.warp() * (8 * pitch);
    for (int i = 0; i < values.row_count(); ++i) {
      for (int first = 0; first < flagged_side; first += columns) {
        for (int j = 0; j < columns / 4; j += 2) {
          pieces_.store_vector(piece + (lane >> 2) * pitch + (lane & 3) * 2 + 4 * j,
                               std::span(&values.at(i, first / 4 + j), 2));
        }
        sm90::sync_warp();
        Exprs turned;
        for (int at = 0; at < 8 * columns; at += 32)
          turned.push_back(pieces_.load(piece + lane + (at / columns * pitch + at % columns)));
        sm90::sync_warp();
        for (int at = 0; at < 8 * columns; at += 32) {
          const Expr row = tile.row + consumer.first_row(0) + (8 * i + at / columns);
          const Expr column = tile.column + lane + (first + at % columns);
          when((row < out_.rows()) & (column < out_.columns()),
               [&] { out_.buffer().store(out_.row_offset(row) + column, turned[at / 32]); });
        }
      }
    }
  }

 private:
  Matrix out_;
  Shared<float> pieces_;
};

void hopper_kernel(const HopperSpec& spec) {
  const sm90::LoopPlan& plan = spec.loop;
  const sm90::MainLoop main_loop(plan);
  const sm90::TmaOperand queries("queries", plan.a_tile());
  const sm90::TmaOperand base("base", plan.b_tile());
  std::optional<sm90::TileStore> by_tma;
  std::optional<RowStore> by_rows;
  if (spec.store.route == sm90::StorePlan::Route::tma) {
    by_tma.emplace("out", spec.store, plan);
  } else {
    by_rows.emplace();
  }
  const TileGrid grid(plan.tile);
  const Formula formula(spec.metric);

  const auto produce = [&](const sm90::Producer& producer) {
    for (auto index : sm90::resident_tiles(plan, grid.tile_count())) {
      const Tile tile = grid.tile(index);
      producer.load(tile.steps, [&](const Expr& step, const sm90::Stage& stage) {
        sm90::arrive_expecting(stage.full, queries.bytes() + base.bytes());
        queries.load(stage.a, stage.full, {}, tile.row, step);
        base.load(stage.b, stage.full, {}, tile.column, step);
      });
    }
  };
  const auto consume = [&](const sm90::Consumer& consumer) {
    const Expr unit = formula.load_unit();
    for (auto index : sm90::resident_tiles(plan, grid.tile_count())) {
      const Tile tile = grid.tile(index);
      Accumulators values = consumer.multiply(tile.steps, by_tma ? by_tma->chores(consumer) : sm90::Chores{});
      const Expr flag = subgroup_any(!formula.apply(tile, unit, values));
      when(sm90::lane_index() == 0,
           [&] { formula.flags().store(formula.first_flag(tile) + consumer.warp(), cast(flag, int32)); });
      by_tma ? by_tma->put(consumer, tile, values) : by_rows->put(consumer, tile, values);
    }
    if (by_tma) by_tma->finish(consumer);
  };
  main_loop.run(produce, consume);
}

void run_hopper(const Distances& problem) {
  const Device device = problem.out.device();
  const SplitSides sides(problem);
  const Array out = as_batch(problem.out);
  HopperSpec spec{{.dtype = float16, .tile = {flagged_side, flagged_side, 64}, .planes = 2},
                  sm90::StorePlan::of(out, int32),
                  problem.metric};
  const bool by_tma = spec.store.route == sm90::StorePlan::Route::tma;
  if (!by_tma) spec.store = {};
  sm90::fill_shared_memory(spec.loop, spec.store, device.info(), by_tma ? 0 : RowStore::shared_bytes, true);
  const GridSizes sizes{.rows = out.shape(2), .columns = out.shape(3), .k = problem.base.shape(1)};
  const Array flags = empty(Formula::shape_of_flags(problem.out), {int32, device});

  Arguments arguments;
  sm90::TmaOperand::append(arguments, expand_dims(sides.queries.rows, 1), spec.loop.a_tile());
  sm90::TmaOperand::append(arguments, expand_dims(sides.base.rows, 1), spec.loop.b_tile());
  by_tma ? sm90::TileStore::append(arguments, out, spec.store, spec.loop) : Matrix::append(arguments, out);
  TileGrid::append(arguments, sizes, spec.loop.tile);
  Formula::append(arguments, sides, flags);
  const std::int64_t workgroups = sm90::resident_workgroups(spec.loop, device.info(), sizes.tile_count(spec.loop.tile));
  Kernel("pairwise_expanded", hopper_kernel).launch(device, spec, workgroups, arguments);
  run_direct(problem, flags);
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
