// Small kernels that use all of the tile layer, on every kind of matrix unit.
#include "warploom/kernel/tiles.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "warploom/warploom.hpp"

namespace warploom::kernel::tiles {
namespace {

using matrix::Matrix;

constexpr int queries = 64;
constexpr int head = 32;
constexpr int block = 32;

std::vector<std::string> device_names() {
  std::vector<std::string> names{"cpu:turing", "cpu:ampere", "cpu:cdna3", "cpu:rdna3", "cpu:opaque"};
  for (const Device device : devices()) {
    // Without matrix units a software driver would only repeat what cpu shows, and slowly.
    const DeviceInfo& info = device.info();
    if (info.is_gpu || info.backend == "cpu" || !info.matrix_units.empty()) names.push_back(device.str());
  }
  return names;
}

Array as_batch(const Array& x) { return expand_dims(expand_dims(x)); }
Array draw(std::int64_t rows, std::uint32_t seed) {
  return random::normal({rows, head}, {.seed = seed, .std = 0.5, .dtype = float16, .device = "cpu"});
}

/// The weights are rounded to float16 before the second product, which costs up to 2^-11 of each term.
void expect_close(const Array& got, const Array& want) {
  const double error = max(abs(reshape(got.to("cpu"), want.shape()) - want)).item<double>();
  EXPECT_LT(error, 1e-3 * max(abs(want)).item<double>());
}

Partition whole_rows(int columns) { return {Unit::best(target(), float16), queries, columns, 4, 1}; }
TileLayout layout(int lines, int depth, Along along = Along::k) {
  return TileLayout::for_unit(whole_rows(head).unit.on(target()), lines, depth, along);
}
Matrix result(std::string_view name) { return Matrix::output(name, {.dense = true}, int32); }

/// Starts to copy a matrix of any strides into shared memory.
SharedTile load(std::string_view name) {
  SharedTile tile = SharedTile::allocate(layout(queries, head), name);
  copy(tile, {GlobalTile::strided(Matrix::input(name, {.dtype = float16}, int32))});
  return tile;
}

struct ForwardSpec {
  MatrixOperand::Spec keys, values;
  auto operator<=>(const ForwardSpec&) const = default;
};

/// Attention with an online softmax, over blocks of keys.
void attention(const ForwardSpec& spec) {
  set_workgroup_size(whole_rows(head).threads(target()));
  const SharedTile q = load("q");
  // Both are given transposed, so that the pipeline walks through the keys.
  const MatrixOperand keys("keys", spec.keys), values("values", spec.values);
  const Pipeline pipeline({spec.keys.tile, spec.values.tile}, target().capabilities.async_copies ? 3 : 2);
  const Expr length = scalar("length", int32);
  const Sums out(whole_rows(head));
  const int rows = whole_rows(head).share(target()).rows;
  const Vars peak = make_vars(rows, -1e30f), total = make_vars(rows, 0.0f);

  pipeline.run((length + block - 1) / block, {{keys.tile()}, {values.tile()}}, [&](const Expr& step, Stage& stage) {
    const Sums scores(whole_rows(block));
    scores.mma(q, stage[0].transposed());
    stage.prefetch();
    Fragment p = map(scores.values(), [&](const Expr& score, const Expr&, const Expr& key) {
      return select(step * block + key < length, score, -1e30f);
    });
    const Exprs greatest = reduce_rows(p, [](const Expr& a, const Expr& b) { return max(a, b); });
    Exprs fade;
    for (int i = 0; i < rows; ++i) {
      fade.push_back(exp(peak[i] - max(peak[i], greatest[i])));
      peak[i] = max(peak[i], greatest[i]);
      for (int j = 0; j < p.column_count(); ++j) p.at(i, j) = exp(p.at(i, j) - peak[i]);
    }
    const Exprs sums = reduce_rows(p, std::plus<>());
    for (int i = 0; i < rows; ++i) total[i] = total[i] * fade[i] + sums[i];
    out.scale_rows(fade);
    out.mma(p, stage[1]);
  });
  Exprs reciprocals;
  for (const Expr& sum : read(total)) reciprocals.push_back(1 / sum);
  out.scale_rows(reciprocals);
  result("out").store({.row = 0, .column = 0}, out.values());
}

/// Its gradients for one block of keys, which need transposed views, and fragments as shared operands.
void attention_backward(const NoSpec& /*spec*/) {
  set_workgroup_size(whole_rows(head).threads(target()));
  const SharedTile q = load("q"), k = load("k"), v = load("v"), grad = load("grad");
  const Buffer lse = input("lse", float32);
  barrier();
  const Sums::Staging staging{shared_memory(float32, 1024), 4096};
  const auto product = [&](int columns, const auto& a, const SharedTile& b) {
    const Sums sums(whole_rows(columns), staging);
    sums.mma(a, b);
    return sums.values();
  };
  const Fragment p = map(product(queries, q, k),
                         [&](const Expr& score, const Expr& row, const Expr&) { return exp(score - lse[row]); });
  Fragment ds = product(queries, grad, v);
  for (std::size_t n = 0; n < ds.values.size(); ++n) ds.values[n] = ds.values[n] * p.values[n];
  const Exprs delta = reduce_rows(ds, std::plus<>());
  for (int i = 0; i < ds.row_count(); ++i) {
    for (int j = 0; j < ds.column_count(); ++j) ds.at(i, j) = ds.at(i, j) - p.at(i, j) * delta[i];
  }

  const Matrix out = result("gradients");
  out.store({.row = 0, .column = 0}, product(head, ds, k.transposed()));
  const SharedTile weights = SharedTile::allocate(layout(queries, queries));
  const auto store_transposed_product = [&](int row, const Fragment& a, const SharedTile& b) {
    store(weights, a);
    barrier();
    out.store({.row = row, .column = 0}, product(head, weights.transposed(), b.transposed()));
    barrier();
  };
  store_transposed_product(queries, ds, q);
  store_transposed_product(2 * queries, p, grad);
}

TEST(Tiles, AttentionFeedsOneProductToTheNext) {
  const Array q = draw(queries, 1), k = draw(100, 2), v = draw(100, 3);
  const Array want = matmul(softmax(matmul(q.astype(float64), k.astype(float64).T())), v.astype(float64));
  for (const Device device : device_names()) {
    SCOPED_TRACE(device.str());
    Arguments arguments;
    Matrix::append(arguments, as_batch(q.to(device)));
    const MatrixUnit& unit = Unit::best(device.info(), float16).on(device.info());
    const TileLayout tile = TileLayout::for_unit(unit, head, block, Along::lines);
    const ForwardSpec spec{MatrixOperand::append(arguments, as_batch(k.to(device).T()), tile),
                           MatrixOperand::append(arguments, as_batch(v.to(device).T()), tile)};
    arguments.emplace_back(k.shape(0));
    const Array out = empty({1, 1, queries, head}, {float32, device});
    Matrix::append(arguments, out);
    Kernel("attention", attention).launch(device, spec, 1, arguments);
    expect_close(out, want);
  }
}

TEST(Tiles, AttentionsGradientsUseTransposedTiles) {
  const std::vector<Array> inputs{draw(queries, 1), draw(queries, 2), draw(queries, 3), draw(queries, 4)};
  const auto wide = [&](int i) { return inputs[i].astype(float64); };
  const Array scores = matmul(wide(0), wide(1).T()), p = softmax(scores), dp = matmul(wide(3), wide(2).T());
  const Array ds = p * (dp - sum(p * dp, {.axis = 1, .keepdims = true}));
  const Array want = concat({matmul(ds, wide(1)), matmul(ds.T(), wide(0)), matmul(p.T(), wide(3))});
  for (const Device device : device_names()) {
    // Multiply-adds hold their tiles as float32.
    if (device.info().max_shared_bytes < (device.info().matrix_units.empty() ? 80 : 48) << 10) continue;
    SCOPED_TRACE(device.str());
    Arguments arguments;
    for (const Array& x : inputs) Matrix::append(arguments, as_batch(x.to(device)));
    arguments.emplace_back(logsumexp(scores, {.axis = 1}).astype(float32).to(device));
    const Array out = empty({1, 1, 3 * queries, head}, {float32, device});
    Matrix::append(arguments, out);
    Kernel("attention_backward", attention_backward).launch(device, {}, 1, arguments);
    expect_close(out, want);
  }
}

/// The least that a unit can take, since lavapipe is slow to compile more.
int side_of(const MatrixUnit& unit) { return std::max({unit.rows, unit.depth, 16 / itemsize(unit.operand_dtype)}); }

/// Gives (x x^T) x, with the first product stored as an operand.
void cube(const Unit& unit) {
  const int side = side_of(unit.on(target()));
  const Partition partition{unit, side, side, side / unit.on(target()).rows, 1};
  set_workgroup_size(partition.threads(target()));
  const TileLayout square = partition.operand_layout(target(), side, side);
  const SharedTile x = SharedTile::allocate(square), stored = SharedTile::allocate(square);
  copy(x, {GlobalTile::strided(Matrix::input("x", {.dtype = float32}, int32))});
  barrier();
  const Sums first(partition), second(partition);
  first.mma(x, x);
  store(stored, first.values());
  barrier();
  second.mma(stored, x.transposed());
  result("out").store({.row = 0, .column = 0}, second.values());
}

// NVIDIA's sums come in runs of two, which is half a word of int8, and lavapipe's in runs of one.
TEST(Tiles, AFragmentIsStoredEvenIfThreadsShareItsWords) {
  for (const Device device : device_names()) {
    for (const DType dtype : {float16, int8}) {
      const Unit unit = Unit::best(device.info(), dtype).with_layouts(device);
      if (!unit.is_hardware()) continue;
      SCOPED_TRACE(device.str());
      EXPECT_EQ(unit.with_layouts(device), unit);
      const int side = side_of(unit.on(device.info()));
      const Array x = sign(draw(side, 1).slice(1, 0, side)).astype(float32), want = matmul(matmul(x, x.T()), x);
      const Array out = empty({1, 1, side, side}, {float32, device});
      Arguments arguments;
      for (const Array& each : {as_batch(x.to(device)), out}) Matrix::append(arguments, each);
      Kernel("cube", cube).launch(device, unit, 1, arguments);
      EXPECT_EQ(out.to_vector<float>(), want.to_vector<float>());
    }
  }
}

struct ProductSpec {
  LoopPlan loop;
  MatrixOperand::Spec a, b;
  StorePlan out;
  auto operator<=>(const ProductSpec&) const = default;
};

/// Stores the sums, and their negatives.
void product(const ProductSpec& spec) {
  const MainLoop main_loop(spec.loop);
  const MatrixOperand a("a", spec.a), b("b", spec.b);
  const TileStore out("out", spec.out, main_loop), negated("negated", spec.out, main_loop);
  main_loop.for_each_tile(matrix::TileGrid(spec.loop.grid_tile()), [&](const matrix::Tile& tile) {
    const Fragment sums = main_loop.multiply(tile, a.tile(tile.batch), b.tile(tile.batch));
    out.put(tile, sums);
    negated.put(tile, map(sums, [](const Expr& sum, const Expr&, const Expr&) { return -sum; }));
  });
}

/// Whole numbers, whose sums are exact.
Array signs(const Shape& shape, std::uint32_t seed) {
  return sign(random::normal(shape, {.seed = seed, .dtype = float16, .device = "cpu"}));
}

void expect_product(Device device, const Array& a, const Array& b,
                    const std::function<LoopPlan(const matrix::GridSizes&)>& plan) {
  const matrix::GridSizes sizes{.rows = a.shape(0), .columns = b.shape(0), .k = a.shape(1)};
  const Array out = empty({1, 1, sizes.rows, sizes.columns}, {float16, device}), negated = empty_like(out);
  LoopPlan loop = plan(sizes);
  StorePlan store = StorePlan::of(out, loop);
  fill_shared_memory(loop, store, device.info(), 48 << 10);
  Arguments arguments;
  const ProductSpec spec{loop, MatrixOperand::append(arguments, as_batch(a.to(device)), loop, Side::a),
                         MatrixOperand::append(arguments, as_batch(b.to(device)), loop, Side::b), store};
  for (const Array& each : {out, negated}) TileStore::append(arguments, each, store, loop);
  const std::int64_t workgroups = loop.append_grid(arguments, device.info(), sizes);
  Kernel("product", product).launch(device, spec, workgroups, arguments);
  const Array want = matmul(a.astype(float32), b.astype(float32).T());
  EXPECT_EQ(out.to_vector<float>(), want.to_vector<float>());
  EXPECT_EQ(negated.to_vector<float>(), (-want).to_vector<float>());
}

TEST(Tiles, OneKernelRunsWithAllThatADeviceHas) {
  for (const Device device : device_names()) {
    const DeviceInfo& info = device.info();
    SCOPED_TRACE(device.str());
    // A real GPU gets enough tiles for a persistent workgroup to take several.
    for (const std::int64_t rows : {70, info.capabilities.warpgroup_mma ? 5000 : 1}) {
      expect_product(device, signs({rows, 100}, 1), signs({rows + 8, 100}, 2), [&](const matrix::GridSizes& sizes) {
        const LoopPlan loop = plan_main_loop(
            "product", info, {.unit = Unit::best(info, float16), .sizes = sizes, .features = Features::roles});
        EXPECT_EQ(loop.roles.has_value(), info.capabilities.warpgroup_mma);
        return loop;
      });
    }
  }
}

// Programs may make a PortablePlan of their own, with any powers of two.
TEST(Tiles, MultiplyAddsTakeAnyBlockOfSums) {
  const matrix::PortablePlan plans[] = {{float32, {4, 4, 4}, 4, 4},
                                        {float32, {8, 64, 4}, 1, 16, true},
                                        {float32, {64, 16, 16}, 8, 1, false, true},
                                        {float32, {32, 64, 4}, 8, 4, true, true}};
  for (const Device device : {Device("cpu"), Device("cpu:wide32")}) {
    for (const matrix::PortablePlan& plan : plans) {
      const LoopPlan loop = LoopPlan::of(plan, device.info());
      EXPECT_EQ(loop.threads(device.info()), plan.threads());
      EXPECT_EQ(loop.shared_bytes(device.info()), plan.shared_bytes());
      expect_product(device, signs({37, 76}, 1), signs({76, 68}, 2).T(), [&](const auto& /*sizes*/) { return loop; });
    }
  }
}

/// a a^T, where a is 64 by 32 and comes in chunks.
void square_of_chunks(const LoopPlan& loop) {
  const MainLoop main_loop(loop);
  const auto chunks = [](const Expr& line) {
    return [=](const Expr& k) { return Chunk{line % queries * head + k % head, select(k < head, 8, 0)}; };
  };
  const GlobalTile a{.chunks = {input("a", uint32), float16, Along::k, chunks}};
  const Matrix out = result("out");
  main_loop.for_each_tile(matrix::TileGrid(loop.grid_tile()),
                          [&](const matrix::Tile& tile) { out.store(tile, main_loop.multiply(tile, a, a)); });
}

TEST(Tiles, ChunksFeedMatrixUnitsAndMultiplyAddsAlike) {
  const Array a = signs({queries, head}, 1), wide = a.astype(float32);
  const matrix::GridSizes sizes{.rows = queries, .columns = queries, .k = head};
  for (const Device device : device_names()) {
    SCOPED_TRACE(device.str());
    const LoopPlan loop = plan_main_loop("square", device.info(), {Unit::best(device.info(), float16), sizes});
    const Array out = empty({1, 1, queries, queries}, {float32, device});
    Arguments arguments{a.to(device)};
    Matrix::append(arguments, out);
    const std::int64_t workgroups = loop.append_grid(arguments, device.info(), sizes);
    Kernel("square", square_of_chunks).launch(device, loop, workgroups, arguments);
    EXPECT_EQ(out.to_vector<float>(), matmul(wide, wide.T()).to_vector<float>());
  }
}

TEST(Tiles, WhatOnlyMultiplyAddsCanDoIsRefusedOnAMatrixUnit) {
  const Device device("cpu:ampere");
  const LoopPlan loop =
      plan_main_loop("l1", device.info(), {Unit::best(device.info(), float16), {.rows = 1, .columns = 1}});
  Arguments arguments;
  EXPECT_THAT(
      [&] { MatrixOperand::append(arguments, zeros({1, 1, 8, 8}, {bfloat16, device}), loop, Side::a); },
      testing::ThrowsMessage<InvalidArgument>(testing::HasSubstr("multiplies float16, but an operand is bfloat16")));
  const auto l1 = [](const LoopPlan& plan) {
    const GlobalTile ones = GlobalTile::computed([](const Expr&, const Expr&) { return constant(1, float32); });
    const auto add = [](const Expr& a, const Expr& b, const Expr& sum) { return sum + abs(a - b); };
    MainLoop(plan).multiply({.row = 0, .column = 0, .steps = 1}, ones, ones, {add});
  };
  EXPECT_THAT([&] { Kernel<LoopPlan>("l1", l1).launch(device, loop, 1, {}); },
              testing::ThrowsMessage<InvalidArgument>(testing::HasSubstr("use Unit::multiply_adds")));
}

TEST(Tiles, ALoadBeforeTheTasksWaitsForTheEarlierKernel) {
  const Device device = offline_device("cuda:sm_90a");
  const auto hoists = [](const LoopPlan& plan) {
    const Buffer x = output("x", float32);
    const Expr first = x[0];
    MainLoop(plan).for_each_task(1, [&](const Expr& task) { x[task + 1] = first; });
  };
  const LoopPlan loop = LoopPlan::of({float32, {16, 16, 8}}, device.info());
  const Array x = empty({2}, {float32, device});
  const std::string source =
      observe_plan([&] { Kernel<LoopPlan>("hoists", hoists).launch(device, loop, 1, {x}); }).launches.at(0).source;
  EXPECT_LT(source.find("griddepcontrol.wait"), source.find("x_[0]"));
  EXPECT_NE(source.find("x_[0]"), std::string::npos);
}

TEST(Tiles, SumsThatDoNotDivideAreRefused) {
  const auto uneven = [](const NoSpec&) { Sums({Unit::best(target(), float16), 48, 64, 2, 4}); };
  EXPECT_THAT([&] { Kernel<NoSpec>("uneven", uneven).launch("cpu:ampere", {}, 1, {}); },
              testing::ThrowsMessage<InvalidArgument>(testing::HasSubstr("48 by 64 sums do not divide")));
}

}  // namespace
}  // namespace warploom::kernel::tiles
