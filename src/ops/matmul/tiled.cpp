#include "ops/matmul/tiled.hpp"

#include <algorithm>

#include "ops/matmul/hopper_steps.hpp"
#include "ops/matmul/unsplit.hpp"
#include "warploom/kernel/tiles.hpp"

namespace warploom::ops::products {
namespace {

using namespace kernel;
using namespace kernel::matrix;
using tiles::LoopPlan;
using tiles::MatrixOperand;

struct TiledSpec {
  LoopPlan loop;
  MatrixOperand::Spec a, b;
  DType sum_dtype;
  tiles::StorePlan store;
  EpilogueSpec epilogue;
  DType index_dtype;
  auto operator<=>(const TiledSpec&) const = default;
};

/// The loop's columns for each of the result's. A matrix unit gives a complex sum's parts as a pair.
int columns_per_sum(const LoopPlan& loop, DType sum_dtype) {
  return is_complex(sum_dtype) && loop.sums.unit.is_hardware() ? 2 : 1;
}

void tiled_kernel(const TiledSpec& spec) {
  const LoopPlan& plan = spec.loop;
  const tiles::MainLoop main_loop(plan);
  // Left to itself, ptxas saves registers in a small block by fetching last, one vector after another.
  const int threads = workgroup_size(), sum_bytes = plan.sums.rows * plan.sums.columns * itemsize(spec.sum_dtype);
  if (!plan.sums.unit.is_hardware() && sum_bytes <= 128 * threads) set_resident_workgroups(512 / threads);
  const MatrixOperand a("a", spec.a);
  const MatrixOperand b("b", spec.b);
  const tiles::TileStore out("out", spec.store, main_loop);
  const Epilogue epilogue(spec.epilogue, spec.sum_dtype, spec.index_dtype);
  const TileGrid grid(plan.grid_tile());
  const Unsplit unsplit = plan.planes() > 1 ? Unsplit(spec.sum_dtype, spec.index_dtype) : Unsplit();
  const int width = columns_per_sum(plan, spec.sum_dtype);

  main_loop.for_each_tile(grid, [&](Tile tile) {
    Accumulators sums = main_loop.multiply(tile, a.tile(tile.batch), b.tile(tile.batch), hopper_steps(plan));
    if (main_loop.is_producer()) return;
    if (plan.b.complex) sums = with_complex_columns_in_place(sums);
    if (width == 2) {
      sums = sums.as_complex();
      tile.column = tile.column >> 1;
    }
    if (plan.planes() > 1) sums = unsplit.redo_where_not_finite(tile, plan.depth() / width, sums);
    out.put(grid.destination(tile), sums, [&](const Accumulators& some) { return epilogue(tile, some); });
  });
}

}  // namespace

void launch_tiled(const Product& product, const Array& a, const Array& b, const LoopPlan& loop,
                  const tiles::StorePlan& store, const GridSizes& sizes) {
  const DeviceInfo& device = product.device().info();
  const int run = std::min(loop.sums.share(device).run / columns_per_sum(loop, product.sum_dtype()),
                           16 / itemsize(product.out.dtype()));
  Arguments arguments;
  arguments.reserve(64);
  TiledSpec spec{loop,
                 MatrixOperand::append(arguments, a, loop, tiles::Side::a, tiles::Edge::undefined),
                 MatrixOperand::append(arguments, b, loop, tiles::Side::b, tiles::Edge::undefined),
                 product.sum_dtype(),
                 store,
                 EpilogueSpec::of(product.finish, run),
                 product.index_dtype()};
  if (store.activation != Activation::none) spec.epilogue.activation = Activation::none;
  tiles::TileStore::append(arguments, product.out, store, loop);
  Epilogue::append(arguments, product.finish, spec.sum_dtype);
  const std::int64_t workgroups = loop.append_grid(arguments, device, sizes);
  if (loop.planes() > 1) Unsplit::append(arguments, product);
  const char* name = loop.roles ? "matmul_hopper" : loop.sums.unit.is_hardware() ? "matmul_mma" : "matmul_portable";
  Kernel(name, tiled_kernel).launch(product.device(), spec, workgroups, arguments);
}

void run_tiled(const Product& product, const Array& a, const Array& b, const LoopPlan& loop, const GridSizes& sizes) {
  run_in_parts(product, sizes.parts, [&](const Product& part) {
    launch_tiled(part, a, b, loop, tiles::StorePlan::of(part.out, loop), sizes);
  });
}

}  // namespace warploom::ops::products
