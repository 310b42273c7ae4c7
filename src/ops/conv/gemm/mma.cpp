#include "core/shape.hpp"
#include "ops/conv/gemm/implicit_gemm.hpp"
#include "ops/conv/gemm/repack.hpp"
#include "warploom/copy.hpp"
#include "warploom/views.hpp"

// Plans implicit GEMM for any device's matrix units.
namespace warploom::ops::conv {
namespace {

using namespace kernel;
using namespace kernel::matrix;

/// A part of the terms shorter than this does not repay the launch that adds up the parts.
constexpr std::int64_t shortest_part = 512;

tiles::Unit unit_for(const Convolution& problem, const DeviceInfo& device) {
  return tiles::Unit::best(device, problem.dtype(), !problem.splits());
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
void launch_mma(const Convolution& problem, Along along) {
  const DeviceInfo& device = problem.device().info();
  GridSizes sizes{.outer_batches = problem.groups(),
                  .rows = problem.pixels(),
                  .columns = problem.filters(),
                  .k = problem.terms(),
                  .parts = static_cast<int>(most_parts(problem, shortest_part))};
  const tiles::LoopProblem product{
      unit_for(problem, device).with_layouts(problem.device()), sizes, along, along, 1, tiles::Features::none};
  const tiles::LoopPlan loop = tiles::plan_main_loop("conv", device, product);
  sizes.parts = choose_parts(device, ceil_div(sizes.k, loop.depth()), tiles::parts_to_fill(device, product, loop));
  run_implicit_gemm(problem, {loop, sizes, along});
}

}  // namespace

bool mma_accepts(const Convolution& problem, const DeviceInfo& device) {
  return unit_for(problem, device).is_hardware();
}

bool ampere_accepts(const Convolution& problem, const DeviceInfo& device) {
  return device.capabilities.warp_mma && mma_accepts(problem, device);
}

bool mma_suits(const Convolution& problem, const DeviceInfo& /*device*/) {
  const auto padded = [&](const Array& x) {
    return x.nbytes() / x.shape(2) * round_up(x.shape(2), chunk_length(problem));
  };
  return problem.filters() >= 8 &&
         2 * (padded(problem.x) + padded(problem.w) + padded(problem.y)) <= 3 * problem.operand_bytes();
}

void run_mma(const Convolution& problem) {
  Convolution packed = problem;
  packed.x = in_chunks(problem.x);
  packed.w = in_chunks(problem.w);
  launch_mma(packed, Along::k);
}

void run_mma_weights(const Convolution& problem) {
  Convolution packed = problem;
  packed.x = in_chunks(problem.x);
  packed.y = in_chunks(problem.y);
  Shape shape = problem.w.shape();
  shape[1] = packed.filters();
  shape[2] = packed.channels();
  const bool in_place = shape == problem.w.shape();
  if (!in_place) packed.w = empty(shape, {problem.w.dtype(), problem.device()});
  launch_mma(packed.for_weights(), Along::lines);
  if (!in_place) copy(packed.w.slice(1, 0, problem.filters()).slice(2, 0, problem.channels()), {problem.w});
}

}  // namespace warploom::ops::conv
