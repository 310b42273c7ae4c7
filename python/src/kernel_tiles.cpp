// The tile layer: matrix products on the device's matrix units.
#include <algorithm>
#include <map>

#include "blocks/matrix/packing.hpp"
#include "core/require.hpp"
#include "kernel.hpp"
#include "ops/common/arrays.hpp"
#include "runtime/view.hpp"
#include "warploom/kernel/tiles.hpp"
#include "warploom/views.hpp"

namespace warploom::python {
namespace {

using namespace nb::literals;
using namespace kernel::tiles;
using kernel::matrix::GridSizes;
using kernel::matrix::Matrix;
using kernel::matrix::MatrixSpec;
using kernel::matrix::Tile;
using kernel::matrix::TileGrid;

struct ProductSpec {
  LoopPlan plan;
  MatrixOperand::Spec a, b;
  MatrixSpec out;
  DType index = int32;
  auto operator<=>(const ProductSpec&) const = default;
};

/// A class that nanobind binds must not claim a copy constructor that cannot be compiled.
struct HeldSums {
  std::unique_ptr<const Sums> sums;
};

struct Slab {
  SharedTile tile;
  int k;
};

/// Inside the kernel. It declares the parameters that `plan_product` fills, in the order of its members.
struct Product {
  explicit Product(const ProductSpec& spec)
      : plan(spec.plan),
        a("a", spec.a),
        b("b", spec.b),
        out(Matrix::output("out", spec.out, spec.index)),
        grid(plan.tile()),
        pipeline({plan.a, plan.b}, plan.stages, plan.sums.staging_bytes(kernel::target())) {}

  LoopPlan plan;
  MatrixOperand a, b;
  Matrix out;
  TileGrid grid;
  Pipeline pipeline;
};

/// Equal specs get equal numbers.
std::size_t identify(const ProductSpec& spec) {
  static auto& known = *new std::map<ProductSpec, std::size_t>;
  return known.try_emplace(spec, known.size() + 1).first->second;
}

void check_product(const Array& out, const Array& a, const Array& b) {
  constexpr std::string_view op = "plan_product";
  const Device device = ops::common_device(op, {out, a, b});
  require(a.ndim() == 2 && b.ndim() == 2 && a.shape(1) == b.shape(0) && a.size() > 0 && b.size() > 0 &&
              out.shape() == Shape{a.shape(0), b.shape(1)},
          "{}: out, a and b must be [m, n], [m, k] and [k, n], and not empty; got {}, {} and {}", op, out.shape(),
          a.shape(), b.shape());
  require<Unsupported>(a.dtype() == b.dtype() &&
                           (a.dtype() == int8 || is_half(a.dtype()) || a.dtype() == float32 || a.dtype() == float64),
                       "{}: a and b must both be int8, float16, bfloat16, float32 or float64; got {} and {}", op,
                       a.dtype(), b.dtype());
  require<Unsupported>(std::max({a.shape(0), a.shape(1), b.shape(1)}) <= 1 << 29,
                       "{}: an axis has at most 2^29 elements", op);
  for (const Array& x : {out, a}) ops::require_arithmetic(op, device, x.dtype());
  ops::require_writable(op, out);
  require(!runtime::may_overlap(out, a) && !runtime::may_overlap(out, b), "{}: out must not overlap a or b", op);
}

PlannedArguments plan_product(nb::handle result, nb::handle left, nb::handle right, bool allow_tf32) {
  const Array given[] = {asarray(result, {.copy = false}), asarray(left), asarray(right)};
  check_product(given[0], given[1], given[2]);
  const auto batch_of_one = [](const Array& x) { return expand_dims(expand_dims(x)); };
  const Array out = batch_of_one(given[0]);
  const Array a = batch_of_one(given[1]);
  const Array b = batch_of_one(matrix_transpose(given[2]));
  const DeviceInfo& device = out.device().info();
  // No unit transposes bytes as it loads them.
  const auto axis = [](const Array& x) { return x.dtype() == int8 ? Along::k : kernel::matrix::nearest_axis(x); };
  const GridSizes sizes{.rows = out.shape(2), .columns = out.shape(3), .k = a.shape(3)};

  PlannedArguments planned{.device = out.device()};
  const ProductSpec spec = without_gil([&] {
    const LoopPlan plan =
        plan_main_loop("matmul", device, {Unit::best(device, a.dtype(), allow_tf32), sizes, axis(a), axis(b)});
    const int run = plan.sums.store_width(device, out.dtype());
    return ProductSpec{plan, MatrixOperand::append(planned.arguments, a, plan.a),
                       MatrixOperand::append(planned.arguments, b, plan.b), MatrixSpec::of(out, run),
                       ops::index_dtype({out})};
  });
  Matrix::append(planned.arguments, out);
  TileGrid::append(planned.arguments, sizes, spec.plan.tile());
  planned.workgroups = sizes.tile_count(spec.plan.tile());
  planned.identity = identify(spec);
  planned.declare = [spec] {
    kernel::set_workgroup_size(spec.plan.sums.threads(kernel::target()));
    return nb::cast(Product(spec));
  };
  return planned;
}

/// The copies for a later step start after this step's first products, or for warpgroups when it ends.
void stream(const Product& self, const Tile& tile, const nb::callable& consume) {
  const Unit unit = self.plan.sums.unit;
  self.pipeline.run(tile.steps, {{self.a.tile(), tile.row}, {self.b.tile(), tile.column}},
                    [&](const Expr& /*step*/, Stage& stage) {
                      for (int k = 0; k < self.plan.depth(); k += unit.on(kernel::target()).depth) {
                        consume(Slab{stage[0], k}, Slab{stage[1], k});
                        if (!self.plan.sums.by_warpgroups) stage.prefetch();
                      }
                    });
}

}  // namespace

void bind_kernel_tiles(nb::module_& module) {
  nb::class_<PlannedArguments>(module, "ProductPlan", "What `plan_product` gives: one argument of a launch.")
      .def_ro("workgroups", &PlannedArguments::workgroups, "One for each tile of the result.");
  module.def("plan_product", plan_product, "out"_a, "a"_a, "b"_a, nb::kw_only(), "allow_tf32"_a = false,
             "On the host: chooses the matrix unit, tiles and pipeline for `a @ b`, of two axes each, and copies an "
             "operand that is not aligned. Passed to `launch`, it reaches the kernel as a `Product`, and sets the "
             "workgroup's size.");

  nb::class_<Tile>(module, "Tile", "One workgroup's part of the result.")
      .def_ro("row", &Tile::row, nb::rv_policy::copy, "Of its corner.")
      .def_ro("column", &Tile::column, nb::rv_policy::copy);
  const nb::class_<Slab> slab(module, "Slab",
                              "An operand's tile in shared memory, over as much of k as one instruction takes.");
  nb::class_<Fragment>(module, "Fragment", "This thread's values of a tile, each with its row and column.")
      .def_prop_ro(
          "rows", [](const Fragment& self) { return wrap(self.rows); }, "Counted from the tile's corner.")
      .def_prop_ro("columns", [](const Fragment& self) { return wrap(self.columns); })
      .def_prop_ro(
          "values", [](const Fragment& self) { return wrap(self.values); }, "Row by row.")
      .def(
          "map",
          [](const Fragment& self, const nb::callable& function) {
            return map(self, [&](const Expr& value, const Expr& row, const Expr& column) {
              return to_expr("map", function(wrap(value), wrap(row), wrap(column)));
            });
          },
          "function"_a,
          "The fragment of `function(value, row, column)`. Places past the result's edges are among them.");
  nb::class_<HeldSums>(module, "Sums", "A tile of sums, in the registers where the matrix unit wants them.")
      .def(
          "mma",
          [](const HeldSums& self, const Slab& a, const Slab& b) {
            self.sums->mma(self.sums->load_a(a.tile, a.k), self.sums->load_b(b.tile, b.k));
          },
          "a"_a, "b"_a, "Adds the product of two slabs.")
      .def("values", [](const HeldSums& self) { return self.sums->values(); });
  nb::class_<Product>(module, "Product",
                      "A planned product, inside a kernel. The whole workgroup calls its methods together.")
      .def(
          "tile", [](const Product& self, const Traced& index) { return self.grid.tile(index); }, "index"_a,
          "Tiles are numbered so that those at work together share their operands in the cache.")
      .def(
          "zeros",
          [](const Product& self) {
            const Sums::Staging staging{self.pipeline.memory(), self.pipeline.bytes()};
            return HeldSums{std::make_unique<Sums>(self.plan.sums, staging)};
          },
          "New sums: float32, but int32 for int8 and float64 for float64.")
      .def("stream", stream, "tile"_a, "consume"_a,
           "Calls `consume(a, b)` for each slab along k, while later ones are copied into shared memory.")
      .def(
          "store", [](const Product& self, const Tile& tile, const Fragment& values) { self.out.store(tile, values); },
          "tile"_a, "values"_a, "Writes those that lie inside `out`, rounded to its dtype.");
}

}  // namespace warploom::python
