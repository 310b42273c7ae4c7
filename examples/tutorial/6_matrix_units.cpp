// A matmul on the device's matrix units (tensor cores), with an ending of its own: the lower triangle of exp(a b^T).
#include <cstdio>
#include <warploom/kernel/tiles.hpp>
#include <warploom/warploom.hpp>

namespace wl = warploom;
using namespace wl::kernel;
using namespace wl::kernel::tiles;

namespace {

struct Spec {
  LoopPlan plan;
  MatrixOperand::Spec a, b;
  auto operator<=>(const Spec&) const = default;
};

void masked_exp_kernel(const Spec& spec) {
  set_workgroup_size(spec.plan.sums.threads(target()));
  const MatrixOperand a("a", spec.a), b("b", spec.b);
  const auto out = matrix::Matrix::output("out", {.dense = true}, wl::int32);
  const matrix::Tile tile = matrix::TileGrid(spec.plan.tile()).tile(group_id());

  // The pipeline brings a tile of each operand into shared memory at every step, while the last step's are multiplied.
  const Pipeline pipeline({spec.plan.a, spec.plan.b}, spec.plan.stages);
  const Sums sums(spec.plan.sums, {{pipeline.memory(), pipeline.bytes()}});
  pipeline.run(tile.steps, {{a.tile(), tile.row}, {b.tile(), tile.column}},
               [&](const wl::Expr& /*step*/, Stage& stage) { sums.mma(stage[0], stage[1]); });

  out.store(tile, map(sums.values(), [&](const wl::Expr& sum, const wl::Expr& row, const wl::Expr& column) {
              return select(tile.column + column <= tile.row + row, wl::exp(sum), 0);
            }));
}

wl::Array masked_exp(const wl::Array& a, const wl::Array& b) {
  const wl::DeviceInfo& device = a.device().info();
  const matrix::GridSizes sizes{.rows = a.shape(0), .columns = b.shape(0), .k = a.shape(1)};
  const auto batch_of_one = [](const wl::Array& x) { return wl::expand_dims(wl::expand_dims(x)); };
  wl::Array out = wl::empty({sizes.rows, sizes.columns}, {wl::float32, a.device()});

  Arguments arguments;
  const LoopPlan plan = plan_main_loop("masked_exp", device, {Unit::best(device, a.dtype()), sizes});
  const Spec spec{plan, MatrixOperand::append(arguments, batch_of_one(a), plan.a),
                  MatrixOperand::append(arguments, batch_of_one(b), plan.b)};
  matrix::Matrix::append(arguments, batch_of_one(out));
  matrix::TileGrid::append(arguments, sizes, plan.tile());
  Kernel("masked_exp", masked_exp_kernel).launch(a.device(), spec, sizes.tile_count(plan.tile()), arguments);
  return out;
}

}  // namespace

int main() {
  const wl::Array a = wl::Array(std::vector<float>{1, 0, 0, 1, 1, 0.5}, {2, 3}).astype(wl::float16);
  for (const float value : masked_exp(a, a).to_vector<float>()) std::printf("%.3f ", value);
  std::printf("\n");
}
