#include <algorithm>

#include "blocks/matrix/packing.hpp"
#include "blocks/sm90/tile_store.hpp"
#include "blocks/sm90/tma_operand.hpp"
#include "ops/matmul/hopper_plan.hpp"
#include "ops/matmul/unsplit.hpp"
#include "runtime/choice.hpp"

// Hopper's main loop: 8-bit, 16-bit, tf32 and float64 products, and float32 ones on operands split into three bfloat16
// each.
namespace warploom::ops::products {
namespace {

using namespace kernel;
using namespace kernel::matrix;

struct HopperSpec {
  HopperPlan plan;
  /// Of the product: where it is complex, each pair of the loop's columns is one of the result's.
  DType sum_dtype;
  sm90::StorePlan store;
  EpilogueSpec epilogue;
  DType index_dtype;
  auto operator<=>(const HopperSpec&) const = default;
};

void hopper_kernel(const HopperSpec& spec) {
  const sm90::LoopPlan& plan = spec.plan.loop;
  const sm90::MainLoop main_loop(plan);
  const sm90::TmaOperand a("a", plan.a_tile(), spec.plan.a_sharers(), sm90::Edge::undefined);
  const sm90::TmaOperand b("b", plan.b_tile(), spec.plan.b_sharers(), sm90::Edge::undefined);
  const sm90::TileStore out("out", spec.store, plan);
  const Epilogue epilogue(spec.epilogue, spec.sum_dtype, spec.index_dtype);
  const TileGrid grid(spec.plan.walked_tile());
  const Unsplit unsplit = plan.planes > 1 ? Unsplit(spec.sum_dtype, spec.index_dtype) : Unsplit();
  when(local_id() == 0, [&] {
    a.prefetch_map();
    b.prefetch_map();
  });

  const auto own_tile = [&](const Expr& index) {
    Tile tile = grid.tile(index);
    if (spec.plan.walks_across()) std::swap(tile.row, tile.column);
    if (spec.plan.sharing == Sharing::b) tile.row = tile.row + (group_id() & 1) * plan.tile.rows;
    if (spec.plan.sharing == Sharing::a) tile.column = tile.column + (group_id() & 1) * plan.tile.columns;
    return tile;
  };
  const auto produce = [&](const sm90::Producer& producer) {
    for (auto index : sm90::resident_tiles(plan, grid.tile_count())) {
      const Tile tile = own_tile(index);
      const Expr b_line = plan.b_tile().complex ? tile.column >> 1 : tile.column;
      const Expr bytes = a.bytes(tile.row) + b.bytes(b_line);
      producer.load(tile.steps, [&](const Expr& step, const sm90::Stage& stage) {
        sm90::arrive_expecting(stage.full, bytes);
        a.load(stage.a, stage.full, tile.batch, tile.row, tile.first_step + step);
        b.load(stage.b, stage.full, tile.batch, b_line, tile.first_step + step);
      });
    }
  };
  const auto consume = [&](const sm90::Consumer& consumer) {
    for (auto index : sm90::resident_tiles(plan, grid.tile_count())) {
      Tile tile = own_tile(index);
      consumer.in_turn(tile.steps, [&] {
        Accumulators sums = consumer.multiply(tile.steps, out.chores(consumer));
        const bool complex = is_complex(spec.sum_dtype);
        if (complex) {
          sums = sums.as_complex();
          tile.column = tile.column >> 1;
        }
        if (plan.planes > 1) sums = unsplit.redo_where_not_finite(tile, plan.tile.depth / (complex ? 2 : 1), sums);
        out.put(consumer, grid.destination(tile), sums, [&](const Accumulators& some) { return epilogue(tile, some); });
      });
    }
    out.finish(consumer);
  };
  main_loop.run(produce, consume);
}

void launch(const Product& product, const Array& a, const Array& b, const HopperPlan& plan, const GridSizes& sizes) {
  const DeviceInfo& device = product.device().info();
  const DType index_dtype = product.index_dtype();
  HopperSpec spec{plan, product.sum_dtype(), sm90::StorePlan::of(product.out, index_dtype),
                  EpilogueSpec::of(product.finish, is_complex(product.dtype()) ? 1 : 2), index_dtype};
  sm90::LoopPlan& loop = spec.plan.loop;
  if (loop.dtype == float64)
    spec.store = {.matrix = MatrixSpec::of(product.out, 16 / itemsize(spec.sum_dtype)), .index_dtype = index_dtype};
  loop.alternates = can_alternate(loop) && spec.store.route == sm90::StorePlan::Route::tma;
  if (!product.finish.traced.defined()) std::swap(spec.store.activation, spec.epilogue.activation);
  const bool short_tiles = sizes.k <= 4 * loop.tile.depth;
  // A result that no cache holds would only push the operands out: 8% faster on an H100 for attention's scores.
  constexpr std::int64_t cache_bytes = 50 << 20;
  spec.store.streaming =
      runtime::choose("matmul.streaming", short_tiles && product.out.nbytes() > cache_bytes, {0, 1}) == 1;
  sm90::fill_shared_memory(loop, spec.store, device, 0, short_tiles);

  Arguments arguments;
  arguments.reserve(64);
  sm90::TmaOperand::append(arguments, a, loop.a_tile(), plan.a_sharers(), sm90::Edge::undefined);
  sm90::TmaOperand::append(arguments, b, loop.b_tile(), plan.b_sharers(), sm90::Edge::undefined);
  sm90::TileStore::append(arguments, product.out, spec.store, loop);
  Epilogue::append(arguments, product.finish, spec.sum_dtype);
  GridSizes walked = sizes;
  if (plan.walks_across()) std::swap(walked.rows, walked.columns);
  TileGrid::append(arguments, walked, plan.walked_tile());
  if (loop.planes > 1) Unsplit::append(arguments, product);
  const std::int64_t workgroups = sm90::resident_workgroups(loop, device, sizes.tile_count(plan.cluster_tile()));
  Kernel("matmul_hopper", hopper_kernel).launch(product.device(), spec, workgroups, arguments);
}

/// TMA takes twice as long over short rows that end within 32 bytes, so a narrow operand is transposed if it is read
/// often.
Along fastest_axis(const Array& x, std::int64_t other_lines) {
  const bool ragged = is_half(x.dtype()) && x.shape(2) < 64 && x.shape(2) % 16 != 0;
  return ragged && other_lines >= 4096 && x.shape(3) >= 1024 ? Along::k : nearest_axis(x);
}

bool is_misaligned(const Array& x, Along along) {
  const int far = along == Along::k ? 2 : 3;
  return x.shape(far) > 1 && x.stride(far) * itemsize(x.dtype()) % 32 == 16;
}

/// TMA is fastest over rows that start and end at multiples of 32 bytes.
void pad_slow_operands(const Product& product, Packing& a, Packing& b) {
  a.padded = !is_packed(product.a, a.along);
  b.padded = !is_packed(product.b, b.along);
  const bool a_is_slow = !a.padded && is_misaligned(product.a, a.along);
  const bool b_is_slow = !b.padded && is_misaligned(product.b, b.along);
  // A copy pays for an operand that is tiny beside the other or beside the result,
  const auto is_tiny = [&](std::int64_t lines, std::int64_t other_lines) {
    return other_lines >= 32 * std::min(lines, product.k()) && (other_lines >= 32768 || product.out.size() >= 1 << 25);
  };
  a.padded |= a_is_slow && is_tiny(product.m(), product.n());
  b.padded |= b_is_slow && is_tiny(product.n(), product.m());
  // and for the smaller of two that together slow a large product by a fifth.
  const bool large =
      std::min({product.m(), product.n(), product.k()}) >= 512 && std::max(product.m(), product.n()) >= 2560;
  if (large && a_is_slow && b_is_slow) (product.m() < product.n() ? a : b).padded = true;
}

void pack_and_launch(const Product& product) {
  const bool complex = is_complex(product.dtype());
  const bool split = splits(product);
  const DType dtype = split ? bfloat16 : real_dtype(product.dtype());
  // wgmma can neither transpose 8-bit and tf32 operands nor pair the parts of complex numbers, but a consumer's own
  // loads can.
  const bool loads_a = split || dtype == float64;
  const bool along_k = dtype == float32 || itemsize(dtype) == 1;
  Packing a_packing{along_k ? Along::k : fastest_axis(product.a, product.n())};
  Packing b_packing{along_k ? Along::k : fastest_axis(product.b, product.m()), split, complex && dtype != float64};

  GridSizes sizes = product.grid_sizes(true);
  const sm90::LoopPlan operands{.dtype = dtype,
                                .a = a_packing.along,
                                .b = b_packing.along,
                                .planes = split ? split_planes : 1,
                                .splits_a = split,
                                .complex = complex && loads_a};
  if (!loads_a && !complex) pad_slow_operands(product, a_packing, b_packing);
  const Array a = pack(product.a, a_packing);
  const Array b = pack(product.b, b_packing);
  const HopperPlan plan =
      plan_hopper(product, operands, {is_misaligned(a, a_packing.along), is_misaligned(b, b_packing.along)}, sizes);
  run_in_parts(product, sizes.parts, [&](const Product& part) { launch(part, a, b, plan, sizes); });
}

}  // namespace

bool hopper_accepts(const Product& product, const DeviceInfo& device) {
  const bool takes_dtype = is_inexact(product.dtype()) || (product.dtype() == int8 && product.out.dtype() != int8);
  return device.capabilities.warpgroup_mma && takes_dtype && product.k() > 0 && !product.conjugate_a;
}

bool hopper_suits(const Product& product, const DeviceInfo& /*device*/) {
  if (product.is_mixed()) return false;
  const GridSizes sizes = product.grid_sizes(true);
  if (real_dtype(product.dtype()) == float64)
    return sizes.k >= 8 && (is_complex(product.dtype()) || std::max(sizes.rows, sizes.columns) > 64);
  return splits(product) ? repays_split(product) : sizes.k >= 8;
}

void run_hopper(const Product& given) {
  const Product product = given.converted(given.dtype());
  // Only b is copied to be split or expanded, so it should be the smaller. For a real result, that must outweigh
  // storing down columns.
  const bool flat = product.n() >= 2 * product.m() && product.k() >= product.m();
  // float64 copies nothing, but its tiles are tall.
  const bool swaps = real_dtype(product.dtype()) == float64 ? flat && product.m() <= 64
                     : is_complex(product.dtype())          ? product.n() > product.m()
                                                            : flat && splits(product);
  pack_and_launch(swaps ? product.transposed() : product);
}

}  // namespace warploom::ops::products
