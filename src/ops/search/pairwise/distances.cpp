#include "ops/search/pairwise/distances.hpp"

#include <optional>

#include "blocks/math/floats.hpp"
#include "blocks/sm90/tile_store.hpp"
#include "blocks/sm90/tma_operand.hpp"
#include "core/shape.hpp"
#include "ops/search/exact/score.hpp"
#include "ops/search/filter/sketch.hpp"
#include "runtime/choice.hpp"
#include "warploom/kernel/matrix/portable_loop.hpp"
#include "warploom/views.hpp"

// The matrix of distances. The direct sum of squared differences is right everywhere. The expanded formula runs on
// tensor cores, and flags the tiles in which its terms nearly cancel, for the direct sum to do again.
namespace warploom::ops::search {
namespace {

using namespace kernel::matrix;

/// The expanded formula's tiles, each of which has a flag for each warp.
constexpr int flagged_side = 128;
constexpr int flags_per_tile = 8;

struct Distances {
  Metric metric;
  Array queries, base, out;
};

Array as_batch(const Array& x) { return expand_dims(expand_dims(x)); }

struct DirectSpec {
  PortablePlan plan;
  Metric metric;
  MatrixSpec queries, base, out;
  bool flagged;
  auto operator<=>(const DirectSpec&) const = default;
};

/// What the direct kernel and the mending one share.
struct DirectTile {
  explicit DirectTile(const DirectSpec& spec)
      : queries(Matrix::input("queries", spec.queries, int32)),
        base(Matrix::input("base", spec.base, int32)),
        out(Matrix::output("out", spec.out, int32)),
        flags(spec.flagged ? input("flags", int32) : Buffer()),
        spec(spec) {
    sm90::await_earlier_kernels();
  }

  /// Runs `work` on the tile at `index`. With flags, the workgroups share all flagged tiles among them instead.
  void visit(const Expr& index, const std::function<void(const Tile&)>& work) const {
    const TileShape& shape = spec.plan.tile;
    const Expr across = (base.rows() + (shape.columns - 1)) / shape.columns;
    const auto tile_at = [&](const Expr& position) {
      return Tile{.row = position / across * shape.rows,
                  .column = position % across * shape.columns,
                  .steps = (base.columns() + (shape.depth - 1)) / shape.depth};
    };
    if (!spec.flagged) return work(tile_at(index));

    const auto flags_of = [&](const Tile& tile) {
      const Expr flagged_across = (base.rows() + (flagged_side - 1)) / flagged_side;
      const Expr first = (tile.row / flagged_side * flagged_across + tile.column / flagged_side) * flags_per_tile;
      return tree_reduce(flags.load_vector(first, flags_per_tile), std::plus<>());
    };
    // Mostly there are none, which the threads find out sooner side by side.
    const Expr tiles = (queries.rows() + (shape.rows - 1)) / shape.rows * across;
    const Var found(constant(0, int32), "found");
    for (auto position : loop(index + local_id() * group_count(), tiles, workgroup_size() * group_count())) {
      found += flags_of(tile_at(position));
    }
    when(assume_uniform(workgroup_sum(found)) != 0, [&] {
      for (auto position : loop(index, tiles, group_count(), {.unroll = 1})) {
        const Tile tile = tile_at(position);
        when(flags_of(tile) != 0, [&] { work(tile); });
      }
    });
  }

  Matrix queries, base, out;
  Buffer flags;
  DirectSpec spec;
};

/// Whether an l2 distance's square may have overflowed or underflowed.
Expr is_extreme(const Expr& distance) {
  return math::is_infinite(distance) | !math::reaches(distance, distance.dtype() == float32 ? 0x1p-51 : 0x1p-481);
}

void direct_kernel(const DirectSpec& spec) {
  const PortableLoop main_loop(spec.plan);
  const DirectTile direct(spec);
  const Buffer extremes = spec.metric == Metric::l2 ? output("extremes", int32) : Buffer();
  const Var found(constant(0, int32), "found_extremes");
  direct.visit(group_id(), [&](const Tile& tile) {
    Accumulators sums = main_loop.multiply(tile, strided_loader(direct.queries, {}), strided_loader(direct.base, {}),
                                           [](const Expr& a, const Expr& b, const Expr& sum) {
                                             const Expr difference = a - b;
                                             return fma(difference, difference, sum);
                                           });
    if (spec.metric == Metric::l2) {
      // The bits of sums order as the sums do, and NaN lies beyond one end or the other.
      Exprs bits;
      for (const Expr& sum : sums.values) bits.push_back(math::bits_of(sum));
      const math::Format& format = math::format_of(sums.values[0]);
      const Expr least = tree_reduce(bits, [](const Expr& a, const Expr& b) { return min(a, b); });
      const Expr most = tree_reduce(bits, [](const Expr& a, const Expr& b) { return max(a, b); });
      found = select((least < format.bits(format.pick(0x1p-100, 0x1p-960))) | (most >= format.bits(math::infinity)), 1,
                     found);
      for (Expr& sum : sums.values) sum = intrinsic(Intrinsic::sqrt, sum);
    }
    direct.out.store(tile, sums);
  });
  if (spec.metric != Metric::l2) return;
  const Expr count = workgroup_sum(found);
  when(local_id() == 0, [&] { extremes.store(group_id(), count); });
}

/// Computes the extreme distances again, with scaling, where the direct kernel's workgroup has found any.
void mend_kernel(const DirectSpec& spec) {
  const DirectTile direct(spec);
  const Buffer extremes = input("extremes", int32);
  const Expr slabs = scalar("slabs", int32);
  const TileShape& shape = spec.plan.tile;
  direct.visit(group_id() / slabs, [&](const Tile& tile) {
    const Expr first = group_id() % slabs * workgroup_size() + local_id();
    const Expr limit = select(extremes[group_id() / slabs] != 0, shape.rows * shape.columns, 0);
    for (auto position : loop(first, limit, slabs * workgroup_size(), {.unroll = 1})) {
      const Expr row = tile.row + position / shape.columns;
      const Expr column = tile.column + position % shape.columns;
      when((row < direct.out.rows()) & (column < direct.out.columns()), [&] {
        const Expr place = direct.out.row_offset(row) + column;
        const Expr distance = direct.out.buffer()[place];
        when(is_extreme(distance), [&] {
          const auto element = [&](const Matrix& x, const Expr& line, const Expr& k) {
            return cast(x.load(x.row_offset(line) + x.column_offset(k), 1)[0], distance.dtype());
          };
          const Expr key = distance_key(distance * distance, direct.base.columns(), [&](const Expr& k) {
            return element(direct.queries, row, k) - element(direct.base, column, k);
          });
          direct.out.buffer().store(place, score_of_key(key, Metric::l2));
        });
      });
    }
  });
}

void run_direct(const Distances& problem, const Array& flags) {
  const Device device = problem.out.device();
  const std::int64_t rows = problem.out.shape(0), columns = problem.out.shape(1);
  // Flagged tiles are mostly few, so they are cut small, to spread over the device.
  const PortablePlan plan = flags.defined()
                                ? PortablePlan{float32, {64, 64, 16}, 4, 4}
                                : plan_portable_loop("pairwise", device.info(), problem.out.dtype(), rows, columns);
  const Array queries = as_batch(problem.queries), base = as_batch(problem.base), out = as_batch(problem.out);
  const auto describe = [](const Array& x, int vector) {
    MatrixSpec spec = MatrixSpec::of(x, vector);
    if (spec.vector < vector) spec.vector = 1;
    return spec;
  };
  const int vector = device.info().vector_bytes / itemsize(plan.dtype);
  const DirectSpec spec{plan,
                        problem.metric,
                        describe(queries, vector),
                        describe(base, vector),
                        describe(out, plan.run(device.info())),
                        flags.defined()};
  Arguments arguments;
  for (const Array& x : {queries, base, out}) Matrix::append(arguments, x);
  if (flags.defined()) arguments.emplace_back(flags);
  const std::int64_t tiles = ceil_div(rows, plan.tile.rows) * ceil_div(columns, plan.tile.columns);
  const std::int64_t workgroups =
      flags.defined() ? std::min<std::int64_t>(tiles, 4 * device.info().compute_units) : tiles;
  if (problem.metric == Metric::l2) arguments.emplace_back(empty({workgroups}, {int32, device}));
  Kernel("pairwise_direct", direct_kernel).launch(device, spec, workgroups, arguments);
  if (problem.metric != Metric::l2) return;

  const int slabs = device.info().max_loop_iterations > 0 ? plan.tile.rows * plan.tile.columns / 256 : 1;
  arguments.emplace_back(slabs);
  Kernel("pairwise_mend", mend_kernel).launch(device, spec, workgroups * slabs, arguments);
}

struct ExpandedSpec {
  sm90::LoopPlan loop;
  sm90::StorePlan store;
  Metric metric;
  auto operator<=>(const ExpandedSpec&) const = default;
};

/// Good to 2^-23.
Expr approximate_root(const Expr& x) {
  return native({.text = "sqrt.approx.ftz.f32 %0, %1;",
                 .results = {float32},
                 .inputs = {x},
                 .pure = true,
                 .touches_memory = false})[0];
}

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

void expanded_kernel(const ExpandedSpec& spec) {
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
  const Buffer query_weights = input("query_weights", float32);
  const Buffer base_weights = input("base_weights", float32);
  const Buffer frame_scale = input("frame_scale", float32);
  const Buffer flags = output("flags", int32);
  const Expr tiles_across = scalar("tiles_across", int32);
  const Expr least_share = scalar("least_share", float32);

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
    const Expr scale = frame_scale.load(0);
    const Expr unit = spec.metric == Metric::l2 ? 1 / scale : 1 / (scale * scale);
    for (auto index : sm90::resident_tiles(plan, grid.tile_count())) {
      const Tile tile = grid.tile(index);
      Accumulators values = consumer.multiply(tile.steps, by_tma ? by_tma->chores(consumer) : sm90::Chores{});
      Exprs row_weights, column_weights;
      for (const Expr& row : values.rows) row_weights.push_back(query_weights.load(tile.row + row));
      for (int j = 0; j < values.column_count(); j += 2) {
        for (const Expr& weight : base_weights.load_vector(tile.column + values.columns[j], 2))
          column_weights.push_back(weight);
      }
      Expr trusted = true;
      for (int i = 0; i < values.row_count(); ++i) {
        for (int j = 0; j < values.column_count(); ++j) {
          const Expr weight = row_weights[i] + column_weights[j];
          const Expr squared = -2 * (values.at(i, j) + weight);
          trusted = trusted & (squared >= weight * (-2 * least_share));
          values.at(i, j) = (spec.metric == Metric::l2 ? approximate_root(squared) : squared) * unit;
        }
      }
      const Expr flag = subgroup_any(!trusted);
      when(sm90::lane_index() == 0, [&] {
        const Expr place = tile.row / flagged_side * tiles_across + tile.column / flagged_side;
        flags.store(place * flags_per_tile + consumer.warp(), cast(flag, int32));
      });
      by_tma ? by_tma->put(consumer, tile, values) : by_rows->put(consumer, tile, values);
    }
    if (by_tma) by_tma->finish(consumer);
  };
  main_loop.run(produce, consume);
}

bool expanded_accepts(const Distances& problem, const DeviceInfo& device) {
  return device.capabilities.warpgroup_mma && problem.out.dtype() == float32 && problem.base.shape(1) >= 48;
}

bool expanded_suits(const Distances& problem, const DeviceInfo& /*device*/) {
  return std::min(problem.out.shape(0), problem.out.shape(1)) >= 64 &&
         problem.out.size() * problem.base.shape(1) >= 1 << 28;
}

void run_expanded(const Distances& problem) {
  const Device device = problem.out.device();
  const std::int64_t dimension = problem.base.shape(1);
  const auto readable = [](const Array& x) { return walkable(x, RowWalk::of(x).vector); };
  const Array base_rows = readable(problem.base);
  const Array frame = fit_frame(base_rows, problem.metric);
  const Sketch base = split_rows(base_rows, frame);
  const Sketch queries = split_rows(readable(problem.queries), frame);

  const Array out = as_batch(problem.out);
  ExpandedSpec spec{{.dtype = float16, .tile = {flagged_side, flagged_side, 64}, .planes = 2},
                    sm90::StorePlan::of(out, int32),
                    problem.metric};
  const bool by_tma = spec.store.route == sm90::StorePlan::Route::tma;
  if (!by_tma) spec.store = {};
  sm90::fill_shared_memory(spec.loop, spec.store, device.info(), by_tma ? 0 : RowStore::shared_bytes, true);
  const GridSizes sizes{.rows = out.shape(2), .columns = out.shape(3), .k = dimension};
  const std::int64_t tiles = sizes.tile_count(spec.loop.tile);
  const Array flags = empty({tiles, flags_per_tile}, {int32, device});
  // The formula errs by up to about 24 * 2^-23 of |q|^2 + |x|^2, and a direct sum by dimension * 2^-23 of the result.
  const double least_share = std::max(24.0 / static_cast<double>(dimension), 1.0 / 16);

  Arguments arguments;
  sm90::TmaOperand::append(arguments, expand_dims(queries.rows, 1), spec.loop.a_tile());
  sm90::TmaOperand::append(arguments, expand_dims(base.rows, 1), spec.loop.b_tile());
  by_tma ? sm90::TileStore::append(arguments, out, spec.store, spec.loop) : Matrix::append(arguments, out);
  TileGrid::append(arguments, sizes, spec.loop.tile);
  arguments.insert(arguments.end(), {queries.weights, base.weights, frame.slice(0, dimension), flags,
                                     ceil_div(sizes.columns, flagged_side), least_share});
  Kernel("pairwise_expanded", expanded_kernel)
      .launch(device, spec, sm90::resident_workgroups(spec.loop, device.info(), tiles), arguments);
  run_direct(problem, flags);
}

}  // namespace

void fill_distances(Metric metric, const Array& queries, const Array& base, const Array& out) {
  static constexpr runtime::Variant<Distances> variants[] = {
      {"expanded", expanded_accepts, run_expanded, expanded_suits},
      {"direct", [](const Distances&, const DeviceInfo&) { return true; },
       [](const Distances& problem) { run_direct(problem, {}); }}};
  runtime::dispatch("pairwise", out.device(), variants, Distances{metric, queries, base, out});
}

}  // namespace warploom::ops::search
