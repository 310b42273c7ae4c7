#include <algorithm>
#include <numeric>

#include "core/shape.hpp"
#include "ops/conv/convolution.hpp"
#include "ops/conv/direct/patch.hpp"
#include "runtime/choice.hpp"
#include "warploom/copy.hpp"
#include "warploom/views.hpp"

// The input's gradient as convolutions of y's at a stride of 1, so that nothing is multiplied by inserted zeros.
namespace warploom::ops::conv {
namespace {

using namespace kernel;
using namespace windows;

/// On one axis, the elements of x at `phase`, `phase` + stride, ... meet only some taps, and their gradient is a
/// convolution of y's with those, reversed, at a stride of 1.
struct Phase {
  Phase(const Window& window, int axis, std::int64_t phase) {
    const std::int64_t stride = window.stride[axis];
    const auto distance = [&](std::int64_t tap) { return tap * window.dilation[axis] - phase - window.padding[axis]; };
    tap_step = stride / std::gcd(stride, window.dilation[axis]);
    last_tap = window.size[axis] - 1;
    while (last_tap >= 0 && distance(last_tap) % stride != 0) --last_tap;
    padding = distance(last_tap) / stride;
    dilation = tap_step * window.dilation[axis] / stride;
  }

  /// Negative if there is none.
  std::int64_t last_tap;
  std::int64_t tap_step;
  std::int64_t padding;
  std::int64_t dilation;
};

void run_each_phase(const Convolution& problem) {
  const Window& window = problem.window;
  std::vector<std::pair<std::int64_t, Phase>> phases[2];
  bool has_gaps = false;
  for (int axis = 0; axis < 2; ++axis) {
    for (std::int64_t first = 0; first < std::min(window.stride[axis], problem.x.shape(3 + axis)); ++first) {
      const Phase phase(window, axis, first);
      if (phase.last_tap >= 0) phases[axis].emplace_back(first, phase);
      has_gaps |= phase.last_tap < 0;
    }
  }
  if (has_gaps) fill_with_bias(problem.x, problem.bias);

  const Array filters = permute_dims(problem.w, {0, 2, 1, 3, 4});
  for (const auto& [row, down] : phases[0]) {
    for (const auto& [column, across] : phases[1]) {
      const Array w =
          filters.slice(3, down.last_tap, {}, -down.tap_step).slice(4, across.last_tap, {}, -across.tap_step);
      convolve({problem.y,
                w,
                problem.x.slice(3, row, {}, window.stride.height).slice(4, column, {}, window.stride.width),
                {extent(w), 1, {down.padding, across.padding}, {down.dilation, across.dilation}},
                problem.precision,
                problem.bias});
    }
  }
}

struct WeaveSpec {
  PatchShape patch;
  ImagesSpec phases, x;
  DType index_dtype;
  int threads;
  auto operator<=>(const WeaveSpec&) const = default;
};

/// The channels of `phases` are [group, row's phase, column's phase, channel].
void weave_kernel(const WeaveSpec& spec) {
  set_workgroup_size(spec.threads);
  const DType index = spec.index_dtype;
  const Images phases = Images::input("phases", spec.phases, index);
  const Images x = Images::output("x", spec.x, index);
  const PatchGrid grid(spec.patch, index);
  const Divisor channels("channels", index), down("height_stride", index), across("width_stride", index);
  const Expr skipped_rows = scalar("skipped_rows", index), skipped_columns = scalar("skipped_columns", index);

  const Expr id = global_id(index);
  when(id < grid.count(), [&] {
    const Corner corner = grid.corner(id);
    const Divisor::Result channel = channels.divide(corner.channel);
    const Divisor::Result row = down.divide(corner.row + skipped_rows);
    Exprs values;
    for (int i = 0; i < spec.patch.columns; ++i) {
      const Divisor::Result column = across.divide(corner.column + skipped_columns + i);
      const Expr phase = (channel.quotient * down.value() + row.remainder) * across.value() + column.remainder;
      Surroundings source(phases,
                          {corner.image, phase * channels.value() + channel.remainder, row.quotient, column.quotient});
      for (int k = 0; k < spec.patch.channels; ++k) values.push_back(source.at(k, 0, 0));
    }
    x.store(corner, spec.patch, values);
  });
}

void weave(const Convolution& problem, const Array& phases, Size2d skipped) {
  const DeviceInfo& device = problem.device().info();
  const Array x = join_groups(problem.x);
  const bool channels_last = is_channels_last(x);
  const int vector = std::max(device.vector_bytes / itemsize(x.dtype()), 1);
  const PatchShape patch = channels_last ? PatchShape{true, static_cast<int>(std::gcd(problem.channels(), vector))}
                                         : PatchShape{false, 1, 1, vector};
  const WeaveSpec spec{patch, ImagesSpec::of(phases, true, patch.channels),
                       ImagesSpec::of(x, channels_last, patch.run()), index_dtype_for(problem.window, {phases, x}),
                       threads_for_patches(device)};
  Arguments arguments;
  Images::append(arguments, phases);
  Images::append(arguments, x);
  const std::int64_t patches = PatchGrid::append(arguments, x.shape(), patch, spec.index_dtype);
  for (const std::int64_t divisor : {problem.channels(), problem.window.stride.height, problem.window.stride.width}) {
    Divisor::append(arguments, divisor, spec.index_dtype);
  }
  arguments.insert(arguments.end(), {skipped.height, skipped.width});
  Kernel("conv_weave", weave_kernel).launch(x.device(), spec, ceil_div(patches, spec.threads), arguments);
}

/// Whether all phases have as many taps, and their results and a copy of w take little more memory than x.
bool phases_merge(const Convolution& problem, const DeviceInfo& /*device*/) {
  const Window& window = problem.window;
  if (window.dilation != Size2d(1)) return false;
  double growth = 1;
  for (int axis = 0; axis < 2; ++axis) {
    const std::int64_t stride = window.stride[axis], length = problem.x.shape(3 + axis);
    if (window.size[axis] % stride != 0) return false;
    growth *=
        static_cast<double>(round_up(window.padding[axis] % stride + length, stride)) / static_cast<double>(length);
  }
  return growth <= 1.3 && 2 * problem.w.size() <= problem.x.size() + problem.y.size();
}

/// One convolution, with a filter for each channel in each phase.
void run_merged_phases(const Convolution& problem) {
  const Size2d stride = problem.window.stride;
  Window window;
  Size2d skipped, lengths;
  for (int axis = 0; axis < 2; ++axis) {
    window.size[axis] = problem.window.size[axis] / stride[axis];
    window.padding[axis] = window.size[axis] - 1 - problem.window.padding[axis] / stride[axis];
    skipped[axis] = problem.window.padding[axis] % stride[axis];
    lengths[axis] = ceil_div(skipped[axis] + problem.x.shape(3 + axis), stride[axis]);
  }
  const auto [rows, columns] = window.size;
  const std::int64_t groups = problem.groups();
  const std::int64_t filters = stride.height * stride.width * problem.channels();
  const Array taps =
      reshape(problem.w, {groups, problem.filters(), problem.channels(), rows, stride.height, columns, stride.width});
  const Array w = reshape(copy(permute_dims(flip(taps, {3, 5}), {0, 4, 6, 2, 3, 5, 1})),
                          {groups, filters, rows, columns, problem.filters()});
  const Array phases = empty_images({problem.images(), groups * filters, lengths.height, lengths.width},
                                    is_channels_last(join_groups(problem.x)), problem.dtype(), problem.device());

  Array bias;
  if (problem.bias.defined()) {
    const Shape repeated{groups, stride.height * stride.width, problem.channels()};
    bias = reshape(broadcast_to(expand_dims(problem.bias, 1), repeated), {groups, filters});
  }
  convolve(
      {problem.y, permute_dims(w, {0, 1, 4, 2, 3}), split_groups(phases, 1, groups), window, problem.precision, bias});
  weave(problem, phases, skipped);
}

bool stores_whole_lines(const Convolution& problem) {
  return is_channels_last(join_groups(problem.x)) && problem.groups() * problem.channels() >= 32;
}

bool phases_suit_hopper(const Convolution& problem, const DeviceInfo& device) {
  return problem.channels() >= 32 && problem.filters() >= 32 &&
         (stores_whole_lines(problem) || !phases_merge(problem, device));
}

bool merging_suits(const Convolution& problem, const DeviceInfo& /*device*/) {
  // Weaving takes a pass over x. A few phases that each keep the device busy can do without.
  const Size2d stride = problem.window.stride;
  const bool costly = problem.splits() ? problem.filters() >= 128 : stores_whole_lines(problem);
  return stride.height * stride.width > 4 || !costly || problem.x.size() < 1 << 22;
}

bool always(const Convolution& /*problem*/, const DeviceInfo& /*device*/) { return true; }

}  // namespace

void input_gradient(const Convolution& problem) {
  if (problem.window.stride == Size2d(1) || problem.x.size() == 0 || problem.y.size() == 0)
    return run_each_phase(problem);
  static constexpr runtime::Variant<Convolution> variants[] = {
      {"hopper", hopper_phases_accepts, run_hopper_phases, phases_suit_hopper},
      {"woven", phases_merge, run_merged_phases, merging_suits},
      {"apart", always, run_each_phase}};
  runtime::dispatch("conv.phases", problem.device(), variants, problem);
}

}  // namespace warploom::ops::conv
