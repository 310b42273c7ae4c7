#include <algorithm>

#include "core/shape.hpp"
#include "ops/conv/convolution.hpp"
#include "runtime/view.hpp"

// A weight gradient of few channels and filters leaves most of a tile empty, so each few neighbours in a row are taken
// as one pixel of more channels. The gradient of those wider filters has a part of w's for each place in a bundle.
namespace warploom::ops::conv {
namespace {

/// The pixels in a bundle; 1 if there can be none.
std::int64_t bundle_length(const Convolution& problem) {
  const Window& window = problem.window;
  const auto is_dense = [](const Array& x) { return x.stride(2) == 1 && x.stride(4) == x.shape(2); };
  if (problem.groups() > 1 || window.stride.width > 1 || window.dilation.width > 1 || window.padding.width < 0 ||
      !is_dense(problem.x) || !is_dense(problem.y)) {
    return 1;
  }
  std::int64_t length = std::clamp<std::int64_t>(64 / std::max(problem.channels(), problem.filters()), 1, 8);
  while (problem.x.shape(4) % length != 0 || problem.y.shape(4) % length != 0) --length;
  return length;
}

/// w stays as it is.
Convolution bundle(Convolution problem, std::int64_t length) {
  for (Array* x : {&problem.x, &problem.y}) {
    Shape shape = x->shape();
    Strides strides = x->strides();
    shape[2] *= length;
    shape[4] /= length;
    strides[4] = shape[2];
    *x = runtime::as_strided(*x, shape, strides);
  }
  Window& window = problem.window;
  const std::int64_t padding = round_up(window.padding.width, length);
  window.size.width = ceil_div(padding - window.padding.width + window.size.width + length - 1, length);
  window.padding.width = padding / length;
  return problem;
}

}  // namespace

bool bundled_accepts(const Convolution& problem, const DeviceInfo& device) {
  if (!device.capabilities.warpgroup_mma) return false;
  const std::int64_t length = bundle_length(problem);
  return length > 1 && hopper_accepts(bundle(problem, length), device);
}

bool bundled_suits(const Convolution& problem, const DeviceInfo& device) {
  return problem.pixels() >= 1 << 16 && problem.channels() * problem.filters() >= 64 &&
         hopper_weights_suits(bundle(problem, bundle_length(problem)), device);
}

void run_bundled_weights(const Convolution& problem) {
  const std::int64_t length = bundle_length(problem);
  Convolution bundled = bundle(problem, length);
  const auto [height, width] = bundled.window.size;
  bundled.w = windows::empty_images({1, bundled.filters(), bundled.channels(), height, width}, true,
                                    problem.sum_dtype(), problem.device());
  run_hopper_weights(bundled);

  // In a row of those filters the taps follow one another, and for each next place they start one tap later.
  const std::int64_t filter_stride = bundled.terms();
  const std::int64_t channels = problem.channels();
  const std::int64_t first_tap = bundled.window.padding.width * length - problem.window.padding.width;
  Shape shape = problem.w.shape();
  shape.insert(0, length);
  const Strides strides{
      problem.filters() * filter_stride + channels, 0, filter_stride, 1, width * length * channels, channels};
  add_up(runtime::as_strided(bundled.w, shape, strides, first_tap * channels), 0, problem.w);
}

}  // namespace warploom::ops::conv
