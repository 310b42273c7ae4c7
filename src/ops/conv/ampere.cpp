#include <algorithm>

#include "blocks/sm80/main_loop.hpp"
#include "core/shape.hpp"
#include "ops/conv/repack.hpp"
#include "ops/conv/unfolding.hpp"
#include "runtime/choice.hpp"
#include "warploom/copy.hpp"
#include "warploom/views.hpp"

// mma.sync: 16-bit and tf32 convolutions before Hopper, and float64 ones on it too. Each chunk that cp.async copies is
// 16 bytes of one pixel's channels, or zeros.
namespace warploom::ops::conv {
namespace {

using namespace kernel;
using namespace kernel::matrix;

/// The tile's rows are pixels, and its columns filters.
struct AmpereSpec {
  sm80::LoopPlan loop;
  UnfoldingSpec unfolding;
  ResultSpec result;
  EpilogueSpec epilogue;
  auto operator<=>(const AmpereSpec&) const = default;
};

sm80::Loader make_loader(const Buffer& buffer, const std::function<Unfolding::Line(const Expr&)>& line_at) {
  return [=](const Expr& line) {
    return [=, find = line_at(line)](const Expr& term) {
      const auto [index, inside] = find(term);
      return sm80::Chunk{buffer.address() + cast(select(inside, index, 0), int64) * itemsize(buffer.dtype()),
                         select(inside, constant(16, int32), 0)};
    };
  };
}

void ampere_kernel(const AmpereSpec& spec) {
  const sm80::MainLoop main_loop(spec.loop);
  const Result result(spec.result, spec.unfolding.images_last, spec.unfolding.index_dtype);
  const Unfolding unfolding(spec.unfolding, result);
  const Epilogue epilogue(spec.epilogue, compute_dtype(spec.loop.dtype), spec.unfolding.index_dtype);
  const TileGrid grid(spec.loop.tile);

  const Tile tile = grid.tile(group_id());
  const Expr& group = tile.batch.outer;
  const Accumulators sums = main_loop.multiply(
      tile, make_loader(unfolding.x(), [&](const Expr& line) { return unfolding.pixel(group, line); }),
      make_loader(unfolding.w(), [&](const Expr& line) { return unfolding.filter(group, line); }));
  result.store(grid.destination(tile), epilogue(tile, sums));
}

int chunk_length(const Convolution& problem) { return 16 / itemsize(problem.dtype()); }

/// x, w or y with whole chunks of channels: itself, or a copy that has zeros after them.
Array in_chunks(const Array& x) {
  const int chunk = 16 / itemsize(x.dtype());
  if (vector_along(x, 2, chunk) == chunk) return x;
  const Array packed = repack(permute_dims(x, {1, 3, 4, 0, 2}), {x.shape(0), round_up(x.shape(2), chunk)});
  return permute_dims(packed, {3, 0, 4, 1, 2});
}

/// For operands whose chunks lie along the terms, or along the pixels and the filters.
void launch_ampere(const Convolution& problem, Along along) {
  const DeviceInfo& device = problem.device().info();
  const DType dtype = problem.dtype();
  GridSizes sizes{
      .outer_batches = problem.groups(), .rows = problem.pixels(), .columns = problem.filters(), .k = problem.terms()};
  // Warps take 64 by 64 of a tile, or less where registers or the problem are short.
  const int columns = dtype == float64 || sizes.columns <= 64 ? 64 : 128;
  const bool small = sizes.tile_count({128, columns}) * most_parts(problem, 512) < device.compute_units;
  sm80::LoopPlan loop{dtype, {small ? 64 : 128, small ? 64 : columns, 128 / itemsize(dtype)}, 2, 2, 4, along, along};
  while (loop.stages > 2 && loop.shared_bytes() > device.max_shared_bytes / 2 - 1024) --loop.stages;
  const std::int64_t steps = ceil_div(sizes.k, loop.tile.depth);
  const int preferred =
      usable_parts(steps, std::min(2 * device.compute_units / sizes.tile_count(loop.tile), most_parts(problem, 512)));
  sizes.parts = usable_parts(steps, runtime::choose("conv.parts", preferred, {preferred, 1, 2, 3}));

  run_in_parts(problem, sizes.parts, [&](const Convolution& part) {
    const Finish finish{.bias = part.bias_matrices()};
    const AmpereSpec spec{loop,
                          {dtype, part.index_dtype(), along == Along::lines, along == Along::k},
                          {.dtype = part.y.dtype(), .vector = vector_along(part.y, 2, 2)},
                          EpilogueSpec::of(finish, 2)};
    Arguments arguments;
    arguments.reserve(96);
    Result::append(arguments, part.y, spec.unfolding.images_last);
    Unfolding::append(arguments, part, spec.unfolding);
    Epilogue::append(arguments, finish, part.sum_dtype());
    TileGrid::append(arguments, sizes, loop.tile);
    Kernel("conv_ampere", ampere_kernel).launch(part.device(), spec, sizes.tile_count(loop.tile), arguments);
  });
}

}  // namespace

bool ampere_accepts(const Convolution& problem, const DeviceInfo& device) {
  return device.capabilities.warp_mma && (problem.dtype() != float32 || problem.precision == Precision::tf32);
}

bool ampere_suits(const Convolution& problem, const DeviceInfo& /*device*/) {
  const auto padded = [&](const Array& x) {
    return x.nbytes() / x.shape(2) * round_up(x.shape(2), chunk_length(problem));
  };
  return problem.filters() >= 8 &&
         2 * (padded(problem.x) + padded(problem.w) + padded(problem.y)) <= 3 * problem.operand_bytes();
}

void run_ampere(const Convolution& problem) {
  Convolution packed = problem;
  packed.x = in_chunks(problem.x);
  packed.w = in_chunks(problem.w);
  launch_ampere(packed, Along::k);
}

void run_ampere_weights(const Convolution& problem) {
  Convolution packed = problem;
  packed.x = in_chunks(problem.x);
  packed.y = in_chunks(problem.y);
  Shape shape = problem.w.shape();
  shape[1] = packed.filters();
  shape[2] = packed.channels();
  const bool in_place = shape == problem.w.shape();
  if (!in_place) packed.w = empty(shape, {problem.w.dtype(), problem.device()});
  launch_ampere(packed.for_weights(), Along::lines);
  if (!in_place) copy(packed.w.slice(1, 0, problem.filters()).slice(2, 0, problem.channels()), {problem.w});
}

}  // namespace warploom::ops::conv
