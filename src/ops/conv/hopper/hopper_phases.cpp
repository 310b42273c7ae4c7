#include <algorithm>

#include "core/shape.hpp"
#include "ops/conv/hopper/hopper.hpp"
#include "ops/conv/hopper/im2col.hpp"
#include "ops/conv/hopper/tile_writer.hpp"
#include "warploom/views.hpp"

// All phases of a strided convolution's input gradient in one launch. The phase is a tile's inner batch, and decides
// its taps: on each axis, element p * stride + phase of x meets tap first + t * stride at element p + lead - t of y,
// where lead and first are the quotient and the remainder of phase + padding by the stride.
namespace warploom::ops::conv {
namespace {

using namespace kernel;
using namespace kernel::matrix;

struct PhasesSpec {
  tiles::LoopPlan loop;
  WriterSpec x;
  auto operator<=>(const PhasesSpec&) const = default;
};

struct Axis {
  explicit Axis(const std::string& name)
      : stride(name + "_phases", int32),
        size(scalar(name + "_size", int32)),
        padding(scalar(name + "_lead", int32)),
        reach_back(scalar(name + "_reach_back", int32)) {}

  struct Taps {
    Expr first, count;
    /// Of the first, in the window that holds those of all phases.
    Expr place;
  };
  Taps taps(const Expr& phase) const {
    const auto [lead, first] = stride.divide(phase + padding);
    return {first, stride.divide(size - 1 - first).quotient + 1, lead + reach_back};
  }

  Divisor stride;
  Expr size, padding, reach_back;
};

void phases_kernel(const PhasesSpec& spec) {
  const tiles::MainLoop main_loop(spec.loop);
  const Im2colOperand grad(spec.loop.a);
  const FilterOperand w(spec.loop.b);
  const TileWriter x(spec.x, main_loop);
  const TileGrid grid(spec.loop.grid_tile());
  const Axis down("height"), across("width");
  const Expr blocks = scalar("blocks", int32);

  main_loop.for_each_tile(grid, [&](Tile tile) {
    const Divisor::Result phase = across.stride.divide(tile.batch.inner);
    const Axis::Taps rows = down.taps(phase.quotient), columns = across.taps(phase.remainder);
    tile.steps = rows.count * columns.count * blocks;
    // The steps go through the phase's taps, and within each through the channels. Counting them spares a division by
    // a number that changes with the tile. The filters are copied last, and move the count on.
    const Var<int> row(0, "tap_row"), column(0, "tap_column"), channel(0, "channel");
    const auto of_grad = [&](const Expr& /*k*/) {
      return TermBlock{rows.place - row, columns.place - column, channel};
    };
    const auto of_filters = [&](const Expr& /*k*/) {
      TermBlock block{rows.first + row * down.stride.value(), columns.first + column * across.stride.value(), channel};
      const Expr ends_tap = channel == (blocks - 1) * spec.loop.depth();
      const Expr ends_row = ends_tap & (column == columns.count - 1);
      row += cast(ends_row, int32);
      column = select(ends_row, 0, column + cast(ends_tap, int32));
      channel = select(ends_tap, 0, channel + spec.loop.depth());
      return block;
    };
    x.put(tile, main_loop.multiply(tile, grad.pixels(tile.batch.outer, of_grad), w.tile(tile.batch.outer, of_filters)));
  });
}

/// The convolution of y's gradient whose window holds the taps of all phases, and whose result is x's first phase. Its
/// filters are those of all phases, as they lie.
Convolution spanning(const Convolution& problem) {
  const auto& [size, stride, padding, dilation] = problem.window;
  Window window;
  for (int axis = 0; axis < 2; ++axis) {
    window.padding[axis] =
        (size[axis] - 1 - padding[axis] % stride[axis]) / stride[axis] - padding[axis] / stride[axis];
    window.size[axis] = window.padding[axis] + (stride[axis] - 1 + padding[axis]) / stride[axis] + 1;
  }
  return {problem.y,
          permute_dims(problem.w, {0, 2, 1, 3, 4}),
          problem.x.slice(3, 0, {}, stride.height).slice(4, 0, {}, stride.width),
          window,
          problem.precision,
          problem.bias};
}

void launch_phases(const Convolution& problem) {
  const DeviceInfo& device = problem.device().info();
  const Window& window = problem.window;
  Convolution whole = spanning(problem);
  const int depth = forward_depth(whole);
  const Im2colLayout layout(whole, false, depth);
  Filters filters = Filters::of(whole);

  const std::int64_t phases = window.stride.height * window.stride.width;
  const std::int64_t blocks = ceil_div(whole.channels(), depth);
  tiles::LoopPlan loop = tiles::LoopPlan::with_roles(device, problem.dtype(), depth, Along::k, filters.along);
  GridSizes sizes{.outer_batches = whole.groups(),
                  .inner_batches = phases,
                  .rows = whole.pixels(),
                  .columns = whole.filters(),
                  .k = ceil_div(window.taps() * blocks, phases) * depth};
  choose_tile(loop, sizes, 1, device);
  filters.prepare(whole, loop.sums.columns, blocks * depth);
  loop.b.along = filters.along;

  Arguments arguments;
  arguments.reserve(112);
  Im2colOperand::append(arguments, whole, layout, loop.a);
  FilterOperand::append(arguments, filters, loop.b);
  whole.y = problem.x;
  PhasesSpec spec{loop, WriterSpec::of(whole, loop, window.stride)};
  tiles::fill_shared_memory(spec.loop, spec.x.store, device);
  TileWriter::append(arguments, whole, spec.x, spec.loop);
  const std::int64_t workgroups = loop.append_grid(arguments, device, sizes);
  for (int axis = 0; axis < 2; ++axis) {
    Divisor::append(arguments, window.stride[axis], int32);
    arguments.insert(arguments.end(), {window.size[axis], window.padding[axis], whole.window.padding[axis]});
  }
  arguments.emplace_back(blocks);
  Kernel("conv_phases_hopper", phases_kernel).launch(problem.device(), spec, workgroups, arguments);
}

}  // namespace

bool hopper_phases_accepts(const Convolution& problem, const DeviceInfo& device) {
  const auto& [size, stride, padding, dilation] = problem.window;
  if (!device.capabilities.warpgroup_mma || problem.splits() || stride == Size2d(1) || dilation != Size2d(1) ||
      size.height < stride.height || size.width < stride.width || problem.x.size() >= 1 << 29) {
    return false;
  }
  const Convolution whole = spanning(problem);
  return hopper_accepts(whole, device) && hopper_suits(whole, device) && !Im2colLayout(whole, false, 32).folded &&
         !Im2colLayout(whole, false, 64).folded;
}

void run_hopper_phases(const Convolution& problem) {
  const Array x = join_groups(problem.x);
  if (is_channels_last(x)) return launch_phases(problem);
  // A phase would store single elements with gaps between them, which is slower than a second pass.
  Convolution staged = problem;
  const Array last = windows::empty_images(x.shape(), true, x.dtype(), x.device());
  staged.x = split_groups(last, 1, problem.groups());
  launch_phases(staged);
  x.assign(last);
}

}  // namespace warploom::ops::conv
