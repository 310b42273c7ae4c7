#include <algorithm>
#include <utility>

#include "blocks/sm90/instructions.hpp"
#include "core/shape.hpp"
#include "ops/conv/gemm/unfolding.hpp"
#include "ops/matmul/ending.hpp"
#include "warploom/creation.hpp"
#include "warploom/kernel/matrix/portable_loop.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::conv {
namespace {

using namespace kernel;
using namespace kernel::matrix;

struct PortableSpec {
  PortablePlan plan;
  UnfoldingSpec unfolding;
  ResultSpec result;
  EpilogueSpec epilogue;
  bool mending;
  auto operator<=>(const PortableSpec&) const = default;
};

Loader make_loader(const Buffer& buffer, UnfoldingSpec::Operand operand,
                   const std::function<Unfolding::Line(const Expr&)>& line_at) {
  const auto line = [=](const Expr& index) -> Loader::Reader {
    return [=, find = line_at(index)](const Expr& term) {
      const Unfolding::Element element = find(term);
      const Vars values = make_vars(operand.vector, constant(0, compute_dtype(buffer.dtype())), "fetched");
      when(element.inside, [&] {
        const Exprs loaded = buffer.load_vector(element.index, operand.vector);
        for (int i = 0; i < operand.vector; ++i) values[i] = widen(loaded[i]);
      });
      return read(values);
    };
  };
  return {operand.along, operand.vector, line};
}

void portable_kernel(const PortableSpec& spec) {
  const PortableLoop main_loop(spec.plan);
  const Result result(spec.result, spec.unfolding.images_last, spec.unfolding.index_dtype);
  const Unfolding unfolding(spec.unfolding, result);
  const Epilogue epilogue(spec.epilogue, spec.plan.dtype, spec.unfolding.index_dtype);
  const TileGrid grid(spec.plan.tile);

  const auto compute = [&](const Expr& index) {
    const Tile tile = grid.tile(index);
    const Expr& group = tile.batch.outer;
    const Loader x =
        make_loader(unfolding.x(), spec.unfolding.x, [&](const Expr& line) { return unfolding.pixel(group, line); });
    const Loader w =
        make_loader(unfolding.w(), spec.unfolding.w, [&](const Expr& line) { return unfolding.filter(group, line); });
    const Accumulators sums =
        spec.result.pixels_across ? main_loop.multiply(tile, w, x) : main_loop.multiply(tile, x, w);
    result.store(grid.destination(tile), epilogue(tile, sums), spec.mending);
  };
  if (!spec.mending) return compute(group_id());
  // There is seldom anything to mend, so few workgroups are launched, and each takes many tiles.
  sm90::await_earlier_kernels();
  when(input("alarm", int32)[0] != 0, [&] {
    for (auto index : loop(group_id(), grid.tile_count(), group_count(), {.unroll = 1})) {
      compute(index);
      barrier();
    }
  });
}

void launch_portable(const Convolution& problem, const Array& alarm) {
  const DeviceInfo& device = problem.device().info();
  const bool mending = alarm.defined();
  // Threads store fastest along the accumulators' columns.
  const bool pixels_across = !is_channels_last(problem.y);
  GridSizes sizes{.outer_batches = problem.groups(),
                  .rows = pixels_across ? problem.filters() : problem.pixels(),
                  .columns = pixels_across ? problem.pixels() : problem.filters(),
                  .k = problem.terms()};
  const std::int64_t possible_parts = mending ? 1 : most_parts(problem, 256);
  // A small problem is done sooner in small tiles than in many parts of large ones.
  const bool small = device.is_gpu && problem.products() < 2e8;
  const PortablePlan plan =
      plan_portable_loop("conv", device, problem.sum_dtype(), sizes.rows, sizes.columns,
                         problem.groups() * (small ? 1 : possible_parts), 256, mending ? 0 : sizes.k);
  if (!mending) {
    const std::int64_t steps = ceil_div(sizes.k, plan.tile.depth);
    const std::int64_t room = std::int64_t{device.compute_units} * (device.is_gpu ? 512 / plan.threads() : 1);
    // A long sum in one accumulator loses accuracy.
    const std::int64_t wanted = std::min(std::max(room / sizes.tile_count(plan.tile), sizes.k / 8192), possible_parts);
    sizes.parts = choose_parts(device, steps, wanted);
  }

  run_in_parts(problem, sizes.parts, [&](const Convolution& part) {
    Finish finish = part.finish();
    if (pixels_across && part.bias.defined()) finish.bias = matrix_transpose(finish.bias);
    if (pixels_across) finish.traced = finish.traced.viewed(matrix_transpose);
    const UnfoldingSpec unfolding = UnfoldingSpec::of(part, device.vector_bytes / itemsize(plan.dtype));
    const int run = plan.run(device);
    const int column_axis = !pixels_across ? 2 : unfolding.images_last ? 1 : 4;
    const bool vectors = !mending && vector_along(part.y, column_axis, run) == run;
    const PortableSpec spec{
        plan, unfolding, {part.y.dtype(), pixels_across, vectors ? run : 1}, EpilogueSpec::of(finish, 1), mending};
    Arguments arguments;
    arguments.reserve(96);
    Result::append(arguments, part.y, unfolding.images_last);
    Unfolding::append(arguments, part, unfolding);
    Epilogue::append(arguments, finish, plan.dtype);
    TileGrid::append(arguments, sizes, plan.tile);
    if (mending) arguments.emplace_back(alarm);
    const std::int64_t tiles = sizes.tile_count(plan.tile);
    Kernel(mending ? "conv_mend" : "conv_portable", portable_kernel)
        .launch(part.device(), spec, mending ? std::min<std::int64_t>(tiles, 4 * device.compute_units) : tiles,
                arguments);
  });
}

}  // namespace

void run_portable(const Convolution& problem) {
  // An ending's arrays count pixels image by image.
  if (!problem.ending.arrays.empty() && UnfoldingSpec::of(problem, 1).images_last)
    return run_and_end(problem, run_portable);
  launch_portable(problem, {});
}

void mend(const Convolution& problem, const Array& alarm) { launch_portable(problem, alarm); }

void run_and_mend(Convolution problem, void (*run)(const Convolution&)) {
  // An ending could hide the NaN that marks what to mend.
  const TracedFinish ending = std::exchange(problem.ending, {});
  problem.alarm = zeros({1}, {int32, problem.device()});
  run(problem);
  mend(problem, problem.alarm);
  if (ending.defined()) apply_ending(ending, problem.y, problem.y);
}

}  // namespace warploom::ops::conv
