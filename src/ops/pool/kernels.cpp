#include <algorithm>
#include <limits>
#include <numeric>

#include "core/shape.hpp"
#include "ops/conv/patch.hpp"
#include "ops/pool/pooling.hpp"
#include "runtime/choice.hpp"
#include "runtime/view.hpp"
#include "warploom/math.hpp"
#include "warploom/reduce.hpp"

// Each direction has a kernel with the window unrolled over a patch, and a portable one that loops over any window.
// Gradients are gathered, not scattered: an element of x adds up those of the windows that it lies in.
namespace warploom::ops::pool {
namespace {

using namespace kernel;
using namespace windows;

constexpr double infinity = std::numeric_limits<double>::infinity();

bool is_mean(Statistic statistic) { return statistic >= Statistic::mean_with_padding; }

struct PoolSpec {
  Statistic statistic;
  bool unrolled;
  /// Only where it is unrolled.
  Window window;
  PatchShape patch;
  ImagesSpec x, y, winners;
  DType index_dtype;
  int threads;
  auto operator<=>(const PoolSpec&) const = default;
};

/// The window on one axis: constants where it is unrolled, and else arguments.
struct Axis {
  Axis(const PoolSpec& spec, int axis, const Images& x) : length(x.length(axis)), statistic(spec.statistic) {
    const auto declare = [&](const char* name, Size2d value) {
      if (spec.unrolled) return constant(value[axis], spec.index_dtype);
      return scalar(std::string(axis == 0 ? "height_" : "width_") + name, spec.index_dtype);
    };
    size = declare("taps", spec.window.size);
    stride = declare("stride", spec.window.stride);
    padding = declare("padding", spec.window.padding);
    dilation = declare("dilation", spec.window.dilation);
  }

  Expr start(const Expr& result) const { return result * stride - padding; }
  /// The taps that a mean counts.
  Expr count(const Expr& result) const {
    const Expr first = start(result);
    if (statistic == Statistic::mean_with_padding) return min(first + size, length + padding) - first;
    return min(first + size, length) - max(first, 0);
  }

  Expr length, size, stride, padding, dilation;
  Statistic statistic;
};

struct Parameters {
  Parameters(const PoolSpec& spec, bool backward)
      : x((backward ? Images::output : Images::input)(backward ? "x_grad" : "x", spec.x, spec.index_dtype)),
        y((backward ? Images::input : Images::output)(backward ? "y_grad" : "y", spec.y, spec.index_dtype)),
        grid(spec.patch, spec.index_dtype),
        down(spec, 0, x),
        across(spec, 1, x) {}

  Expr divisor(const Expr& row, const Expr& column, DType dtype) const {
    return cast(down.count(row), dtype) * cast(across.count(column), dtype);
  }

  Images x, y;
  PatchGrid grid;
  Axis down, across;
};

/// The statistic of one window so far.
class Tally {
 public:
  Tally(Statistic statistic, DType dtype, const Expr& taps)
      : statistic_(statistic),
        taps_(cast(taps, int32)),
        value_(constant(neutral(statistic), dtype), "value"),
        winner_(taps_, "winner") {}

  static double neutral(Statistic statistic) { return is_mean(statistic) ? 0 : -infinity; }

  /// A value that is not `inside` is neutral.
  void add(const Expr& value, const Expr& inside, const Expr& tap) const {
    if (statistic_ != Statistic::winner) {
      value_ = is_mean(statistic_) ? value_ + value : maximum(value_, value);
      return;
    }
    const Expr wins = isnan(value) | ((!isnan(value_)) & (value > value_)) | (inside & (winner_ == taps_));
    value_ = select(wins, value, value_);
    winner_ = select(wins, cast(tap, int32), winner_);
  }

  Expr result(const Parameters& p, const Expr& row, const Expr& column) const {
    if (is_mean(statistic_)) return value_ / p.divisor(row, column, value_.dtype());
    return statistic_ == Statistic::winner ? winner_.get() : value_.get();
  }

 private:
  Statistic statistic_;
  Expr taps_;
  Var<> value_;
  Var<int> winner_;
};

void pool_kernel(const PoolSpec& spec) {
  set_workgroup_size(spec.threads);
  const Parameters p(spec, false);
  const PatchShape& patch = spec.patch;
  const Expr id = global_id(spec.index_dtype);
  when(id < p.grid.count(), [&] {
    const Corner corner = p.grid.corner(id);
    const Corner origin{corner.image, corner.channel, p.down.start(corner.row), p.across.start(corner.column)};
    std::vector<Tally> tallies;
    for (int i = 0; i < patch.size(); ++i) {
      tallies.emplace_back(spec.statistic, compute_dtype(spec.x.dtype), p.down.size * p.across.size);
    }

    if (spec.unrolled) {
      const auto& [size, stride, padding, dilation] = spec.window;
      Surroundings x(p.x, origin, Tally::neutral(spec.statistic));
      for (int i = 0; i < patch.rows * patch.columns; ++i) {
        for (int tap = 0; tap < spec.window.taps(); ++tap) {
          const auto row = static_cast<int>(i / patch.columns * stride.height + tap / size.width * dilation.height);
          const auto column = static_cast<int>(i % patch.columns * stride.width + tap % size.width * dilation.width);
          for (int k = 0; k < patch.channels; ++k) {
            tallies[patch.index(k, 0, i)].add(x.at(k, row, column), x.inside(row, column), tap);
          }
        }
      }
    } else {
      for (auto r : loop(0, p.down.size)) {
        for (auto s : loop(0, p.across.size)) {
          const Corner place{origin.image, origin.channel, origin.row + r * p.down.dilation,
                             origin.column + s * p.across.dilation};
          Surroundings x(p.x, place, Tally::neutral(spec.statistic));
          for (int k = 0; k < patch.channels; ++k) tallies[k].add(x.at(k, 0, 0), x.inside(0, 0), r * p.across.size + s);
        }
      }
    }

    Exprs results;
    for (int i = 0; i < patch.size(); ++i) {
      results.push_back(
          tallies[i].result(p, corner.row + i / patch.columns % patch.rows, corner.column + i % patch.columns));
    }
    p.y.store(corner, patch, results);
  });
}

/// What the windows around a corner of y give to one of their taps.
class Shares {
 public:
  Shares(const Parameters& p, const std::optional<Images>& winners, const Corner& corner)
      : p_(p), corner_(corner), grads_(p.y, corner) {
    if (winners) winners_.emplace(*winners, corner);
  }

  Expr at(int channel, int row, int column, const Expr& tap) {
    const Expr grad = grads_.at(channel, row, column);
    if (winners_) return select(winners_->at(channel, row, column) == cast(tap, int32), grad, 0);
    const Expr divisor = p_.divisor(corner_.row + row, corner_.column + column, grad.dtype());
    return grad / max(divisor, 1);
  }

 private:
  const Parameters& p_;
  Corner corner_;
  Surroundings grads_;
  std::optional<Surroundings> winners_;
};

/// Where it is unrolled, a patch is a whole number of strides, so it is known which taps fall on each element.
void spread_kernel(const PoolSpec& spec) {
  set_workgroup_size(spec.threads);
  const Parameters p(spec, true);
  std::optional<Images> winners;
  if (!is_mean(spec.statistic)) winners = Images::input("winners", spec.winners, spec.index_dtype);
  const PatchShape& patch = spec.patch;
  const Expr id = global_id(spec.index_dtype);
  when(id < p.grid.count(), [&] {
    const Corner corner = p.grid.corner(id);
    const Vars sums = make_vars(patch.size(), constant(0, compute_dtype(spec.x.dtype)), "sum");

    if (spec.unrolled) {
      const auto& [size, stride, padding, dilation] = spec.window;
      Shares shares(p, winners,
                    {corner.image, corner.channel, corner.row / stride.height, corner.column / stride.width});
      for (int i = 0; i < patch.rows * patch.columns; ++i) {
        for (int tap = 0; tap < spec.window.taps(); ++tap) {
          const std::int64_t top = i / patch.columns + padding.height - tap / size.width * dilation.height;
          const std::int64_t left = i % patch.columns + padding.width - tap % size.width * dilation.width;
          if (top % stride.height != 0 || left % stride.width != 0) continue;
          for (int k = 0; k < patch.channels; ++k) {
            sums[patch.index(k, 0, i)] +=
                shares.at(k, static_cast<int>(top / stride.height), static_cast<int>(left / stride.width), tap);
          }
        }
      }
    } else {
      // Visits the windows whose reach covers a position, with the tap that falls on it, if one does.
      const auto for_each_window = [](const Axis& axis, const Expr& position, const Expr& results, const auto& visit) {
        const Expr padded = position + axis.padding;
        const Expr first = (max(padded - (axis.size - 1) * axis.dilation, 0) + axis.stride - 1) / axis.stride;
        for (auto result : loop(first, min(padded / axis.stride + 1, results))) {
          const Expr distance = padded - result * axis.stride;
          when(distance % axis.dilation == 0, [&] { visit(result, distance / axis.dilation); });
        }
      };
      for_each_window(p.down, corner.row, p.y.length(0), [&](const Expr& row, const Expr& r) {
        for_each_window(p.across, corner.column, p.y.length(1), [&](const Expr& column, const Expr& s) {
          Shares shares(p, winners, {corner.image, corner.channel, row, column});
          for (int k = 0; k < patch.channels; ++k) sums[k] += shares.at(k, 0, 0, r * p.across.size + s);
        });
      });
    }
    p.x.store(corner, patch, read(sums));
  });
}

/// A patch of one pixel, with a vector of channels if those are last.
PoolSpec plan_pixel(const Pooling& problem, bool unrolled) {
  const DeviceInfo& device = problem.x.device().info();
  const bool channels_last = is_channels_last(problem.x);
  // Software drivers compile long kernels slowly.
  const int channels = channels_last ? ImagesSpec::of(problem.x, true, device.is_gpu ? 8 : 2).vector : 1;
  return {.statistic = problem.statistic,
          .unrolled = unrolled,
          .window = unrolled ? problem.window : Window{},
          .patch = {channels_last, channels},
          .x = {},
          .y = {},
          .winners = {},
          .index_dtype = index_dtype_for(problem.window, {problem.x, problem.y}),
          .threads = threads_for_patches(device)};
}

void launch(const Kernel<PoolSpec>& kernel, const PoolSpec& spec, const Pooling& problem, const Array& written) {
  const Window& window = problem.window;
  Arguments arguments;
  arguments.reserve(48);
  Images::append(arguments, problem.x);
  Images::append(arguments, problem.y);
  const std::int64_t patches = PatchGrid::append(arguments, written.shape(), spec.patch, spec.index_dtype);
  for (int axis = 0; axis < 2 && !spec.unrolled; ++axis) {
    arguments.insert(arguments.end(),
                     {window.size[axis], window.stride[axis], window.padding[axis], window.dilation[axis]});
  }
  if (problem.winners.defined()) Images::append(arguments, problem.winners);
  kernel.launch(written.device(), spec, ceil_div(patches, spec.threads), arguments);
}

template <bool Unrolled>
void run_pool(const Pooling& problem) {
  PoolSpec spec = plan_pixel(problem, Unrolled);
  PatchShape& patch = spec.patch;
  const Window& window = problem.window;
  if (Unrolled) {
    patch =
        plan_patch("pool", problem.x.device().info(), patch.channels_last, patch.channels, extent(problem.y), window);
  }
  const std::int64_t run = patch.channels_last || !Unrolled ? patch.run() : patch.columns * window.stride.width;
  spec.x = ImagesSpec::of(problem.x, patch.channels_last, run, window.padding.width);
  spec.y = ImagesSpec::of(problem.y, patch.channels_last, patch.run());
  launch(Kernel("pool", pool_kernel), spec, problem, problem.y);
}

template <bool Unrolled>
void run_spread(const Pooling& problem) {
  PoolSpec spec = plan_pixel(problem, Unrolled);
  PatchShape& patch = spec.patch;
  const Size2d stride = problem.window.stride;
  if (Unrolled) {
    const bool vectors = !patch.channels_last && problem.x.device().info().vector_bytes != 0;
    patch.rows = static_cast<int>(stride.height);
    patch.columns = static_cast<int>(vectors ? std::lcm(stride.width, 16 / itemsize(problem.x.dtype())) : stride.width);
    while (patch.channels > 1 && patch.size() > 32) patch.channels /= 2;
  }
  const std::int64_t run = patch.channels_last || !Unrolled ? patch.run() : patch.columns / stride.width;
  spec.x = ImagesSpec::of(problem.x, patch.channels_last, patch.run());
  spec.y = ImagesSpec::of(problem.y, patch.channels_last, run);
  if (problem.winners.defined()) spec.winners = ImagesSpec::of(problem.winners, patch.channels_last, run);
  launch(Kernel("pool_backward", spread_kernel), spec, problem, problem.x);
}

bool unrolls(const Pooling& problem, const DeviceInfo& /*device*/) {
  const Window& window = problem.window;
  return window.taps() <= 64 && std::max(window.span(0, 8), window.span(1, 8)) <= 1 << 20;
}

bool unrolls_backward(const Pooling& problem, const DeviceInfo& device) {
  return unrolls(problem, device) && std::max(problem.window.stride.height, problem.window.stride.width) <= 4;
}

bool loops(const Pooling& problem, const DeviceInfo& device) {
  return device.max_loop_iterations == 0 || 2 * problem.window.taps() < device.max_loop_iterations;
}

bool loops_backward(const Pooling& problem, const DeviceInfo& device) {
  const auto overlap = [&](int axis) {
    return std::min(ceil_div(problem.window.reach(axis), problem.window.stride[axis]), problem.y.shape(2 + axis));
  };
  return device.max_loop_iterations == 0 || 2 * overlap(0) * overlap(1) < device.max_loop_iterations;
}

/// Where no window hangs over an edge, they are a view of x.
bool reduces(const Pooling& problem, const DeviceInfo& /*device*/) {
  const Window& window = problem.window;
  return problem.statistic != Statistic::winner && window.padding == Size2d(0) &&
         window.span(0, problem.y.shape(2)) <= problem.x.shape(2) &&
         window.span(1, problem.y.shape(3)) <= problem.x.shape(3);
}

bool has_large_windows(const Pooling& problem, const DeviceInfo& /*device*/) {
  return problem.window.taps() > (extent(problem.y) == Size2d(1) ? 16 : 64);
}

void run_reduction(const Pooling& problem) {
  const Window& window = problem.window;
  Shape shape = problem.y.shape();
  Strides strides = problem.x.strides();
  for (int axis = 0; axis < 2; ++axis) {
    shape.push_back(window.size[axis]);
    strides.push_back(strides[2 + axis] * window.dilation[axis]);
    strides[2 + axis] *= window.stride[axis];
  }
  const Array windows = runtime::as_strided(problem.x, shape, strides);
  const ReduceOptions options{.axis = {4, 5}, .out = problem.y};
  if (is_mean(problem.statistic)) {
    mean(windows, options);
  } else {
    warploom::max(windows, options);
  }
}

}  // namespace

void pool(const Pooling& problem) {
  static constexpr runtime::Variant<Pooling> variants[] = {{"reduction", reduces, run_reduction, has_large_windows},
                                                           {"unrolled", unrolls, run_pool<true>},
                                                           {"portable", loops, run_pool<false>}};
  runtime::dispatch("pool", problem.x.device(), variants, problem);
}

void spread_gradient(const Pooling& problem) {
  static constexpr runtime::Variant<Pooling> variants[] = {{"unrolled", unrolls_backward, run_spread<true>},
                                                           {"portable", loops_backward, run_spread<false>}};
  runtime::dispatch("pool", problem.x.device(), variants, problem);
}

}  // namespace warploom::ops::pool
