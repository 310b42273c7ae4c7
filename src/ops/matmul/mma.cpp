#include <algorithm>

#include "blocks/matrix/packing.hpp"
#include "core/shape.hpp"
#include "ops/matmul/tiled.hpp"
#include "ops/matmul/unsplit.hpp"

// Plans for any device's matrix units.
namespace warploom::ops::products {
namespace {

using namespace kernel;
using namespace kernel::matrix;

/// A split product is six of bfloat16, and their operands take three times the traffic.
constexpr double least_speedup_for_split = 8;
/// A part of k shorter than this does not repay the launch that adds up the parts.
constexpr std::int64_t shortest_part = 512;

/// Only wgmma takes float8, all of whose values bfloat16 has.
DType operand_dtype(const Product& product) { return is_float8(product.dtype()) ? bfloat16 : product.dtype(); }

/// Where tf32 is allowed but the device has none, the split serves.
tiles::Unit unit_for(const Product& product, const DeviceInfo& device) {
  const tiles::Unit unit = tiles::Unit::best(device, real_dtype(operand_dtype(product)), !splits(product));
  return unit.dtype == float32 && !unit.is_hardware() ? tiles::Unit::best(device, bfloat16) : unit;
}

bool is_split(const Product& product, tiles::Unit unit) { return unit.dtype != real_dtype(operand_dtype(product)); }

}  // namespace

bool mma_accepts(const Product& product, const DeviceInfo& device) {
  return product.k() > 0 && !product.conjugate_a && unit_for(product, device).is_hardware();
}

bool mma_suits(const Product& product, const DeviceInfo& device) {
  if (product.is_mixed()) return false;
  const tiles::Unit unit = unit_for(product, device);
  if (!is_split(product, unit)) return product.k() >= 8;
  // Both operands are copied, so each must be used often.
  const bool copies_fit =
      2 * std::max(product.a.nbytes(), product.b.nbytes()) * (is_complex(product.dtype()) ? 2 : 1) <=
      device.max_buffer_bytes;
  return copies_fit && unit.on(device).speedup >= least_speedup_for_split && repays_split(product) &&
         std::min(product.m(), product.n()) >= 512;
}

bool ampere_accepts(const Product& product, const DeviceInfo& device) {
  return device.capabilities.warp_mma && mma_accepts(product, device);
}

void run_mma(const Product& given) {
  const Product product = given.converted(operand_dtype(given));
  const DeviceInfo& device = product.device().info();
  const bool complex = is_complex(product.dtype());
  // A learned layout need not give a thread both parts of a complex number.
  const tiles::Unit unit =
      complex ? unit_for(product, device) : unit_for(product, device).with_layouts(product.device());
  const bool split = is_split(product, unit);
  // No unit transposes bytes as it loads them.
  const auto axis = [&](const Array& x) { return unit.dtype == int8 ? Along::k : nearest_axis(x); };
  tiles::LoopProblem problem{unit, product.grid_sizes(true), complex ? Along::k : axis(product.a), axis(product.b),
                             split ? split_planes : 1};
  // Hopper has a variant of its own, so there this one shows what other cards get.
  problem.features = tiles::Features::tma;
  problem.sizes.parts =
      static_cast<int>(std::clamp<std::int64_t>(problem.sizes.k / shortest_part, 1, product.most_parts()));
  const tiles::LoopPlan loop = tiles::plan_main_loop("matmul", device, problem);
  GridSizes sizes = problem.sizes;
  const std::int64_t steps = ceil_div(sizes.k, loop.depth());
  sizes.parts = choose_parts(steps, tiles::parts_to_fill(device, problem, loop), tiles::fewest_parts(device, steps));

  const Array a = pack(product.a, {.along = problem.a, .split = split});
  const Array b = pack(product.b, {.along = problem.b, .split = split, .expanded = complex});
  run_tiled(product, a, b, loop, sizes);
}

}  // namespace warploom::ops::products
