#include <algorithm>

#include "blocks/matrix/packing.hpp"
#include "ops/matmul/hopper_plan.hpp"
#include "ops/matmul/hopper_steps.hpp"
#include "ops/matmul/tiled.hpp"
#include "ops/matmul/unsplit.hpp"
#include "runtime/choice.hpp"

// Plans with roles, for Hopper: 8-bit, 16-bit, tf32 and float64 products, and float32 ones on operands split into three
// bfloat16 each.
namespace warploom::ops::products {
namespace {

using namespace kernel;
using namespace kernel::matrix;

void launch(const Product& product, const Array& a, const Array& b, tiles::LoopPlan loop, const GridSizes& sizes) {
  tiles::StorePlan store = tiles::StorePlan::of(product.out, loop);
  if (loop.can_ping_pong() && store.route == tiles::StorePlan::Route::tma) loop.set_ping_pong();
  if (loop.planes() > 1) store.busy_registers = split_registers;
  if (!product.finish.traced.defined()) store.activation = product.finish.activation;
  const bool short_tiles = sizes.k <= 4 * loop.depth();
  // A result that no cache holds would only push the operands out: 8% faster on an H100 for attention's scores.
  constexpr std::int64_t cache_bytes = 50 << 20;
  store.streaming = runtime::choose("matmul.streaming", short_tiles && product.out.nbytes() > cache_bytes, {0, 1}) == 1;
  tiles::fill_shared_memory(loop, store, product.device().info(), 0, short_tiles);
  launch_tiled(product, a, b, loop, store, sizes);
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
  tiles::LoopPlan operands =
      tiles::LoopPlan::with_roles(product.device().info(), dtype, (split ? 64 : 128) / itemsize(dtype), a_packing.along,
                                  b_packing.along, split ? split_planes : 1);
  if (split) {
    operands.a.dtype = float32;
    operands.a.planes = 1;
  }
  operands.a.complex = complex && loads_a;
  operands.b.complex = complex && dtype == float64;
  if (!loads_a && !complex) pad_slow_operands(product, a_packing, b_packing);
  const Array a = pack(product.a, a_packing);
  const Array b = pack(product.b, b_packing);
  const tiles::LoopPlan plan =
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
