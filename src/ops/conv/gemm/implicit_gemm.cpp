#include "ops/conv/gemm/implicit_gemm.hpp"

#include <algorithm>

#include "blocks/variables.hpp"
#include "warploom/kernel/tiles.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::conv {
namespace {

using namespace kernel;
using namespace kernel::matrix;

struct GemmSpec {
  tiles::LoopPlan loop;
  /// On a matrix unit, its dtype is that of the operands' words.
  UnfoldingSpec unfolding;
  ResultSpec result;
  EpilogueSpec epilogue;
  bool mending;
  auto operator<=>(const GemmSpec&) const = default;
};

using LineAt = std::function<Unfolding::Line(const Expr&)>;

tiles::GlobalTile in_vectors(const Buffer& buffer, UnfoldingSpec::Operand operand, const LineAt& line_at) {
  const auto line = [=](const Expr& index) -> Loader::Reader {
    return [=, find = line_at(index)](const Expr& term) {
      const Unfolding::Element element = find(term);
      return fetch_or_zeros(element.inside, operand.vector, compute_dtype(buffer.dtype()), [&] {
        Exprs values = buffer.load_vector(element.index, operand.vector);
        for (Expr& value : values) value = widen(value);
        return values;
      });
    };
  };
  return {{operand.along, operand.vector, line}};
}

tiles::GlobalTile in_chunks(const Buffer& words, const tiles::TileLayout& tile, const LineAt& line_at) {
  const auto line = [line_at, length = 16 / itemsize(tile.dtype)](const Expr& index) {
    return [length, find = line_at(index)](const Expr& term) {
      const auto [element, inside] = find(term);
      return tiles::Chunk{select(inside, element, 0), select(inside, constant(length, int32), 0)};
    };
  };
  return {.chunks = {words, tile.dtype, tile.along, line}};
}

void gemm_kernel(const GemmSpec& spec) {
  const tiles::LoopPlan& plan = spec.loop;
  const tiles::MainLoop main_loop(plan);
  const Result result(spec.result, spec.unfolding.images_last, spec.unfolding.index_dtype);
  const Unfolding unfolding(spec.unfolding, result);
  const Epilogue epilogue(spec.epilogue, compute_dtype(plan.sums.unit.dtype), spec.unfolding.index_dtype);
  const TileGrid grid(plan.grid_tile());

  const auto compute = [&](const Tile& tile) {
    const auto operand = [&](const Buffer& buffer, UnfoldingSpec::Operand vectors, auto find) {
      const LineAt line_at = [&, find](const Expr& line) { return (unfolding.*find)(tile.batch.outer, line); };
      return plan.sums.unit.is_hardware() ? in_chunks(buffer, plan.a, line_at) : in_vectors(buffer, vectors, line_at);
    };
    const tiles::GlobalTile x = operand(unfolding.x(), spec.unfolding.x, &Unfolding::pixel);
    const tiles::GlobalTile w = operand(unfolding.w(), spec.unfolding.w, &Unfolding::filter);
    const Accumulators sums =
        spec.result.pixels_across ? main_loop.multiply(tile, w, x) : main_loop.multiply(tile, x, w);
    result.store(grid.destination(tile), epilogue(tile, sums), spec.mending);
  };
  if (!spec.mending) return main_loop.for_each_tile(grid, compute);
  // There is seldom anything to mend, so few workgroups are launched, and each takes many tiles.
  main_loop.for_each_task(group_count(), [&](const Expr& first) {
    when(input("alarm", int32)[0] != 0, [&] {
      for (auto index : loop(first, grid.tile_count(), group_count(), {.unroll = 1})) {
        compute(grid.tile(index));
        barrier();
      }
    });
  });
}

}  // namespace

void run_implicit_gemm(const Convolution& problem, const GemmPlan& plan, const Array& alarm) {
  const DeviceInfo& device = problem.device().info();
  const tiles::LoopPlan& loop = plan.loop;
  const bool mending = alarm.defined(), on_unit = loop.sums.unit.is_hardware();
  run_in_parts(problem, plan.sizes.parts, [&](const Convolution& part) {
    Finish finish = part.finish();
    if (plan.pixels_across && part.bias.defined()) finish.bias = matrix_transpose(finish.bias);
    if (plan.pixels_across) finish.traced = finish.traced.viewed(matrix_transpose);
    const UnfoldingSpec unfolding =
        on_unit ? UnfoldingSpec{loop.a.word(), part.index_dtype(), plan.along == Along::lines, plan.along == Along::k}
                : UnfoldingSpec::of(part, device.vector_bytes / itemsize(loop.a.dtype));
    const int run = loop.sums.store_width(device, part.y.dtype());
    const int found = vector_along(part.y, !plan.pixels_across ? 2 : unfolding.images_last ? 1 : 4, run);
    // Multiply-adds take whole vectors or none, so that few kernels serve all shapes.
    const int vector = on_unit || (found == run && !mending) ? found : 1;
    const GemmSpec spec{loop,
                        unfolding,
                        {part.y.dtype(), plan.pixels_across, vector},
                        EpilogueSpec::of(finish, on_unit ? run : 1),
                        mending};
    Arguments arguments;
    arguments.reserve(96);
    Result::append(arguments, part.y, unfolding.images_last);
    Unfolding::append(arguments, part, unfolding);
    Epilogue::append(arguments, finish, part.sum_dtype());
    const std::int64_t tiles = loop.append_grid(arguments, device, plan.sizes);
    if (mending) arguments.emplace_back(alarm);
    Kernel(mending   ? "conv_mend"
           : on_unit ? "conv_mma"
                     : "conv_portable",
           gemm_kernel)
        .launch(part.device(), spec, mending ? std::min<std::int64_t>(tiles, 4 * device.compute_units) : tiles,
                arguments);
  });
}

}  // namespace warploom::ops::conv
