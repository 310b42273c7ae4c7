#include "ops/conv/convolution.hpp"

#include <algorithm>
#include <utility>

#include "core/shape.hpp"
#include "ops/matmul/ending.hpp"
#include "ops/matmul/product.hpp"
#include "runtime/choice.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/reduce.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::conv {
namespace {

/// Kernels count pixels and positions in int32.
constexpr std::int64_t longest = std::int64_t{1} << 29;

bool always(const Convolution& /*problem*/, const DeviceInfo& /*device*/) { return true; }
void run_portable_weights(const Convolution& problem) { run_portable(problem.for_weights()); }

template <void (*Run)(const Convolution&)>
void then_end(const Convolution& problem) {
  run_and_end(problem, Run);
}

constexpr runtime::Variant<Convolution> variants[] = {
    {"rows", rows_accepts, then_end<run_rows>, rows_suits},
    {"merged", merged_accepts, then_end<run_merged>, merged_suits},
    {"rolling", rolling_accepts, then_end<run_rolling>, rolling_suits},
    {"direct", direct_accepts, then_end<run_direct>, direct_suits},
    {"pointwise", pointwise_accepts, run_pointwise, pointwise_suits},
    {"strips", strips_accepts, run_strips},
    {"halo", halo_accepts, run_halo, halo_suits},
    {"hopper", hopper_accepts, run_hopper, hopper_suits},
    {"ampere", ampere_accepts, run_mma, mma_suits},
    {"mma", mma_accepts, run_mma, mma_suits},
    {"portable", always, run_portable},
};

constexpr runtime::Variant<Convolution> weight_variants[] = {
    {"merged", merged_accepts, run_merged_weights, merged_weights_suits},
    {"rolling", rolling_accepts, run_rolling_weights, rolling_suits},
    {"direct", direct_weights_accepts, run_direct_weights, direct_weights_suits},
    {"pointwise", pointwise_weights_accepts, run_pointwise_weights},
    {"strips", strips_accepts, run_strips_weights},
    {"bundled", bundled_accepts, run_bundled_weights, bundled_suits},
    {"hopper", hopper_accepts, run_hopper_weights, hopper_weights_suits},
    {"ampere", ampere_accepts, run_mma_weights, mma_suits},
    {"mma", mma_accepts, run_mma_weights, mma_suits},
    {"portable", always, run_portable_weights},
};

Array swap_axes_1_and_2(const Array& x) { return permute_dims(x, {0, 2, 1, 3, 4}); }

/// The same problem with neutral options on the axes where they have no effect, so that more variants take it.
Convolution simplified(Convolution problem) {
  Window& window = problem.window;
  for (int axis = 0; axis < 2; ++axis) {
    if (problem.y.shape(3 + axis) == 1) window.stride[axis] = 1;
    if (window.size[axis] == 1) window.dilation[axis] = 1;
  }
  return problem;
}

/// The axis of y on which to halve a problem that is too long; 0 if it is not.
int axis_to_halve(const Convolution& problem) {
  for (int axis = 0; axis < 2; ++axis) {
    if (problem.window.span(axis, problem.y.shape(3 + axis)) > longest) return 3 + axis;
  }
  if (problem.pixels() <= longest) return 0;
  return problem.images() > 1 ? 1 : problem.y.shape(3) > 1 ? 3 : 4;
}

/// The first or second half of y on that axis, with only the part of x that it needs.
Convolution half_of(Convolution problem, int axis, int half) {
  const std::int64_t start = problem.y.shape(axis) * half / 2;
  const std::int64_t stop = problem.y.shape(axis) * (half + 1) / 2;
  problem.y = problem.y.slice(axis, start, stop);
  if (axis == 1) {
    problem.x = problem.x.slice(axis, start, stop);
    return problem;
  }
  Window& window = problem.window;
  const std::int64_t first = start * window.stride[axis - 3] - window.padding[axis - 3];
  const std::int64_t last = first + window.span(axis - 3, stop - start);
  problem.x = problem.x.slice(axis, std::max<std::int64_t>(first, 0), std::max<std::int64_t>(last, 0));
  window.padding[axis - 3] = std::max<std::int64_t>(-first, 0);
  return problem;
}

/// The elements of x that a window of one tap meets; undefined if it meets padding.
Array pointwise_input(const Convolution& problem) {
  const Window& window = problem.window;
  if (window.taps() != 1) return {};
  if (window.stride == Size2d(1) && window.padding == Size2d(0) && extent(problem.x) == extent(problem.y))
    return problem.x;
  Array x = problem.x;
  for (int axis = 0; axis < 2; ++axis) {
    const std::int64_t stop = window.span(axis, problem.y.shape(3 + axis)) - window.padding[axis];
    if (window.padding[axis] > 0 || stop > x.shape(3 + axis)) return {};
    x = x.slice(3 + axis, -window.padding[axis], stop, window.stride[axis]);
  }
  return x;
}

/// The stride with which these axes of x, from the innermost, walk as one; none if they do not, or there is no x.
std::optional<std::int64_t> joined_stride(const Array& x, std::initializer_list<int> axes) {
  if (!x.defined()) return {};
  std::int64_t stride = 0;
  std::int64_t length = 1;
  for (const int axis : axes) {
    if (length == 1) stride = x.stride(axis);
    if (x.shape(axis) > 1 && x.stride(axis) != stride * length) return {};
    length *= x.shape(axis);
  }
  return stride;
}

bool rows_join(const Array& x) { return joined_stride(x, {4, 3}).has_value(); }
bool images_join(const Array& x) { return joined_stride(x, {4, 3, 1}).has_value(); }

/// x or y, whose rows join, as [group, image, pixel, channel].
Array image_matrices(const Array& x) {
  return runtime::as_strided(x, {x.shape(0), x.shape(1), x.shape(3) * x.shape(4), x.shape(2)},
                             {x.stride(0), x.stride(1), joined_stride(x, {4, 3}).value_or(0), x.stride(2)});
}

/// w of one tap, as [group, image, filter, channel].
Array weight_matrices(const Array& w, std::int64_t images = 1) {
  return runtime::as_strided(w, {w.shape(0), images, w.shape(1), w.shape(2)},
                             {w.stride(0), 0, w.stride(1), w.stride(2)});
}

}  // namespace

Array Convolution::bias_matrices() const {
  if (!bias.defined()) return {};
  return runtime::as_strided(bias, {groups(), 1, pixels(), filters()}, {bias.stride(0), 0, 0, bias.stride(1)});
}

kernel::matrix::Finish Convolution::finish() const {
  return {.bias = bias_matrices(), .activation = ending.activation, .traced = ending.viewed(pixel_matrices)};
}

DType Convolution::index_dtype() const {
  DType widest = ops::index_dtype({x, w, y, bias});
  for (const Array& extra : ending.arrays) widest = promote_types(widest, ops::index_dtype({extra}));
  return widest;
}

void run_and_end(Convolution problem, void (*run)(const Convolution&)) {
  const kernel::matrix::TracedFinish ending = std::exchange(problem.ending, {});
  run(problem);
  if (ending.defined()) apply_ending(ending, problem.y, problem.y);
}

Convolution Convolution::for_weights() const {
  return {swap_axes_1_and_2(x),
          swap_axes_1_and_2(y),
          swap_axes_1_and_2(w),
          {extent(y), window.dilation, window.padding, window.stride},
          precision};
}

Array split_groups(const Array& x, int axis, std::int64_t groups) {
  Shape shape = x.shape();
  Strides strides = x.strides();
  shape[axis] /= groups;
  strides.insert(0, shape[axis] * strides[axis]);
  shape.insert(0, groups);
  return runtime::as_strided(x, shape, strides);
}

Array join_groups(const Array& x) {
  return runtime::as_strided(x, {x.shape(1), x.shape(0) * x.shape(2), x.shape(3), x.shape(4)},
                             {x.stride(1), x.stride(x.shape(2) == 1 ? 0 : 2), x.stride(3), x.stride(4)});
}

Array pixel_matrices(const Array& x) {
  const std::optional<std::int64_t> stride = joined_stride(x, {4, 3, 1});
  if (!stride) return {};
  return runtime::as_strided(x, {x.shape(0), 1, x.shape(1) * x.shape(3) * x.shape(4), x.shape(2)},
                             {x.stride(0), 0, *stride, x.stride(2)});
}

void add_up(const Array& parts, int axis, const Array& out, const Array& bias) {
  if (bias.defined()) {
    add(sum(parts, {.axis = axis}), bias, {out});
  } else if (parts.dtype() == out.dtype()) {
    sum(parts, {.axis = axis, .out = out});
  } else {
    copy(sum(parts, {.axis = axis}), {out});
  }
}

void fill_with_bias(const Array& y, const Array& bias) {
  if (!bias.defined()) return y.assign(0);
  y.assign(reshape(bias, {y.shape(0), 1, y.shape(2), 1, 1}));
}

void convolve(const Convolution& problem) {
  if (problem.y.size() == 0) return;
  if (problem.ending.defined() && (problem.x.size() == 0 || axis_to_halve(problem) != 0))
    return run_and_end(problem, convolve);
  if (problem.x.size() == 0) return fill_with_bias(problem.y, problem.bias);
  if (const int axis = axis_to_halve(problem)) {
    for (const int half : {0, 1}) convolve(half_of(problem, axis, half));
    return;
  }
  runtime::dispatch("conv", problem.device(), variants, simplified(problem));
}

void weight_gradient(const Convolution& problem) {
  if (problem.w.size() == 0) return;
  if (problem.x.size() == 0) return problem.w.assign(0);
  if (const int axis = axis_to_halve(problem)) {
    Shape shape = problem.w.shape();
    shape.insert(0, 2);
    const Array halves = empty(shape, {problem.sum_dtype(), problem.device()});
    for (const int half : {0, 1}) {
      Convolution part = half_of(problem, axis, half);
      part.w = halves.select(0, half);
      weight_gradient(part);
    }
    return add_up(halves, 0, problem.w);
  }
  runtime::dispatch("conv", problem.device(), weight_variants, simplified(problem));
}

bool pointwise_accepts(const Convolution& problem, const DeviceInfo& /*device*/) {
  return rows_join(pointwise_input(problem)) && rows_join(problem.y);
}

bool pointwise_suits(const Convolution& problem, const DeviceInfo& device) {
  if (halo_suits(problem, device) && halo_accepts(problem, device)) return false;
  // Unless the images join into one matrix, each has tiles of its own, which a small one leaves half empty.
  return !device.is_gpu || problem.pixels() / problem.images() >= 192 || pointwise_weights_accepts(problem, device);
}

void run_pointwise(const Convolution& problem) {
  const Array x = pointwise_input(problem);
  const auto matrices = images_join(x) && images_join(problem.y) ? pixel_matrices : image_matrices;
  const Array y = matrices(problem.y);
  products::Product product{
      .a = matrices(x), .b = weight_matrices(problem.w, y.shape(1)), .out = y, .precision = problem.precision};
  if (problem.bias.defined()) product.finish.bias = broadcast_to(problem.bias_matrices().slice(2, 0, 1), y.shape());
  product.finish.activation = problem.ending.activation;
  product.finish.traced = problem.ending.viewed(matrices);
  products::multiply(product);
}

bool pointwise_weights_accepts(const Convolution& problem, const DeviceInfo& /*device*/) {
  return images_join(pointwise_input(problem)) && images_join(problem.y);
}

void run_pointwise_weights(const Convolution& problem) {
  products::multiply({.a = matrix_transpose(pixel_matrices(problem.y)),
                      .b = matrix_transpose(pixel_matrices(pointwise_input(problem))),
                      .out = weight_matrices(problem.w),
                      .precision = problem.precision});
}

}  // namespace warploom::ops::conv
