#include <algorithm>

#include "ops/conv/convolution.hpp"

#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/views.hpp"

// Groups of a few channels leave most of a tile empty, so neighbouring groups are taken as one, whose filters are zero
// but for blocks on the diagonal. A weight gradient drops what falls between the blocks. In a result, an infinity that
// meets those zeros makes NaN in other groups, which is mended.
namespace warploom::ops::conv {
namespace {

/// How many groups become one, of up to 64 channels and filters.
std::int64_t groups_to_merge(const Convolution& problem) {
  std::int64_t count = std::max<std::int64_t>(64 / std::max(problem.channels(), problem.filters()), 1);
  while (problem.groups() % count != 0) --count;
  return count;
}

/// w stays as it is.
Convolution merge_groups(Convolution problem, std::int64_t count) {
  for (Array* x : {&problem.x, &problem.y}) {
    Shape shape = x->shape();
    Strides strides = x->strides();
    shape[0] /= count;
    shape[2] *= count;
    strides[2] = join_groups(*x).stride(1);
    strides[0] = shape[2] * strides[2];
    *x = runtime::as_strided(*x, shape, strides);
  }
  if (problem.bias.defined()) problem.bias = reshape(problem.bias, {problem.groups(), problem.filters()});
  return problem;
}

Array empty_filters(const Convolution& merged) {
  const auto [height, width] = merged.window.size;
  return windows::empty_images({merged.groups(), merged.filters(), merged.channels(), height, width}, true,
                               merged.w.dtype(), merged.device());
}

/// The blocks on the diagonal of `merged`, as [merged group, group in it, filter, channel, row, column].
Array diagonal(const Array& merged, std::int64_t count) {
  Shape shape = merged.shape();
  Strides strides = merged.strides();
  shape[1] /= count;
  shape[2] /= count;
  strides.insert(1, shape[1] * strides[1] + shape[2] * strides[2]);
  shape.insert(1, count);
  return runtime::as_strided(merged, shape, strides);
}

void run_with_alarm(const Convolution& problem) {
  const std::int64_t count = groups_to_merge(problem);
  Convolution merged = merge_groups(problem, count);
  merged.w = empty_filters(merged);
  merged.w.assign(0);
  const Array blocks = diagonal(merged.w, count);
  copy(reshape(problem.w, blocks.shape()), {blocks});
  const DeviceInfo& device = problem.device().info();
  (halo_accepts(merged, device) && halo_suits(merged, device) ? run_halo : run_hopper)(merged);
}

/// Too long to unroll, so that even a depthwise convolution has no better way.
bool has_large_window(const Convolution& problem) {
  return problem.window.taps() > 128 && problem.window.size.height > 1;
}

/// Whether the merged filters are small beside x and y, and the groups wide enough to outrun plain multiply-adds.
bool repays(const Convolution& problem) {
  const std::int64_t count = groups_to_merge(problem);
  const bool large = has_large_window(problem);
  return (large || (problem.channels() * problem.filters() >= 16 && problem.window.taps() > 1)) &&
         (large ? 4 : 16) * count * problem.w.size() <= problem.x.size() + problem.y.size();
}

}  // namespace

bool merged_accepts(const Convolution& problem, const DeviceInfo& device) {
  if (!device.capabilities.warpgroup_mma) return false;
  const std::int64_t count = groups_to_merge(problem);
  return count > 1 && hopper_accepts(merge_groups(problem, count), device);
}

bool merged_suits(const Convolution& problem, const DeviceInfo& device) {
  // It takes four more launches.
  return is_half(problem.dtype()) && problem.products() >= 2e8 && problem.channels() <= 8 && repays(problem) &&
         hopper_suits(merge_groups(problem, groups_to_merge(problem)), device);
}

void run_merged(const Convolution& problem) { run_and_mend(problem, run_with_alarm); }

bool merged_weights_suits(const Convolution& problem, const DeviceInfo& device) {
  return (is_half(problem.dtype()) || problem.channels() > 8) && repays(problem) &&
         hopper_weights_suits(merge_groups(problem, groups_to_merge(problem)), device);
}

void run_merged_weights(const Convolution& problem) {
  const std::int64_t count = groups_to_merge(problem);
  Convolution merged = merge_groups(problem, count);
  merged.w = empty_filters(merged);
  run_hopper_weights(merged);
  const Array blocks = diagonal(merged.w, count);
  copy(blocks, {reshape(problem.w, blocks.shape())});
}

}  // namespace warploom::ops::conv
