// A tiled kernel from the library's blocks: all L1 distances between two sets of points, on matmul's own main loop.
#include <cstdio>
#include <warploom/kernel/matrix/portable_loop.hpp>
#include <warploom/warploom.hpp>

namespace wl = warploom;
using namespace wl::kernel;
using namespace wl::kernel::matrix;

namespace {

struct Spec {
  PortablePlan plan;
  MatrixSpec a, b, out;
  auto operator<=>(const Spec&) const = default;
};

void l1_kernel(const Spec& spec) {
  const PortableLoop main_loop(spec.plan);
  const Matrix a = Matrix::input("a", spec.a, wl::int32);
  const Matrix b = Matrix::input("b", spec.b, wl::int32);
  const Matrix out = Matrix::output("out", spec.out, wl::int32);
  const Tile tile = TileGrid(spec.plan.tile).tile(group_id());

  // The loaders bring tiles into shared memory, and each thread keeps its block of sums in registers.
  const auto add_distance = [](const wl::Expr& x, const wl::Expr& y, const wl::Expr& sum) {
    return sum + wl::abs(x - y);
  };
  out.store(tile, main_loop.multiply(tile, strided_loader(a, tile.batch), strided_loader(b, tile.batch), add_distance));
}

wl::Array l1_distances(const wl::Array& a, const wl::Array& b) {
  const wl::Device device = a.device();
  const GridSizes sizes{.rows = a.shape(0), .columns = b.shape(0), .k = a.shape(1)};
  wl::Array out = wl::empty({sizes.rows, sizes.columns}, {.device = device});

  Arguments arguments;
  const auto pass = [&](const wl::Array& matrix) {
    const wl::Array batch_of_one = wl::expand_dims(wl::expand_dims(matrix));
    Matrix::append(arguments, batch_of_one);
    return MatrixSpec::of(batch_of_one, 1);
  };
  const Spec spec{plan_portable_loop("l1", device.info(), wl::float32, sizes.rows, sizes.columns), pass(a), pass(b),
                  pass(out)};
  TileGrid::append(arguments, sizes, spec.plan.tile);
  Kernel("l1", l1_kernel).launch(device, spec, sizes.tile_count(spec.plan.tile), arguments);
  return out;
}

}  // namespace

int main() {
  const wl::Array a(std::vector<float>{0, 0, 0, 1, 2, 3}, {2, 3});
  const wl::Array b(std::vector<float>{1, 1, 1, -1, 2, 0}, {2, 3});
  for (const float distance : l1_distances(a, b).to_vector<float>()) std::printf("%g ", distance);
  std::printf("\n");
}
