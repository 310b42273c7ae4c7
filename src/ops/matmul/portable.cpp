#include <algorithm>

#include "core/shape.hpp"
#include "ops/matmul/product.hpp"
#include "warploom/kernel/matrix/portable_loop.hpp"
#include "warploom/kernel/tiles/main_loop.hpp"

namespace warploom::ops::products {
namespace {

using namespace kernel;
using namespace kernel::matrix;

struct PortableSpec {
  PortablePlan plan;
  MatrixSpec a, b, out;
  EpilogueSpec epilogue;
  DType index_dtype;
  bool whole_steps;
  auto operator<=>(const PortableSpec&) const = default;
};

void portable_kernel(const PortableSpec& spec) {
  const PortableLoop main_loop(spec.plan);
  // Left to itself, ptxas saves registers in a small block by fetching last, one vector after another.
  if (spec.plan.thread_rows * spec.plan.thread_columns * itemsize(spec.plan.dtype) <= 128) {
    set_resident_workgroups(512 / spec.plan.threads());
  }
  const Matrix a = Matrix::input("a", spec.a, spec.index_dtype);
  const Matrix b = Matrix::input("b", spec.b, spec.index_dtype);
  const Matrix out = Matrix::output("out", spec.out, spec.index_dtype);
  const Epilogue epilogue(spec.epilogue, spec.plan.dtype, spec.index_dtype);
  const TileGrid grid(spec.plan.tile);

  const Tile tile = grid.tile(group_id());
  const Accumulators sums = main_loop.multiply(tile, strided_loader(a, tile.batch, spec.whole_steps),
                                               strided_loader(b, tile.batch, spec.whole_steps));
  out.store(grid.destination(tile), epilogue(tile, sums));
}

/// Whole vectors or none, so that few kernels serve all shapes.
MatrixSpec describe(const Array& x, int vector) {
  MatrixSpec spec = MatrixSpec::of(x, vector);
  if (spec.vector < vector) spec.vector = 1;
  return spec;
}

}  // namespace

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
  // The largest block leaves too few threads to hide anything. On an H100 these two save up to 5% in OpenCL and 12% in
  // WebGPU.
  plan.reads_ahead = block > 64;
  const bool whole_steps = block > 64 && product.k() > 0 && product.k() % plan.tile.depth == 0;
  // A second set of 64 sums costs up to half the speed, so only products that hardly outlast their launch take it.
  const bool brief = static_cast<double>(product.out.size()) * static_cast<double>(product.k()) < 2e8;
  plan.groups_terms = real_dtype(product.dtype()) == float32 && block <= (brief ? 64 : 16);
  const std::int64_t steps = ceil_div(product.k(), plan.tile.depth);
  const int resident_threads = block * (plan.groups_terms ? 2 : 1) > 64 ? 256 : 512;
  const std::int64_t room =
      std::int64_t{device.compute_units} * (device.is_gpu ? std::max(resident_threads / plan.threads(), 1) : 1);
  sizes.parts = choose_parts(steps, std::min(room / sizes.tile_count(plan.tile), possible_parts),
                             tiles::fewest_parts(device, steps));

  run_in_parts(product, sizes.parts, [&](const Product& part) {
    const int vector = device.vector_bytes / itemsize(plan.dtype);
    const int run = plan.run(device);
    const PortableSpec spec{plan,
                            describe(part.a, vector),
                            describe(part.b, vector),
                            describe(part.out, run),
                            EpilogueSpec::of(part.finish, run),
                            part.index_dtype(),
                            whole_steps};
    Arguments arguments;
    for (const Array& x : {part.a, part.b, part.out}) Matrix::append(arguments, x);
    Epilogue::append(arguments, part.finish, plan.dtype);
    TileGrid::append(arguments, sizes, plan.tile);
    Kernel("matmul_portable", portable_kernel).launch(part.device(), spec, sizes.tile_count(plan.tile), arguments);
  });
}

}  // namespace warploom::ops::products
