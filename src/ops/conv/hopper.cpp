#include <algorithm>
#include <optional>

#include "blocks/matrix/packing.hpp"
#include "blocks/sm90/tile_store.hpp"
#include "blocks/sm90/tma_operand.hpp"
#include "core/shape.hpp"
#include "ops/conv/im2col.hpp"
#include "ops/conv/repack.hpp"
#include "ops/matmul/product.hpp"
#include "runtime/choice.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/creation.hpp"
#include "warploom/kernel/collectives.hpp"
#include "warploom/views.hpp"

// wgmma: 16-bit and tf32 convolutions, and float32 ones on operands that are split into three bfloat16 each. Splitting
// turns infinities into NaN, so a kernel that sees a sum that is not finite raises an alarm, and `mend` follows it.
namespace warploom::ops::conv {
namespace {

using namespace kernel;
using namespace kernel::matrix;

void raise_if_not_finite(const Buffer& alarm, const Accumulators& sums) {
  when(!isfinite(tree_reduce(sums.values, std::plus<>())), [&] { alarm.store(0, 1); });
}

/// In a quad, each lane has two of every 8 columns. This trades them so that each has 8 of every 32, rounded to a
/// 16-bit dtype, and can store 16 bytes at once.
Accumulators in_runs_of_8(const Accumulators& sums, DType dtype) {
  const Expr lane = sm90::lane_index() & 3;
  Accumulators traded{.rows = sums.rows, .run = 8};
  for (int j = 0; j < sums.column_count(); ++j) traded.columns.push_back(lane * 8 + (j / 8 * 32 + j % 8));
  for (std::size_t first = 0; first < sums.values.size(); first += 8) {
    Exprs words;
    for (int i = 0; i < 8; i += 2)
      words.push_back(pack_halves(sums.values[first + i], sums.values[first + i + 1], dtype));
    for (const int bit : {1, 2}) {
      const Expr upper = (lane & bit) != 0;
      for (const int i : {0, 3 - bit}) {
        const Expr received = shuffle_xor(select(upper, words[i], words[i + bit]), bit);
        words[i] = select(upper, received, words[i]);
        words[i + bit] = select(upper, words[i + bit], received);
      }
    }
    for (int i = 0; i < 8; ++i) traded.values.push_back(unpack_half(words[i / 2], i % 2, dtype));
  }
  return traded;
}

/// w for TMA: [plane and group, tap's row, tap's column, filter, channel], or with the last two swapped.
struct Filters {
  Filters(const Convolution& problem, const Im2colLayout& layout) : array(permute_dims(problem.w, {0, 3, 4, 1, 2})) {
    if (layout.folded) return;
    // An input gradient's filters come reversed and transposed, and are read where they lie.
    reversed = array.stride(1) < 0 || array.stride(2) < 0;
    if (reversed) array = flip(array, {1, 2});
    if (is_half(problem.dtype()) && problem.filters() % 64 == 0 && !suits_tma(array, 4) && suits_tma(array, 3)) {
      along = Along::lines;
      array = matrix_transpose(array);
    }
  }

  /// Makes a copy where TMA needs one, or where the last tile would hang over the filters: on an H200, each missing
  /// line took 10 ns to fill.
  void prepare(const Convolution& problem, const Im2colLayout& layout, int tile_columns) {
    const std::int64_t lines = round_up(problem.filters(), tile_columns);
    if (layout.folded) {
      const Repacking taps{round_up(problem.window.size.width, 8), layout.pixel_pitch, 0, layout.split};
      const Array w = repack(permute_dims(problem.w, {0, 3, 1, 4, 2}), taps);
      array = runtime::as_strided(w, {w.shape(0), w.shape(1), 1, w.shape(2), layout.channels},
                                  {w.stride(0), w.stride(1), 0, w.stride(2), 1});
    } else if (along == Along::k) {
      const bool pads =
          lines != problem.filters() && 16 * lines * problem.terms() * problem.groups() <= problem.x.size();
      if (!pads && !layout.split && suits_tma(array, 4)) return;
      array = repack(array, {pads ? lines : problem.filters(), round_up(layout.channels, 8), 0, layout.split});
    }
  }

  Array array;
  Along along = Along::k;
  bool reversed = false;
};

class FilterOperand {
 public:
  explicit FilterOperand(const sm90::OperandTile& tile)
      : tile_(tile),
        map_(tensor_map("w")),
        groups_(scalar("groups", int32)),
        first_row_(scalar("first_tap_row", int32)),
        first_column_(scalar("first_tap_column", int32)),
        direction_(scalar("tap_direction", int32)) {}

  static void append(Arguments& arguments, const Filters& filters, const sm90::OperandTile& tile) {
    const Array& w = filters.array;
    const Dims box = tile.along == Along::k ? Dims{1, 1, 1, tile.lines, tile.depth} : Dims{1, 1, 1, tile.depth, 64};
    arguments.emplace_back(
        TensorMap(w, {.box = box, .swizzle_bytes = tile.swizzle_bytes(), .round_to_tf32 = tile.dtype == float32}));
    arguments.emplace_back(w.shape(0) / tile.planes);
    for (const int axis : {1, 2}) arguments.emplace_back(filters.reversed ? w.shape(axis) - 1 : 0);
    arguments.emplace_back(filters.reversed ? -1 : 1);
  }

  void prefetch_map() const { sm90::prefetch_tensor_map(map_); }

  void load(const Expr& destination, const Expr& mbarrier, const Expr& group, const Expr& filter,
            const Im2colOperand::Block& block) const {
    const Expr row = first_row_ + block.row * direction_;
    const Expr column = first_column_ + block.column * direction_;
    if (tile_.along == Along::k) {
      for (int plane = 0; plane < tile_.planes; ++plane) {
        sm90::tma_load(destination + plane * tile_.plane_bytes(), map_,
                       {group + groups_ * plane, row, column, filter, block.channel}, mbarrier);
      }
      return;
    }
    for (int line = 0; line < tile_.lines; line += 64) {
      sm90::tma_load(destination + line * tile_.depth * 2, map_, {group, row, column, block.channel, filter + line},
                     mbarrier);
    }
  }

 private:
  sm90::OperandTile tile_;
  Expr map_, groups_, first_row_, first_column_, direction_;
};

/// The tile's rows are pixels, and its columns filters.
struct ForwardSpec {
  sm90::LoopPlan loop;
  /// Whether y is a matrix, which `store` writes; else `result` does.
  bool is_matrix = false;
  sm90::StorePlan store{};
  ResultSpec result{};
  EpilogueSpec epilogue{};
  DType index_dtype = int32;
  auto operator<=>(const ForwardSpec&) const = default;
};

void forward_kernel(const ForwardSpec& spec) {
  const sm90::LoopPlan& plan = spec.loop;
  const sm90::MainLoop main_loop(plan);
  const Im2colOperand x(plan.a_tile());
  const FilterOperand w(plan.b_tile());
  std::optional<sm90::TileStore> store;
  std::optional<Result> result;
  if (spec.is_matrix) {
    store.emplace("y", spec.store, plan);
  } else {
    result.emplace(spec.result, false, spec.index_dtype);
  }
  const Epilogue epilogue(spec.epilogue, float32, spec.index_dtype);
  const TileGrid grid(plan.tile);
  const Buffer alarm = plan.planes > 1 ? output("alarm", int32) : Buffer{};
  when(local_id() == 0, [&] {
    x.prefetch_map();
    w.prefetch_map();
  });

  const auto produce = [&](const sm90::Producer& producer) {
    for (auto index : sm90::resident_tiles(plan, grid.tile_count())) {
      const Tile tile = grid.tile(index);
      const Im2colOperand::Corner corner = x.corner(tile.row);
      producer.load(tile.steps, [&](const Expr& step, const sm90::Stage& stage) {
        const Im2colOperand::Block block = x.block(step);
        sm90::arrive_expecting(stage.full, plan.stage_bytes());
        x.load(stage.a, stage.full, tile.batch.outer, corner, block);
        w.load(stage.b, stage.full, tile.batch.outer, tile.column, block);
      });
    }
  };
  const auto consume = [&](const sm90::Consumer& consumer) {
    for (auto index : sm90::resident_tiles(plan, grid.tile_count())) {
      const Tile tile = grid.tile(index);
      const Accumulators sums = consumer.multiply(tile.steps, store ? store->chores(consumer) : sm90::Chores{});
      if (plan.planes > 1) raise_if_not_finite(alarm, sums);
      if (store) {
        store->put(consumer, tile, epilogue(tile, sums));
      } else {
        const Accumulators values = epilogue(tile, sums);
        result->store(tile, spec.result.vector == 8 ? in_runs_of_8(values, spec.result.dtype) : values);
      }
    }
    if (store) store->finish(consumer);
  };
  main_loop.run(produce, consume);
}

/// The tile's rows are filters, its columns blocks of terms, and k runs over the pixels.
struct WeightsSpec {
  sm90::LoopPlan loop;
  sm90::StorePlan store;
  auto operator<=>(const WeightsSpec&) const = default;
};

void weights_kernel(const WeightsSpec& spec) {
  const sm90::LoopPlan& plan = spec.loop;
  const sm90::MainLoop main_loop(plan);
  const Expr grad = tensor_map("grad");
  const Im2colOperand x(plan.b_tile());
  const Expr last_block = scalar("last_block", int32);
  const sm90::TileStore out("w", spec.store, plan);
  const TileGrid grid(plan.tile);
  const Buffer alarm = plan.planes > 1 ? output("alarm", int32) : Buffer{};

  const int slab_bytes = plan.tile.depth * 128;
  const auto produce = [&](const sm90::Producer& producer) {
    for (auto index : sm90::resident_tiles(plan, grid.tile_count())) {
      const Tile tile = grid.tile(index);
      std::vector<Im2colOperand::Block> blocks;
      for (int slab = 0; slab < plan.tile.columns / 64; ++slab) {
        blocks.push_back(x.block(min(tile.column / 64 + slab, last_block)));
      }
      producer.load(tile.steps, [&](const Expr& step, const sm90::Stage& stage) {
        const Expr pixel = (tile.first_step + step) * plan.tile.depth;
        sm90::arrive_expecting(stage.full, plan.stage_bytes());
        for (int plane = 0; plane < plan.planes; ++plane) {
          for (int slab = 0; slab < plan.tile.rows / 64; ++slab) {
            sm90::tma_load(stage.a + (plane * plan.a_tile().plane_bytes() + slab * slab_bytes), grad,
                           {plane, tile.batch.outer, pixel, tile.row + slab * 64}, stage.full);
          }
        }
        const Im2colOperand::Corner corner = x.corner(pixel);
        for (int slab = 0; slab < plan.tile.columns / 64; ++slab) {
          x.load(stage.b + slab * slab_bytes, stage.full, tile.batch.outer, corner, blocks[slab]);
        }
      });
    }
  };
  const auto consume = [&](const sm90::Consumer& consumer) {
    for (auto index : sm90::resident_tiles(plan, grid.tile_count())) {
      const Tile tile = grid.tile(index);
      const Accumulators sums = consumer.multiply(tile.steps, out.chores(consumer));
      if (plan.planes > 1) raise_if_not_finite(alarm, sums);
      out.put(consumer, grid.destination(tile), sums);
    }
    out.finish(consumer);
  };
  main_loop.run(produce, consume);
}

/// Sets the tile's rows and columns, and the count of parts, to those that take the least time by a rough model: a step
/// waits for the tensor cores, for shared memory, or for TMA. Tiles are named rows * 1000 + columns.
void choose_tile(sm90::LoopPlan& plan, GridSizes& sizes, std::int64_t possible_parts, const DeviceInfo& device) {
  const std::int64_t steps = ceil_div(sizes.k, plan.tile.depth);
  const auto tile_of = [&](int name) { return TileShape{name / 1000, name % 1000, plan.tile.depth}; };
  const auto parts_for = [&](const TileShape& tile) {
    return usable_parts(steps, std::min(device.compute_units / sizes.tile_count(tile), possible_parts));
  };
  std::vector<int> names;
  int best = 0;
  double least = 0;
  for (const int name : {128256, 256128, 128192, 256096, 128128, 256064, 64256, 128096, 64192, 128064, 64128, 256032,
                         128032, 64064, 256016}) {
    const TileShape tile = tile_of(name);
    if (plan.planes > 1 && std::max(tile.rows, 128) * tile.columns > 128 * 128) continue;
    if (plan.b == Along::lines && tile.columns % 64 != 0) continue;
    names.push_back(name);
    const int parts = parts_for(tile);
    const double row_bytes = plan.planes * tile.depth * itemsize(plan.dtype);
    const double products = row_bytes * (plan.planes + 1) / 256 * tile.rows / 64;
    const double step = std::max({1.12 * products * tile.columns, 0.95 * products * (64 + tile.columns),
                                  plan.planes * (tile.rows + tile.columns) * 1.3});
    const auto waves = static_cast<double>(ceil_div(sizes.tile_count(tile) * parts, device.compute_units));
    const double time = waves * (static_cast<double>(ceil_div(steps, parts)) * step + 315) +
                        tile.rows * tile.columns * (parts > 1 ? 0.25 : 0.03);
    if (best == 0 || time < least) {
      best = name;
      least = time;
    }
  }
  plan.tile = tile_of(runtime::choose("conv.tile", best, names));
  const int parts = parts_for(plan.tile);
  if (possible_parts > 1) sizes.parts = usable_parts(steps, runtime::choose("conv.parts", parts, {parts, 1, 2, 3}));
}

bool splits(const Convolution& problem) {
  return problem.dtype() == float32 && problem.precision == Precision::highest;
}

/// Channels in a step of the forward kernel: 128 bytes, unless half as many waste much less.
int forward_depth(const Convolution& problem) {
  if (problem.dtype() == float32) return 32;
  const auto cost = [&](int depth, int per_step) {
    const Im2colLayout layout(problem, false, depth);
    return layout.window.taps() * ceil_div(layout.channels, depth) * per_step;
  };
  return runtime::choose("conv.depth", cost(32, 2) < cost(64, 3) ? 32 : 64, {32, 64});
}

/// What is left of twice the operands' size, if all three are repacked.
std::int64_t spare_bytes(const Convolution& problem) {
  const bool split = problem.dtype() == float32;
  const Im2colLayout wide(problem, split, 64);
  const std::int64_t x_and_w =
      std::max(Im2colLayout(problem, split, 32).scratch_bytes(problem), wide.folded ? wide.scratch_bytes(problem) : 0);
  const std::int64_t y = problem.groups() * problem.pixels() * round_up(problem.filters(), 8) * (split ? 6 : 2);
  return 2 * problem.operand_bytes() - x_and_w - y;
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

bool hopper_accepts(const Convolution& problem, const DeviceInfo& device) {
  return device.capabilities.warpgroup_mma && problem.sum_dtype() == float32 &&
         Im2colLayout(problem, false, 32).fits(extent(problem.y)) &&
         Im2colLayout(problem, false, 64).fits(extent(problem.y));
}

bool hopper_suits(const Convolution& problem, const DeviceInfo& /*device*/) {
  if (spare_bytes(problem) < 0) return false;
  // Splitting takes a pass over the operands and four more launches.
  return !splits(problem) || (problem.terms() >= 64 && problem.filters() >= 16 && problem.products() >= 2e8);
}

void run_hopper(const Convolution& problem) {
  const DeviceInfo& device = problem.device().info();
  const bool split = splits(problem);
  const int depth = forward_depth(problem);
  const Im2colLayout layout(problem, split, depth);
  const Array alarm = split ? zeros({1}, {int32, problem.device()}) : Array{};
  Filters filters(problem, layout);

  ForwardSpec spec{{.dtype = split ? bfloat16 : problem.dtype(),
                    .tile = {.depth = depth},
                    .b = filters.along,
                    .planes = split ? split_planes : 1}};
  GridSizes sizes{.outer_batches = problem.groups(),
                  .rows = problem.pixels(),
                  .columns = problem.filters(),
                  .k = layout.window.taps() * round_up(layout.channels, depth)};
  choose_tile(spec.loop, sizes, 1, device);
  filters.prepare(problem, layout, spec.loop.tile.columns);

  const Finish finish{.bias = problem.bias_matrices()};
  const Array y = pixel_matrices(problem.y);
  spec.is_matrix = y.defined();
  spec.index_dtype = problem.index_dtype();
  spec.epilogue = EpilogueSpec::of(finish, 2);
  if (spec.is_matrix) {
    spec.store = sm90::StorePlan::of(y, spec.index_dtype);
  } else {
    const bool trades =
        is_half(problem.y.dtype()) && spec.loop.tile.columns % 32 == 0 && vector_along(problem.y, 2, 8) == 8;
    spec.result = {.dtype = problem.y.dtype(), .vector = trades ? 8 : vector_along(problem.y, 2, 2)};
  }
  sm90::fill_shared_memory(spec.loop, spec.store, device);

  Arguments arguments;
  arguments.reserve(96);
  Im2colOperand::append(arguments, problem, layout, spec.loop.a_tile());
  FilterOperand::append(arguments, filters, spec.loop.b_tile());
  if (spec.is_matrix) {
    sm90::TileStore::append(arguments, y, spec.store, spec.loop);
  } else {
    Result::append(arguments, problem.y, false);
  }
  Epilogue::append(arguments, finish, float32);
  TileGrid::append(arguments, sizes, spec.loop.tile);
  if (split) arguments.emplace_back(alarm);
  Kernel("conv_hopper", forward_kernel)
      .launch(problem.device(), spec, sm90::resident_workgroups(spec.loop, device, sizes.tile_count(spec.loop.tile)),
              arguments);
  if (split) mend(problem, alarm);
}

void run_hopper_weights(const Convolution& problem) {
  const DeviceInfo& device = problem.device().info();
  // wgmma transposes only 16-bit elements, so there is no tf32 here.
  const bool split = problem.dtype() == float32;
  Im2colLayout layout(problem, split, 64);
  // Channels are columns here, so groups cannot mix.
  layout.group_pitch = round_up(layout.channels, 8);
  const Array alarm = split ? zeros({1}, {int32, problem.device()}) : Array{};
  const Array grad = gradient_matrices(problem, split);

  // The kernel's result is w itself if that is channels-last and its taps are whole blocks.
  const std::int64_t tap_pitch = round_up(layout.channels, 64);
  const Shape shape{problem.groups(), 1, problem.filters(), layout.window.taps() * tap_pitch};
  const Array w = permute_dims(problem.w, {0, 1, 3, 4, 2});
  const bool in_place = !layout.folded && tap_pitch == layout.channels && w.is_contiguous();
  const Array matrices = in_place ? reshape(w, shape) : empty(shape, {w.dtype(), problem.device()});

  sm90::LoopPlan loop{.dtype = grad.dtype(),
                      .tile = {.depth = split ? 32 : 64},
                      .a = Along::lines,
                      .b = Along::lines,
                      .planes = split ? split_planes : 1};
  GridSizes sizes{.outer_batches = problem.groups(), .rows = shape[2], .columns = shape[3], .k = problem.pixels()};
  const std::int64_t room = spare_bytes(problem) / (matrices.size() * 4);
  choose_tile(loop, sizes, std::min(room, problem.pixels() / 256), device);

  // Adding up the parts needs only the result, and the dtype of an operand.
  const products::Product whole{.a = grad, .b = grad, .out = matrices};
  const Array out = sizes.parts > 1 ? products::allocate_parts(whole, sizes.parts) : matrices;
  WeightsSpec spec{loop, sm90::StorePlan::of(out, index_dtype({out}))};
  sm90::fill_shared_memory(spec.loop, spec.store, device);
  Arguments arguments;
  arguments.reserve(96);
  arguments.emplace_back(sm90::map_matrices(grad, loop.tile.depth, 64, 128));
  Im2colOperand::append(arguments, problem, layout, spec.loop.b_tile());
  arguments.emplace_back(shape[3] / 64 - 1);
  sm90::TileStore::append(arguments, out, spec.store, spec.loop);
  TileGrid::append(arguments, sizes, loop.tile);
  if (split) arguments.emplace_back(alarm);
  Kernel("conv_weights_hopper", weights_kernel)
      .launch(problem.device(), spec, sm90::resident_workgroups(spec.loop, device, sizes.tile_count(loop.tile)),
              arguments);
  if (sizes.parts > 1) products::add_parts(whole, out);

  if (!in_place) {
    const Strides strides{shape[2] * shape[3], shape[3], layout.window.size.width * tap_pitch,
                          layout.folded ? layout.pixel_pitch : tap_pitch, 1};
    copy(runtime::as_strided(matrices, w.shape(), strides), {w});
  }
  if (split) mend(problem.for_weights(), alarm);
}

}  // namespace warploom::ops::conv
