#include "ops/conv/hopper/hopper.hpp"

#include <algorithm>

#include "blocks/matrix/packing.hpp"
#include "core/shape.hpp"
#include "ops/conv/gemm/repack.hpp"
#include "ops/conv/hopper/im2col.hpp"
#include "ops/conv/hopper/tile_writer.hpp"
#include "ops/matmul/product.hpp"
#include "runtime/choice.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/creation.hpp"
#include "warploom/kernel/tiles/matrix_operand.hpp"
#include "warploom/views.hpp"

// wgmma: 16-bit and tf32 convolutions, and float32 ones on operands that are split into three bfloat16 each.
namespace warploom::ops::conv {
namespace {

using namespace kernel;
using namespace kernel::matrix;

/// The tile's rows are pixels, and its columns filters.
struct ForwardSpec {
  tiles::LoopPlan loop;
  WriterSpec y;
  auto operator<=>(const ForwardSpec&) const = default;
};

void forward_kernel(const ForwardSpec& spec) {
  const tiles::MainLoop main_loop(spec.loop);
  const Im2colOperand x(spec.loop.a);
  const FilterOperand w(spec.loop.b);
  const TileWriter y(spec.y, main_loop);
  const TermsAt terms_at = [&](const Expr& k) { return x.terms_at(k); };
  main_loop.for_each_tile(TileGrid(spec.loop.grid_tile()), [&](const Tile& tile) {
    y.put(tile, main_loop.multiply(tile, x.pixels(tile.batch.outer, terms_at), w.tile(tile.batch.outer, terms_at)));
  });
}

/// The tile's rows are filters, its columns blocks of terms, and k runs over the pixels.
struct WeightsSpec {
  tiles::LoopPlan loop;
  tiles::MatrixOperand::Spec grad;
  tiles::StorePlan store;
  auto operator<=>(const WeightsSpec&) const = default;
};

void weights_kernel(const WeightsSpec& spec) {
  const tiles::MainLoop main_loop(spec.loop);
  const tiles::MatrixOperand grad("grad", spec.grad);
  const Im2colOperand x(spec.loop.b);
  const Expr last_block = scalar("last_block", int32);
  const tiles::TileStore out("w", spec.store, main_loop);
  const TileGrid grid(spec.loop.grid_tile());
  const Buffer alarm = spec.loop.planes() > 1 ? output("alarm", int32) : Buffer{};
  main_loop.for_each_tile(grid, [&](const Tile& tile) {
    const Expr& group = tile.batch.outer;
    const Accumulators sums = main_loop.multiply(tile, grad.tile({0, group}), x.terms(group, last_block));
    if (main_loop.is_producer()) return;
    if (spec.loop.planes() > 1) raise_if_not_finite(alarm, sums);
    out.put(grid.destination(tile), sums);
  });
}

/// wgmma transposes only 16-bit elements, so a weight gradient has no tf32.
Im2colLayout weights_layout(const Convolution& problem) {
  Im2colLayout layout(problem, problem.dtype() == float32, 64);
  // Channels are columns here, so groups cannot mix.
  layout.group_pitch = round_up(layout.channels, 8);
  return layout;
}

/// What a weight gradient leaves of twice the operands' size, if it copies all three.
std::int64_t spare_bytes(const Convolution& problem, const Im2colLayout& layout) {
  const std::int64_t y = problem.pixels() * round_up(problem.filters(), 8) * (layout.split ? 6 : 2);
  const std::int64_t w =
      problem.filters() * layout.window.taps() * round_up(layout.channels, 64) * itemsize(problem.w.dtype());
  return 2 * problem.operand_bytes() - layout.scratch_bytes(problem) - problem.groups() * (y + w);
}

int cheapest_depth(const Convolution& problem) {
  if (problem.dtype() == float32) return 32;
  const auto cost = [&](int depth, int per_step) {
    const Im2colLayout layout(problem, false, depth);
    return layout.window.taps() * ceil_div(layout.channels, depth) * per_step;
  };
  return cost(32, 2) < cost(64, 3) ? 32 : 64;
}

/// Splitting takes a pass over the operands and four more launches.
bool repays_splitting(const Convolution& problem) {
  return !problem.splits() || (problem.terms() >= 64 && problem.filters() >= 16 && problem.products() >= 2e8);
}

/// y's gradient as [plane, group, pixel, filter].
Array gradient_matrices(const Convolution& problem, bool split) {
  const Array view = split ? Array{} : pixel_matrices(problem.y);
  if (view.defined() && suits_tma(view, 3)) return permute_dims(view, {1, 0, 2, 3});
  const Array y =
      repack(permute_dims(problem.y, {1, 3, 4, 0, 2}), {problem.groups(), round_up(problem.filters(), 8), 0, split});
  return runtime::as_strided(y, {split ? split_planes : 1, problem.groups(), problem.pixels(), problem.filters()},
                             {problem.pixels() * y.stride(2), y.stride(3), y.stride(2), 1});
}

}  // namespace

void choose_tile(tiles::LoopPlan& plan, GridSizes& sizes, std::int64_t possible_parts, const DeviceInfo& device) {
  const std::int64_t steps = ceil_div(sizes.k, plan.depth());
  const auto tile_of = [&](int name) { return TileShape{name / 1000, name % 1000, plan.depth()}; };
  const auto parts_for = [&](const TileShape& tile) {
    return usable_parts(steps, std::min(device.compute_units / sizes.tile_count(tile), possible_parts));
  };
  std::vector<int> names;
  int best = 0;
  double least = 0;
  for (const int name : {128256, 256128, 128192, 256096, 128128, 256064, 64256, 128096, 64192, 128064, 64128, 256032,
                         128032, 64064, 256016}) {
    const TileShape tile = tile_of(name);
    if (plan.planes() > 1 && std::max(tile.rows, 128) * tile.columns > 128 * 128) continue;
    if (plan.b.along == Along::lines && tile.columns % 64 != 0) continue;
    names.push_back(name);
    const int parts = parts_for(tile);
    const double row_bytes = plan.planes() * tile.depth * itemsize(plan.b.dtype);
    const double products = row_bytes * (plan.planes() + 1) / 256 * tile.rows / 64;
    const double step = std::max({1.12 * products * tile.columns, 0.95 * products * (64 + tile.columns),
                                  plan.planes() * (tile.rows + tile.columns) * 1.3});
    const auto waves = static_cast<double>(ceil_div(sizes.tile_count(tile) * parts, device.compute_units));
    const double time = waves * (static_cast<double>(ceil_div(steps, parts)) * step + 315) +
                        tile.rows * tile.columns * (parts > 1 ? 0.25 : 0.03);
    if (best == 0 || time < least) {
      best = name;
      least = time;
    }
  }
  const TileShape tile = tile_of(runtime::choose("conv.tile", best, names));
  plan.set_tile(tile.rows, tile.columns);
  // On an H100 this saves 7% of a weight gradient, and up to 1.5% of a forward pass.
  plan.stagger_steps();
  const int parts = parts_for(tile);
  if (possible_parts > 1) sizes.parts = usable_parts(steps, runtime::choose("conv.parts", parts, {parts, 1, 2, 3}));
}

int forward_depth(const Convolution& problem) {
  return problem.dtype() == float32 ? 32 : runtime::choose("conv.depth", cheapest_depth(problem), {32, 64});
}

bool hopper_accepts(const Convolution& problem, const DeviceInfo& device) {
  return device.capabilities.warpgroup_mma && problem.sum_dtype() == float32 &&
         Im2colLayout(problem, false, 32).fits() && Im2colLayout(problem, false, 64).fits();
}

bool hopper_suits(const Convolution& problem, const DeviceInfo& /*device*/) {
  const Im2colLayout layout(problem, problem.splits(), cheapest_depth(problem));
  const std::int64_t more = Filters::pads_cheaply(problem) && !layout.folded ? 64 : 0;
  const std::int64_t w =
      problem.groups() * (problem.filters() + more) * layout.window.taps() * (round_up(layout.channels, 8) + more);
  return repays_splitting(problem) &&
         layout.scratch_bytes(problem) + w * (layout.split ? 6 : itemsize(problem.dtype())) <=
             2 * problem.operand_bytes();
}

bool hopper_weights_suits(const Convolution& problem, const DeviceInfo& /*device*/) {
  // Without some room for parts, a few workgroups would do all the work.
  return repays_splitting(problem) && spare_bytes(problem, weights_layout(problem)) >= problem.operand_bytes() / 32;
}

void run_hopper(const Convolution& problem) {
  if (problem.splits() && !problem.alarm.defined()) return run_and_mend(problem, run_hopper);
  const DeviceInfo& device = problem.device().info();
  const bool split = problem.splits();
  const int depth = forward_depth(problem);
  const Im2colLayout layout(problem, split, depth);
  Filters filters = layout.folded ? Filters::folded(problem, layout.pixel_pitch) : Filters::of(problem);

  tiles::LoopPlan loop = tiles::LoopPlan::with_roles(device, split ? bfloat16 : problem.dtype(), depth, Along::k,
                                                     filters.along, split ? split_planes : 1);
  GridSizes sizes{.outer_batches = problem.groups(),
                  .rows = problem.pixels(),
                  .columns = problem.filters(),
                  .k = layout.window.taps() * round_up(layout.channels, depth)};
  choose_tile(loop, sizes, 1, device);
  // While the filters stay in the cache, neighbouring workgroups had better share pixels: up to 7% on an H100.
  if (problem.w.nbytes() <= 8 << 20) sizes.band = 1;
  if (!layout.folded) filters.prepare(problem, loop.sums.columns, round_up(layout.channels, depth));
  loop.b.along = filters.along;
  ForwardSpec spec{loop, WriterSpec::of(problem, loop)};
  tiles::fill_shared_memory(spec.loop, spec.y.store, device);

  Arguments arguments;
  arguments.reserve(96);
  Im2colOperand::append(arguments, problem, layout, spec.loop.a);
  FilterOperand::append(arguments, filters, spec.loop.b);
  TileWriter::append(arguments, problem, spec.y, spec.loop);
  const std::int64_t workgroups = loop.append_grid(arguments, device, sizes);
  Kernel("conv_hopper", forward_kernel).launch(problem.device(), spec, workgroups, arguments);
}

void run_hopper_weights(const Convolution& problem) {
  const DeviceInfo& device = problem.device().info();
  const Im2colLayout layout = weights_layout(problem);
  const bool split = layout.split;
  const Array alarm = split ? zeros({1}, {int32, problem.device()}) : Array{};
  const Array grad = gradient_matrices(problem, split);

  // The kernel's result is w itself if that is channels-last and its taps are whole blocks.
  const std::int64_t tap_pitch = round_up(layout.channels, 64);
  const Shape shape{problem.groups(), 1, problem.filters(), layout.window.taps() * tap_pitch};
  const Array w = permute_dims(problem.w, {0, 1, 3, 4, 2});
  const bool in_place = !layout.folded && tap_pitch == layout.channels && w.is_contiguous();
  const Array matrices = in_place ? reshape(w, shape) : empty(shape, {w.dtype(), problem.device()});

  tiles::LoopPlan loop = tiles::LoopPlan::with_roles(device, grad.dtype(), split ? 32 : 64, Along::lines, Along::lines,
                                                     split ? split_planes : 1);
  GridSizes sizes{.outer_batches = problem.groups(), .rows = shape[2], .columns = shape[3], .k = problem.pixels()};
  const std::int64_t room = std::max<std::int64_t>(spare_bytes(problem, layout) / (matrices.size() * 4), 1);
  choose_tile(loop, sizes, std::min(room, problem.pixels() / 256), device);

  // Adding up the parts needs only the result, and the dtype of an operand.
  const products::Product whole{.a = grad, .b = grad, .out = matrices};
  const Array out = sizes.parts > 1 ? products::allocate_parts(whole, sizes.parts) : matrices;
  tiles::StorePlan store = tiles::StorePlan::of(out, loop);
  tiles::fill_shared_memory(loop, store, device);
  Arguments arguments;
  arguments.reserve(96);
  const WeightsSpec spec{loop, tiles::MatrixOperand::append(arguments, matrix_transpose(grad), loop, tiles::Side::a),
                         store};
  Im2colOperand::append(arguments, problem, layout, loop.b);
  arguments.emplace_back(shape[3] / 64 - 1);
  tiles::TileStore::append(arguments, out, store, loop);
  const std::int64_t workgroups = loop.append_grid(arguments, device, sizes);
  if (split) arguments.emplace_back(alarm);
  Kernel("conv_weights_hopper", weights_kernel).launch(problem.device(), spec, workgroups, arguments);
  if (sizes.parts > 1) products::add_parts(whole, out);

  if (!in_place) {
    const Strides strides{shape[2] * shape[3], shape[3], layout.window.size.width * tap_pitch,
                          layout.folded ? layout.pixel_pitch : tap_pitch, 1};
    copy(runtime::as_strided(matrices, w.shape(), strides), {w});
  }
  if (split) mend(problem.for_weights(), alarm);
}

}  // namespace warploom::ops::conv
