#include <algorithm>
#include <limits>
#include <numeric>

#include "core/shape.hpp"
#include "ops/conv/direct/patch.hpp"
#include "ops/pool/pooling.hpp"
#include "runtime/choice.hpp"
#include "runtime/view.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/kernel/native.hpp"
#include "warploom/math.hpp"
#include "warploom/reduce.hpp"
#include "warploom/views.hpp"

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

double neutral(Statistic statistic) { return is_mean(statistic) ? 0 : -infinity; }

/// Of two sums or maxima. Words hold two 16-bit maxima each.
Expr combine(const PoolSpec& spec, const Expr& a, const Expr& b) {
  if (a.dtype() != uint32) return is_mean(spec.statistic) ? a + b : maximum(a, b);
  return native({.text = spec.x.dtype == float16 ? "max.NaN.f16x2 %0, %1, %2;" : "max.NaN.bf16x2 %0, %1, %2;",
                 .results = {uint32},
                 .inputs = {a, b},
                 .pure = true,
                 .touches_memory = false})[0];
}

/// Whether a later value takes the lead.
Expr wins(const Expr& value, const Expr& leader) {
  // Without `exact_fma`, a compiler may make anything of a comparison with NaN.
  const Expr greater = target().capabilities.exact_fma ? value > leader : (!isnan(leader)) & (value > leader);
  return isnan(value) | greater;
}

/// Where a tap of one of the patch's windows lies, from the first of them all.
std::pair<int, int> place_of(const PoolSpec& spec, int window, int tap) {
  const auto& [size, stride, padding, dilation] = spec.window;
  return {window / spec.patch.columns * stride.height + tap / size.width * dilation.height,
          window % spec.patch.columns * stride.width + tap % size.width * dilation.width};
}

/// The sum or maximum of each window of a patch. Windows above each other share those of their rows.
Exprs unrolled_totals(const PoolSpec& spec, Surroundings& x) {
  const PatchShape& patch = spec.patch;
  const auto width = static_cast<int>(spec.window.size.width);
  const bool paired = !is_mean(spec.statistic) && patch.channels_last && spec.x.in_words() &&
                      target().capabilities.inline_ptx && target().capabilities.warp_mma;
  const int step = paired ? 2 : 1;
  const auto values = [&](std::pair<int, int> place) {
    Exprs all;
    for (int k = 0; k < patch.channels; k += step) {
      const int lane = k % spec.x.vector;
      all.push_back(paired ? x.vector({k - lane, place.first, place.second})[lane / 2]
                           : x.at(k, place.first, place.second));
    }
    return all;
  };
  const auto add = [&](Exprs& totals, const Exprs& more) {
    for (std::size_t k = 0; k < totals.size(); ++k) totals[k] = combine(spec, totals[k], more[k]);
    if (totals.empty()) totals = more;
  };

  // Row by row of x, so that few of its elements are held at a time.
  std::map<std::pair<int, int>, std::vector<int>> rows;
  std::vector<Exprs> windows(patch.rows * patch.columns);
  for (int i = 0; i < std::ssize(windows); ++i) {
    for (int tap = 0; tap < spec.window.taps(); tap += width) rows[place_of(spec, i, tap)].push_back(i);
  }
  for (const auto& [start, sharers] : rows) {
    Exprs row;
    for (int s = 0; s < width; ++s) add(row, values({start.first, start.second + place_of(spec, 0, s).second}));
    for (const int i : sharers) add(windows[i], row);
  }

  Exprs totals;
  for (int k = 0; k < patch.channels; ++k) {
    for (const Exprs& window : windows)
      totals.push_back(paired ? unpack_half(window[k / 2], k % 2, spec.x.dtype) : window[k]);
  }
  return totals;
}

Exprs unrolled_winners(const PoolSpec& spec, Surroundings& x) {
  const PatchShape& patch = spec.patch;
  const auto taps = static_cast<int>(spec.window.taps());
  Exprs winners(patch.size());
  for (int i = 0; i < patch.rows * patch.columns; ++i) {
    // The first tap inside wins if none is above -infinity.
    Expr first = constant(taps, int32);
    for (int tap = taps - 1; tap >= 0; --tap) {
      const auto [row, column] = place_of(spec, i, tap);
      first = select(x.inside(row, column), tap, first);
    }
    Exprs leaders(patch.channels);
    for (int tap = 0; tap < taps; ++tap) {
      const auto [row, column] = place_of(spec, i, tap);
      for (int k = 0; k < patch.channels; ++k) {
        const Expr value = x.at(k, row, column);
        Expr& winner = winners[patch.index(k, 0, i)];
        winner = tap > 0 ? select(wins(value, leaders[k]), tap, winner) : first;
        leaders[k] = tap > 0 ? maximum(leaders[k], value) : value;
      }
    }
  }
  return winners;
}

/// The sums, maxima or winners of one pixel's channels.
Exprs looped(const PoolSpec& spec, const Parameters& p, const Corner& origin) {
  const Expr taps = cast(p.down.size * p.across.size, int32);
  const Vars totals =
      make_vars(spec.patch.channels, constant(neutral(spec.statistic), compute_dtype(spec.x.dtype)), "total");
  const Vars winners = make_vars(spec.patch.channels, taps, "winner");
  for (auto r : loop(0, p.down.size)) {
    for (auto s : loop(0, p.across.size)) {
      Surroundings x(
          p.x, {origin.image, origin.channel, origin.row + r * p.down.dilation, origin.column + s * p.across.dilation},
          neutral(spec.statistic));
      for (int k = 0; k < spec.patch.channels; ++k) {
        if (spec.statistic == Statistic::winner) {
          const Expr leads = wins(x.at(k, 0, 0), totals[k]) | (x.inside(0, 0) & (winners[k] == taps));
          winners[k] = select(leads, cast(r * p.across.size + s, int32), winners[k]);
        }
        totals[k] = combine(spec, totals[k], x.at(k, 0, 0));
      }
    }
  }
  return read(spec.statistic == Statistic::winner ? winners : totals);
}

void pool_kernel(const PoolSpec& spec) {
  set_workgroup_size(spec.threads);
  const Parameters p(spec, false);
  const PatchShape& patch = spec.patch;
  const Expr id = global_id(spec.index_dtype);
  when(id < p.grid.count(), [&] {
    const Corner corner = p.grid.corner(id);
    const Corner origin{corner.image, corner.channel, p.down.start(corner.row), p.across.start(corner.column)};
    Surroundings x(p.x, origin, neutral(spec.statistic));
    Exprs results = !spec.unrolled                        ? looped(spec, p, origin)
                    : spec.statistic == Statistic::winner ? unrolled_winners(spec, x)
                                                          : unrolled_totals(spec, x);
    for (int i = 0; i < patch.size() && is_mean(spec.statistic); ++i) {
      const Expr row = corner.row + i / patch.columns % patch.rows;
      results[i] = results[i] / p.divisor(row, corner.column + i % patch.columns, results[i].dtype());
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
    // With a vector of channels in each thread, one window each is 6 to 20% faster than four on an H100, where they are
    // strided or have no work to share.
    const bool single = patch.channels >= 4 && (std::min(window.stride.height, window.stride.width) > 1 ||
                                                problem.statistic == Statistic::winner);
    patch = plan_patch("pool", problem.x.device().info(), patch.channels_last, patch.channels,
                       single ? 1 : extent(problem.y), window);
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

/// A maximum is that of its rows' maxima.
bool separates(const Pooling& problem, const DeviceInfo& device) {
  return problem.statistic == Statistic::maximum && loops(problem, device) &&
         std::min(problem.window.size.height, problem.window.size.width) > 1;
}

bool overlaps_much(const Pooling& problem, const DeviceInfo& /*device*/) {
  const Window& window = problem.window;
  return window.taps() > 49 && window.size.height >= 4 * window.stride.height && problem.y.shape(2) >= 4;
}

void run_separable(const Pooling& problem) {
  Shape shape = problem.x.shape();
  shape[3] = problem.y.shape(3);
  const Array rows = empty_images(shape, is_channels_last(problem.x), problem.x.dtype(), problem.x.device());
  const auto& [size, stride, padding, dilation] = problem.window;
  const Pooling across{problem.statistic,
                       {{1, size.width}, {1, stride.width}, {0, padding.width}, {1, dilation.width}},
                       problem.x,
                       rows};
  const Pooling down{problem.statistic,
                     {{size.height, 1}, {stride.height, 1}, {padding.height, 0}, {dilation.height, 1}},
                     rows,
                     problem.y};
  for (const Pooling& pass : {across, down})
    (unrolls(pass, rows.device().info()) ? run_pool<true> : run_pool<false>)(pass);
}

/// The windows of a mean tile the image.
bool broadcasts(const Pooling& problem, const DeviceInfo& /*device*/) {
  const Window& window = problem.window;
  const auto tiles = [&](int axis) {
    const std::int64_t count = problem.y.shape(2 + axis);
    return (count == 1 || window.stride[axis] == window.size[axis]) &&
           count * window.size[axis] == problem.x.shape(2 + axis);
  };
  return is_mean(problem.statistic) && window.padding == Size2d(0) && tiles(0) && tiles(1);
}

void run_broadcast(const Pooling& problem) {
  const Shape& y = problem.y.shape();
  const Shape shape{y[0], y[1], y[2], problem.window.size.height, y[3], problem.window.size.width};
  const Array shares = divide(problem.y, static_cast<double>(problem.window.taps()));
  reshape(problem.x, shape).assign(reshape(shares, {y[0], y[1], y[2], 1, y[3], 1}));
}

}  // namespace

void pool(const Pooling& problem) {
  static constexpr runtime::Variant<Pooling> variants[] = {{"separable", separates, run_separable, overlaps_much},
                                                           {"reduction", reduces, run_reduction, has_large_windows},
                                                           {"unrolled", unrolls, run_pool<true>},
                                                           {"portable", loops, run_pool<false>}};
  runtime::dispatch("pool", problem.x.device(), variants, problem);
}

void spread_gradient(const Pooling& problem) {
  static constexpr runtime::Variant<Pooling> variants[] = {{"unrolled", unrolls_backward, run_spread<true>},
                                                           {"broadcast", broadcasts, run_broadcast},
                                                           {"portable", loops_backward, run_spread<false>}};
  runtime::dispatch("pool", problem.x.device(), variants, problem);
}

}  // namespace warploom::ops::pool
