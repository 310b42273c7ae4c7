// A program written against release 0.1: its templates, its default options and a few results. Never edit it.
#include <array>
#include <complex>
#include <cstdio>
#include <sstream>
#include <warploom/kernel/collectives.hpp>
#include <warploom/kernel/language.hpp>
#include <warploom/kernel/matrix/portable_loop.hpp>
#include <warploom/warploom.hpp>

namespace {

using namespace warploom;
using Floats = std::vector<float>;

int failures = 0;

void expect(bool holds, int line = __builtin_LINE()) {
  if (!holds) std::printf("program.cpp:%d no longer holds\n", line);
  failures += holds ? 0 : 1;
}

void use_defaults() {
  expect(!BorrowOptions{}.read_only);
  expect(MatmulOptions{}.precision == Precision::highest);
  expect(GemmOptions{}.alpha.real() == 1);
  expect(GemmOptions{}.beta.real() == 1);
  expect(GemmOptions{}.activation == Activation::none);
  expect(GemmOptions{}.precision == Precision::highest);
  expect(GemvOptions{}.alpha.real() == 1);
  expect(GemvOptions{}.beta.real() == 1);
  expect(VecdotOptions{}.axis == -1);
  expect(ConvOptions<Size2d>{}.stride == 1);
  expect(ConvOptions<Size2d>{}.dilation == 1);
  expect(ConvOptions<Size2d>{}.groups == 1);
  expect(ConvOptions<Size2d>{}.precision == Precision::highest);
  expect(ConvTransposeOptions<Size2d>{}.stride == 1);
  expect(ConvTransposeOptions<Size2d>{}.padding == 0);
  expect(ConvTransposeOptions<Size2d>{}.output_padding == 0);
  expect(ConvTransposeOptions<Size2d>{}.groups == 1);
  expect(ConvTransposeOptions<Size2d>{}.dilation == 1);
  expect(ConvTransposeOptions<Size2d>{}.precision == Precision::highest);
  expect(ConvBackwardOptions<Size2d>{}.stride == 1);
  expect(ConvBackwardOptions<Size2d>{}.dilation == 1);
  expect(ConvBackwardOptions<Size2d>{}.groups == 1);
  expect(ConvBackwardOptions<Size2d>{}.precision == Precision::highest);
  expect(LinspaceOptions{}.endpoint);
  expect(EyeOptions{}.k == 0);
  expect(dist::AllReduceOptions{}.op == "mean");
  expect(dist::BroadcastOptions{}.root == 0);
  expect(GeluOptions{}.approximate == "none");
  expect(fft::Options{}.axis == -1);
  expect(fft::Options{}.norm == "backward");
  expect(fft::AxesOptions{}.norm == "backward");
  expect(fft::FrequencyOptions{}.d == 1);
  expect(fft::ConvolveOptions{}.mode == "full");
  expect(fft::ConvolveOptions{}.axis == -1);
  expect(!ReduceOptions{}.keepdims);
  expect(!VarianceOptions{}.keepdims);
  expect(VarianceOptions{}.correction == 0);
  expect(!NormOptions{}.keepdims);
  expect(NormOptions{}.ord == 2);
  expect(kernel::LoopOptions{}.unroll == 0);
  expect(!kernel::BufferOptions{}.streaming);
  expect(kernel::SharedOptions{}.alignment == 16);
  expect(ConcatOptions{}.axis == 0);
  expect(StackOptions{}.axis == 0);
  expect(PadOptions{}.mode == "constant");
  expect(PadOptions{}.constant_values.real() == 0);
  expect(TakeAlongAxisOptions{}.axis == -1);
  expect(ode::SolveOptions{}.method == "dopri5");
  expect(ode::SolveOptions{}.rtol.number().real() == 1e-3);
  expect(ode::SolveOptions{}.atol.number().real() == 1e-6);
  expect(ode::SolveOptions{}.step_limit == 100000);
  expect(ode::SystemOptions{}.method == "dopri5");
  expect(ode::SystemOptions{}.rtol.number().real() == 1e-3);
  expect(ode::SystemOptions{}.atol.number().real() == 1e-6);
  expect(ode::SystemOptions{}.step_limit == 100000);
  expect(optim::CommonOptions{}.master_weights);
  expect(!optim::CommonOptions{}.stochastic_rounding);
  expect(optim::CommonOptions{}.seed == 0);
  expect(!optim::StepOptions{}.skip_nonfinite);
  expect(optim::SGDOptions{}.lr == 1e-3);
  expect(optim::SGDOptions{}.momentum == 0);
  expect(optim::SGDOptions{}.dampening == 0);
  expect(optim::SGDOptions{}.weight_decay == 0);
  expect(!optim::SGDOptions{}.nesterov);
  expect(!optim::SGDOptions{}.maximize);
  expect(optim::SGDOptions{}.master_weights);
  expect(!optim::SGDOptions{}.stochastic_rounding);
  expect(optim::SGDOptions{}.seed == 0);
  expect(optim::AdamOptions{}.lr == 1e-3);
  expect(optim::AdamOptions{}.eps == 1e-8);
  expect(optim::AdamOptions{}.weight_decay == 0);
  expect(!optim::AdamOptions{}.amsgrad);
  expect(!optim::AdamOptions{}.maximize);
  expect(!optim::AdamOptions{}.decoupled_weight_decay);
  expect(optim::AdamOptions{}.master_weights);
  expect(!optim::AdamOptions{}.stochastic_rounding);
  expect(optim::AdamOptions{}.seed == 0);
  expect(optim::AdamWOptions{}.lr == 1e-3);
  expect(optim::AdamWOptions{}.eps == 1e-8);
  expect(optim::AdamWOptions{}.weight_decay == 1e-2);
  expect(!optim::AdamWOptions{}.amsgrad);
  expect(!optim::AdamWOptions{}.maximize);
  expect(optim::AdamWOptions{}.master_weights);
  expect(!optim::AdamWOptions{}.stochastic_rounding);
  expect(optim::AdamWOptions{}.seed == 0);
  expect(optim::RMSpropOptions{}.lr == 1e-2);
  expect(optim::RMSpropOptions{}.alpha == 0.99);
  expect(optim::RMSpropOptions{}.eps == 1e-8);
  expect(optim::RMSpropOptions{}.weight_decay == 0);
  expect(optim::RMSpropOptions{}.momentum == 0);
  expect(!optim::RMSpropOptions{}.centered);
  expect(!optim::RMSpropOptions{}.maximize);
  expect(optim::RMSpropOptions{}.master_weights);
  expect(!optim::RMSpropOptions{}.stochastic_rounding);
  expect(optim::RMSpropOptions{}.seed == 0);
  expect(optim::AdagradOptions{}.lr == 1e-2);
  expect(optim::AdagradOptions{}.lr_decay == 0);
  expect(optim::AdagradOptions{}.weight_decay == 0);
  expect(optim::AdagradOptions{}.initial_accumulator_value == 0);
  expect(optim::AdagradOptions{}.eps == 1e-10);
  expect(!optim::AdagradOptions{}.maximize);
  expect(optim::AdagradOptions{}.master_weights);
  expect(!optim::AdagradOptions{}.stochastic_rounding);
  expect(optim::AdagradOptions{}.seed == 0);
  expect(optim::LAMBOptions{}.lr == 1e-3);
  expect(optim::LAMBOptions{}.eps == 1e-6);
  expect(optim::LAMBOptions{}.weight_decay == 0);
  expect(!optim::LAMBOptions{}.maximize);
  expect(optim::LAMBOptions{}.master_weights);
  expect(!optim::LAMBOptions{}.stochastic_rounding);
  expect(optim::LAMBOptions{}.seed == 0);
  expect(MaxPoolOptions<Size2d>{}.padding == 0);
  expect(!MaxPoolOptions<Size2d>{}.ceil_mode);
  expect(MaxPoolOptions<Size2d>{}.dilation == 1);
  expect(AvgPoolOptions<Size2d>{}.padding == 0);
  expect(!AvgPoolOptions<Size2d>{}.ceil_mode);
  expect(AvgPoolOptions<Size2d>{}.count_include_pad);
  expect(random::UniformOptions{}.low == 0);
  expect(random::UniformOptions{}.high == 1);
  expect(random::NormalOptions{}.mean == 0);
  expect(random::NormalOptions{}.std == 1);
  expect(TopkOptions{}.axis == -1);
  expect(TopkOptions{}.largest);
  expect(search::KnnOptions{}.metric == "l2");
  expect(search::PairwiseOptions{}.metric == "l2");
  expect(search::IndexOptions{}.metric == "l2");
  expect(SoftmaxOptions{}.axis == -1);
  expect(CrossEntropyOptions{}.reduction == "mean");
  expect(CrossEntropyOptions{}.ignore_index == -100);
  expect(SourceKernelOptions{}.workgroup_size == 256);
  expect(TuneOptions{}.seconds == 30);
  expect(TuneOptions{}.store);
}

void use_arrays() {
  const Floats values{1, 2, 3, 4};
  const Array x(values, {2, 2});
  expect(Array(std::span(values)).size() == 4 && Array(values).ndim() == 1);
  expect(sum(x).item<double>() == 10 && (x * 2 + 1).to_vector<int>() == std::vector{3, 5, 7, 9});
  expect(sum(x * std::complex<float>(0, 1)).item<std::complex<float>>() == std::complex<float>(0, 10));
  expect(gemm(x, x.T(), {.alpha = 2}).to_vector<float>() == Floats{10, 22, 22, 50});
  static_assert(dtype_of<std::int16_t> == int16 && dtype_of<std::complex<double>> == complex128);

  const Array image = reshape(x, {1, 1, 2, 2});
  expect(conv2d(image, image, {.stride = {1, 1}, .padding = Padding::valid}).item<float>() == 30);
  expect(conv2d(image, image, {.padding = {1, 0}}).size() == 3);
  expect(conv1d(image.select(0, 0), image.select(0, 0), {.padding = 0}).item<float>() == 30);
  expect(max_pool2d(image, 2).item<float>() == 4);

  std::ostringstream text;
  text << x.shape() << x.dtype() << x.device() << sum(x);
  expect(text.str().starts_with("[2, 2]float32cpu"));
}

void use_traced_functions() {
  const Array x(Floats{1, 2});
  expect(fuse([](const Expr& a, const Expr& b) { return a * b + 1; })(x, 2).to_vector<float>() == Floats{3, 5});
  expect(fuse([](auto a) { return sum(a * a); }, "squares")(x).item<float>() == 5);
  const auto [low, high] = fuse([](Expr a) { return std::tuple(a - 1, a + 1); })(x);
  fuse([](const Expr& a) { return -a; }).into({low}, high);
  expect(low.to_vector<float>() == Floats{-2, -3});

  const auto constant_rate = [](const Expr&, std::span<const Expr>, std::span<const Expr> p) {
    return std::array{p[0], p[1]};
  };
  const auto [y, ys, t, steps, status] =
      ode::solve(constant_rate, x, {0, 1}, {.params = x, .method = "rk4", .dt = 0.5});
  expect(y.to_vector<float>() == Floats{2, 4} && steps.item<int>() == 2 && status.item<int>() == 0);
}

template <class Optimizer>
void use_optimizer() {
  const Array weight(Floats{1});
  Optimizer optimizer({weight}, {.lr = 0.5});
  optimizer.step({Array(Floats{1})});
  expect(weight.item<float>() < 1);
}

struct TotalSpec {
  int threads;
  auto operator<=>(const TotalSpec&) const = default;
};

void total_kernel(const TotalSpec& spec) {
  using namespace kernel;
  set_workgroup_size(spec.threads);
  const Buffer x = input("x", float32);
  const Buffer out = output("out", float32);
  const Shared<float> staged(spec.threads);
  const Local<float> own(1);
  Var<float> total = 0.0f;
  for (auto i : loop(local_id(), scalar("n", int32), spec.threads)) total += x[i];
  own[0] = total;
  staged[local_id()] = own[0];
  const Value<float> all = workgroup_sum(staged[local_id()]);
  when(local_id() == 0, [&] { out[0] = all; }).otherwise([] {});
}

struct ProductSpec {
  kernel::matrix::PortablePlan plan;
  kernel::matrix::MatrixSpec x;
  auto operator<=>(const ProductSpec&) const = default;
};

void product_kernel(const ProductSpec& spec) {
  using namespace kernel::matrix;
  const PortableLoop main_loop(spec.plan);
  const Matrix x = Matrix::input("x", spec.x, int32);
  const Matrix out = Matrix::output("out", spec.x, int32);
  const Tile tile = TileGrid(spec.plan.tile).tile(kernel::group_id());
  out.store(tile, main_loop.multiply(tile, strided_loader(x, tile.batch), strided_loader(x, tile.batch)));
}

void use_kernels() {
  using namespace kernel::matrix;
  const Array x(Floats{1, 2, 3, 4}, {1, 1, 2, 2});
  const Array out = zeros_like(x);
  kernel::Kernel("total", total_kernel).launch(x.device(), {32}, 1, {x, out, 4});
  expect(out.to_vector<float>()[0] == 10);

  const ProductSpec spec{plan_portable_loop("mine", x.device().info(), float32, 2, 2), MatrixSpec::of(x, 1)};
  kernel::Arguments arguments;
  Matrix::append(arguments, x);
  Matrix::append(arguments, out);
  TileGrid::append(arguments, {.rows = 2, .columns = 2, .k = 2}, spec.plan.tile);
  kernel::Kernel("product", product_kernel).launch(x.device(), spec, 1, arguments);
  expect(out.to_vector<float>() == Floats{5, 11, 11, 25});
}

void use_errors() {
  try {
    const ForcedPlan forced({{"matmul", "portable"}, {"matmul.parts", "1"}});
    matmul(zeros({2, 3}), zeros({2, 3}));
    expect(false);
  } catch (const InvalidArgument& error) {
    expect(std::string_view(error.what()).starts_with("matmul"));
  }
}

}  // namespace

int main() {
  set_default_device("cpu");
  use_defaults();
  use_arrays();
  use_traced_functions();
  use_optimizer<optim::SGD>();
  use_optimizer<optim::Adam>();
  use_optimizer<optim::AdamW>();
  use_optimizer<optim::RMSprop>();
  use_optimizer<optim::Adagrad>();
  use_optimizer<optim::LAMB>();
  use_kernels();
  use_errors();
  return failures == 0 ? 0 : 1;
}
