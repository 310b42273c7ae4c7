#include <algorithm>

#include "core/shape.hpp"
#include "ops/matmul/tiled.hpp"

// Plans for multiply-adds.
namespace warploom::ops::products {

using namespace kernel;
using namespace kernel::matrix;

bool portable_accepts(const Product& product, const DeviceInfo& /*device*/) { return !product.conjugate_a; }

void run_portable(const Product& product) {
  const DeviceInfo& device = product.device().info();
  GridSizes sizes = product.grid_sizes();
  // A long k can make up for few tiles.
  const std::int64_t possible_parts = std::clamp<std::int64_t>(product.k() / 256, 1, product.most_parts());
  // On an H100, 16 by 8 sums a thread are 10 to 25% faster than 8 by 8, once every compute unit has such a tile.
  const bool large = product.out.size() >= std::int64_t{128} * 128 * device.compute_units;
  const bool has_registers = device.max_workgroup_size >= 1024 && device.max_shared_bytes > 32 << 10;
  const int sum_bytes = large && has_registers && product.k() >= 256 && itemsize(product.sum_dtype()) == 4 ? 512 : 256;
  PortablePlan plan = plan_portable_loop("matmul", device, product.sum_dtype(), product.m(), product.n(),
                                         product.batches() * possible_parts, sum_bytes, product.k());
  const int block = plan.thread_rows * plan.thread_columns;
  // The largest block leaves too few threads to hide anything. On an H100 this saves up to 5% in OpenCL and 12% in
  // WebGPU.
  plan.reads_ahead = block > 64;
  // A second set of 64 sums costs up to half the speed, so only products that hardly outlast their launch take it.
  const bool brief = static_cast<double>(product.out.size()) * static_cast<double>(product.k()) < 2e8;
  const DType real = real_dtype(product.dtype());
  plan.groups_terms = (real == float32 || real == float64) && block * itemsize(real) <= (brief ? 256 : 64);
  const std::int64_t steps = ceil_div(product.k(), plan.tile.depth);
  const int resident_threads = block * (plan.groups_terms ? 2 : 1) > 64 ? 256 : 512;
  const std::int64_t room =
      std::int64_t{device.compute_units} * (device.is_gpu ? std::max(resident_threads / plan.threads(), 1) : 1);
  sizes.parts = choose_parts(steps, std::min(room / sizes.tile_count(plan.tile), possible_parts),
                             tiles::fewest_parts(device, steps));
  run_tiled(product, product.a, product.b, tiles::LoopPlan::of(plan, device), sizes);
}

}  // namespace warploom::ops::products
