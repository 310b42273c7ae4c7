#include <algorithm>

#include "blocks/matrix/packing.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/matmul/unsplit.hpp"
#include "warploom/kernel/tiles.hpp"

// Products on any device's matrix units, through the tile layer.
namespace warploom::ops::products {
namespace {

using namespace kernel;
using namespace kernel::matrix;
using tiles::PackedOperand;

/// A split product is six of bfloat16, and their operands take three times the traffic.
constexpr double least_speedup_for_split = 8;
/// A part of k shorter than this does not repay the launch that adds up the parts.
constexpr std::int64_t shortest_part = 512;

struct MmaSpec {
  tiles::LoopPlan loop;
  PackedOperand::Spec a, b;
  /// Of the product: where it is complex, each pair of the loop's columns is one of the result's.
  DType sum_dtype;
  MatrixSpec out;
  EpilogueSpec epilogue;
  DType index_dtype;
  auto operator<=>(const MmaSpec&) const = default;
};

void mma_kernel(const MmaSpec& spec) {
  const int planes = spec.loop.planes;
  const tiles::MainLoop main_loop(spec.loop);
  const PackedOperand a("a", spec.a, spec.index_dtype);
  const PackedOperand b("b", spec.b, spec.index_dtype);
  const Matrix out = Matrix::output("out", spec.out, spec.index_dtype);
  const Epilogue epilogue(spec.epilogue, spec.sum_dtype, spec.index_dtype);
  const TileGrid grid(spec.loop.tile());
  const Unsplit unsplit = planes > 1 ? Unsplit(spec.sum_dtype, spec.index_dtype) : Unsplit();

  Tile tile = grid.tile(group_id());
  const auto planes_of = [&](const PackedOperand& x, const char* name) {
    if (planes == 1) return std::vector{x.tile(tile.batch)};
    // A split copy has the planes of a broadcast operand only once.
    const Expr first = tile.batch.outer * scalar(name, int32);
    std::vector<tiles::GlobalTile> all;
    for (int plane = 0; plane < planes; ++plane) all.push_back(x.tile({first + plane, tile.batch.inner}));
    return all;
  };
  const auto a_planes = planes_of(a, "a_planes_per_batch");
  Accumulators sums = main_loop.multiply_planes(tile, a_planes, planes_of(b, "b_planes_per_batch"));
  const bool complex = is_complex(spec.sum_dtype);
  if (complex) {
    sums = sums.as_complex();
    tile.column = tile.column >> 1;
  }
  if (planes > 1) sums = unsplit.redo_where_not_finite(tile, spec.loop.depth / (complex ? 2 : 1), sums);
  out.store(grid.destination(tile), epilogue(tile, sums));
}

/// No unit of the tile layer takes float8, all of whose values bfloat16 has.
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
  problem.allows_warpgroups = false;
  problem.sizes.parts =
      static_cast<int>(std::clamp<std::int64_t>(problem.sizes.k / shortest_part, 1, product.most_parts()));
  const tiles::LoopPlan loop = tiles::plan_main_loop("matmul", device, problem);
  GridSizes sizes = problem.sizes;
  const std::int64_t steps = ceil_div(sizes.k, loop.depth);
  sizes.parts = choose_parts(steps, tiles::parts_to_fill(device, problem, loop), tiles::fewest_parts(device, steps));

  const Array a = pack(product.a, {.along = problem.a, .split = split});
  const Array b = pack(product.b, {.along = problem.b, .split = split, .expanded = complex});
  run_in_parts(product, sizes.parts, [&](const Product& part) {
    const int run = std::min(loop.sums.share(device).run / (complex ? 2 : 1), 16 / itemsize(part.out.dtype()));
    Arguments arguments;
    arguments.reserve(64);
    const MmaSpec spec{loop,
                       PackedOperand::append(arguments, a, problem.a),
                       PackedOperand::append(arguments, b, problem.b),
                       part.sum_dtype(),
                       MatrixSpec::of(part.out, run),
                       EpilogueSpec::of(part.finish, run),
                       promote_types(index_dtype({a, b}), part.index_dtype())};
    Matrix::append(arguments, part.out);
    Epilogue::append(arguments, part.finish, spec.sum_dtype);
    TileGrid::append(arguments, sizes, loop.tile());
    if (split) {
      Unsplit::append(arguments, part);
      for (const Array& x : {a, b}) arguments.emplace_back(x.shape(0) > split_planes ? split_planes : 0);
    }
    Kernel("matmul_mma", mma_kernel).launch(part.device(), spec, sizes.tile_count(loop.tile()), arguments);
  });
}

}  // namespace warploom::ops::products
