// Distances as the direct sum of squared differences, which is right everywhere.
#include "blocks/math/floats.hpp"
#include "blocks/matrix/packing.hpp"
#include "blocks/sm90/instructions.hpp"
#include "core/shape.hpp"
#include "ops/search/exact/score.hpp"
#include "ops/search/pairwise/distances.hpp"
#include "warploom/kernel/matrix/portable_loop.hpp"

namespace warploom::ops::search {
namespace {

using namespace kernel::matrix;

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

}  // namespace

void run_direct(const Distances& problem, const Array& flags) {
  const Device device = problem.out.device();
  const std::int64_t rows = problem.out.shape(0), columns = problem.out.shape(1);
  // Flagged tiles are mostly few, so they are cut small, to spread over the device.
  const PortablePlan plan = flags.defined()
                                ? PortablePlan{float32, {64, 64, 16}, 4, 4}
                                : plan_portable_loop("pairwise", device.info(), problem.out.dtype(), rows, columns);
  const Array queries = as_batch(problem.queries), base = as_batch(problem.base), out = as_batch(problem.out);
  const int vector = device.info().vector_bytes / itemsize(plan.dtype);
  const DirectSpec spec{plan,
                        problem.metric,
                        whole_vectors_or_none(queries, vector),
                        whole_vectors_or_none(base, vector),
                        whole_vectors_or_none(out, plan.run(device.info())),
                        flags.defined()};
  Arguments arguments;
  for (const Array& x : {queries, base, out}) Matrix::append(arguments, x);
  if (flags.defined()) arguments.emplace_back(flags);
  const std::int64_t tiles = ceil_div(rows, plan.tile.rows) * ceil_div(columns, plan.tile.columns);
  // With a limit on loops, a workgroup can take only one tile, and the mending needs several for it.
  const bool limits_loops = device.info().max_loop_iterations > 0;
  const std::int64_t workgroups =
      flags.defined() && !limits_loops ? std::min<std::int64_t>(tiles, 4 * device.info().compute_units) : tiles;
  if (problem.metric == Metric::l2) arguments.emplace_back(empty({workgroups}, {int32, device}));
  Kernel("pairwise_direct", direct_kernel).launch(device, spec, workgroups, arguments);
  if (problem.metric != Metric::l2) return;

  const int slabs = limits_loops ? plan.tile.rows * plan.tile.columns / 256 : 1;
  arguments.emplace_back(slabs);
  Kernel("pairwise_mend", mend_kernel).launch(device, spec, workgroups * slabs, arguments);
}

}  // namespace warploom::ops::search
