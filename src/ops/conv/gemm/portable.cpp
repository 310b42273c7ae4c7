#include <algorithm>
#include <utility>

#include "core/shape.hpp"
#include "ops/conv/gemm/implicit_gemm.hpp"
#include "ops/matmul/ending.hpp"
#include "warploom/creation.hpp"

// Plans implicit GEMM for multiply-adds.
namespace warploom::ops::conv {
namespace {

using namespace kernel;
using namespace kernel::matrix;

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
  run_implicit_gemm(problem, {tiles::LoopPlan::of(plan, device), sizes, Along::k, pixels_across}, alarm);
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
