#include <algorithm>

#include "blocks/matrix/packing.hpp"
#include "blocks/sm80/main_loop.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/matmul/product.hpp"
#include "runtime/choice.hpp"

// mma.sync: 16-bit and tf32 products before Hopper, and float64 ones.
namespace warploom::ops::products {
namespace {

using namespace kernel;
using namespace kernel::matrix;

struct AmpereSpec {
  sm80::LoopPlan loop;
  /// Of the product: where it is complex, each pair of the loop's columns is one of the result's.
  DType sum_dtype;
  MatrixSpec out;
  EpilogueSpec epilogue;
  DType index_dtype;
  auto operator<=>(const AmpereSpec&) const = default;
};

void ampere_kernel(const AmpereSpec& spec) {
  const sm80::MainLoop main_loop(spec.loop);
  const auto operand = [&](const char* name, Along along) {
    return Matrix::input(name, {spec.loop.dtype, along == Along::lines, true}, spec.index_dtype);
  };
  const Matrix a = operand("a", spec.loop.a);
  const Matrix b = operand("b", spec.loop.b);
  const Matrix out = Matrix::output("out", spec.out, spec.index_dtype);
  const Epilogue epilogue(spec.epilogue, spec.sum_dtype, spec.index_dtype);
  const TileGrid grid(spec.loop.tile);

  Tile tile = grid.tile(group_id());
  Accumulators sums =
      main_loop.multiply(tile, sm80::strided_loader(a, tile.batch), sm80::strided_loader(b, tile.batch));
  if (is_complex(spec.sum_dtype)) {
    sums = sums.as_complex();
    tile.column = tile.column >> 1;
  }
  out.store(grid.destination(tile), epilogue(tile, sums));
}

sm80::LoopPlan plan_loop(const GridSizes& sizes, std::int64_t possible_parts, DType dtype, Along a, Along b,
                         const DeviceInfo& device) {
  struct Form {
    int rows, columns, warps_down, warps_across;
    /// Time for each product, against the first form's.
    double cost;
  };
  // Warps take 64 by 64 of a tile, or half of that in float64, where registers allow.
  static constexpr Form narrow_forms[] = {
      {128, 128, 2, 2, 1}, {128, 256, 2, 4, 1.01}, {64, 64, 2, 2, 1.5}, {64, 128, 2, 2, 1.2}};
  static constexpr Form wide_forms[] = {
      {128, 64, 2, 2, 1}, {128, 128, 2, 4, 1.01}, {64, 64, 2, 2, 1.15}, {32, 32, 2, 2, 1.8}};
  const auto& forms = dtype == float64 ? wide_forms : narrow_forms;
  const auto name = [](const Form& form) { return form.rows * 1000 + form.columns; };
  const auto time = [&](const Form& form) {
    const std::int64_t tiles = sizes.tile_count({form.rows, form.columns}) * possible_parts;
    return static_cast<double>(ceil_div(tiles, device.compute_units)) * form.rows * form.columns * form.cost;
  };
  const Form& fastest = *std::min_element(std::begin(forms), std::end(forms),
                                          [&](const Form& x, const Form& y) { return time(x) < time(y); });
  const int chosen =
      runtime::choose("matmul.tile", name(fastest), {name(forms[0]), name(forms[1]), name(forms[2]), name(forms[3])});
  const Form& form =
      *std::find_if(std::begin(forms), std::end(forms), [&](const Form& x) { return name(x) == chosen; });

  const int depth = 128 / itemsize(dtype);
  sm80::LoopPlan plan{dtype, {form.rows, form.columns, depth}, form.warps_down, form.warps_across, 4, a, b};
  const auto fit_stages = [&](int bytes) {
    plan.stages = 4;
    while (plan.stages > 2 && plan.shared_bytes() > bytes) --plan.stages;
    return plan.shared_bytes() <= bytes;
  };
  // If they can, two workgroups of four warps share a compute unit, so that one multiplies while the other waits.
  if (plan.threads() > 128 || !fit_stages(device.max_shared_bytes / 2 - 1024)) fit_stages(device.max_shared_bytes);
  return plan;
}

}  // namespace

bool ampere_accepts(const Product& product, const DeviceInfo& device) {
  const bool needs_tf32 = real_dtype(product.dtype()) == float32;
  return device.capabilities.warp_mma && is_inexact(product.dtype()) && product.k() > 0 && !product.conjugate_a &&
         (!needs_tf32 || product.precision == Precision::tf32);
}

bool ampere_suits(const Product& product, const DeviceInfo& /*device*/) { return product.k() >= 8; }

void run_ampere(const Product& product) {
  const DeviceInfo& device = product.device().info();
  const bool complex = is_complex(product.dtype());
  const Packing a_packing{.along = complex ? Along::k : nearest_axis(product.a)};
  const Packing b_packing{.along = nearest_axis(product.b), .expanded = complex};
  GridSizes sizes = product.grid_sizes(true);
  const std::int64_t possible_parts = std::clamp<std::int64_t>(sizes.k / 512, 1, product.most_parts());
  const sm80::LoopPlan loop =
      plan_loop(sizes, possible_parts, real_dtype(product.dtype()), a_packing.along, b_packing.along, device);
  const std::int64_t room = std::int64_t{device.compute_units} * 256 / loop.threads();
  sizes.parts =
      choose_parts(ceil_div(sizes.k, loop.tile.depth), std::min(room / sizes.tile_count(loop.tile), possible_parts));

  const Array a = pack(product.a, a_packing);
  const Array b = pack(product.b, b_packing);
  run_in_parts(product, sizes.parts, [&](const Product& part) {
    const int run = complex ? 1 : 2;
    const AmpereSpec spec{loop, part.sum_dtype(), MatrixSpec::of(part.out, run), EpilogueSpec::of(part.finish, run),
                          index_dtype({a, b, part.out, part.finish.c, part.finish.bias})};
    Arguments arguments;
    for (const Array& x : {a, b, part.out}) Matrix::append(arguments, x);
    Epilogue::append(arguments, part.finish, spec.sum_dtype);
    TileGrid::append(arguments, sizes, loop.tile);
    Kernel("matmul_ampere", ampere_kernel).launch(part.device(), spec, sizes.tile_count(loop.tile), arguments);
  });
}

}  // namespace warploom::ops::products
