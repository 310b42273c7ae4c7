// Products with many rows on any matrix unit. The pipeline streams x. The weights wait in registers as codes, and are
// widened into one shared tile just before each step.
#include <algorithm>

#include "core/shape.hpp"
#include "ops/quant/product.hpp"
#include "warploom/kernel/tiles.hpp"

namespace warploom::ops::quant {
namespace {

using namespace kernel;
using namespace kernel::matrix;
using quantized::Reader;

struct MmaSpec {
  tiles::LoopPlan loop;
  quantized::ReaderSpec stored;
  tiles::MatrixOperand::Spec x;
  MatrixSpec out;
  EpilogueSpec epilogue;
  auto operator<=>(const MmaSpec&) const = default;
};

void mma_kernel(const MmaSpec& spec) {
  const tiles::LoopPlan& plan = spec.loop;
  const int threads = plan.sums.threads(target());
  set_workgroup_size(threads);
  const Reader weights(spec.stored);
  const tiles::MatrixOperand x("x", spec.x);
  const Matrix out = Matrix::output("out", spec.out, int32);
  const Epilogue epilogue(spec.epilogue, float32, int32);
  const TileGrid grid(plan.tile());
  const Tile tile = grid.tile(group_id());

  const tiles::Pipeline pipeline({plan.a}, plan.stages, plan.sums.staging_bytes(target()));
  const tiles::SharedTile widened = tiles::SharedTile::allocate(plan.b, "weights");
  const tiles::Sums sums(plan.sums, {{pipeline.memory(), pipeline.bytes()}});

  // A step's weights are cut into runs of up to four words, which are dealt out to the threads.
  const int per_word = spec.stored.codes_per_word(), step_words = plan.depth() / per_word;
  const int words = std::min(step_words, 4), runs_per_line = step_words / words,
            runs = plan.sums.columns * runs_per_line;
  const Expr own_line = local_id() / runs_per_line, own_word = local_id() % runs_per_line * words;
  const auto fetch = [&](const Expr& step) {
    const Expr first = min((tile.first_step + step) * step_words + own_word, weights.words_per_row() - words);
    Exprs fetched;
    for (int run = 0; run < runs; run += threads) {
      const Reader::Run loaded = weights.load(tile.column + own_line + run / runs_per_line, first, words);
      fetched.insert(fetched.end(), loaded.words.begin(), loaded.words.end());
      fetched.insert(fetched.end(), {loaded.scale, loaded.offset});
    }
    return fetched;
  };
  const auto widen_into_tile = [&](const Exprs& fetched) {
    auto at = fetched.begin();
    for (int run = 0; run < runs; run += threads, at += words + 2) {
      Exprs pairs;
      for (int word = 0; word < words; ++word) {
        const Exprs more = weights.pairs({{at, at + words}, at[words], at[words + 1]}, word, plan.a.dtype);
        pairs.insert(pairs.end(), more.begin(), more.end());
      }
      for (int pair = 0; pair < std::ssize(pairs); pair += 4)
        widened.memory.store_vector(widened.word_index(own_line, own_word * per_word, run / runs_per_line, 2 * pair),
                                    std::span(pairs).subspan(pair, 4));
    }
  };

  Vars held;
  for (const Expr& value : fetch(0)) held.emplace_back(value, "held");
  pipeline.run(tile.steps, {{x.tile(), tile.row, tile.first_step * plan.depth()}},
               [&](const Expr& step, tiles::Stage& stage) {
                 const Exprs now = read(held), next = fetch(step + 1);
                 when(runs >= threads ? Expr(true) : local_id() < runs, [&] { widen_into_tile(now); });
                 stage.prefetch();
                 barrier();
                 sums.mma(stage[0], widened);
                 for (std::size_t i = 0; i < held.size(); ++i) held[i] = next[i];
               });
  out.store(grid.destination(tile), epilogue(tile, sums.values()));
}

}  // namespace

bool mma_accepts(const Product& product, const DeviceInfo& device) {
  return product.k() > 0 && is_half(product.dtype()) && tiles::Unit::best(device, product.dtype()).is_hardware();
}

void run_mma(const Product& product) {
  const DeviceInfo& device = product.device().info();
  tiles::LoopProblem problem{tiles::Unit::best(device, product.dtype()), product.grid_sizes()};
  problem.sizes.parts = static_cast<int>(std::clamp<std::int64_t>(product.k() / 512, 1, product.most_parts()));
  // wgmma would need a second tile of weights. Where it pays, `panels` reaches it.
  problem.features = tiles::Features::none;
  const tiles::LoopPlan loop = tiles::plan_main_loop("quant", device, problem);
  GridSizes sizes = problem.sizes;
  const std::int64_t steps = ceil_div(sizes.k, loop.depth());
  sizes.parts =
      products::choose_parts(steps, tiles::parts_to_fill(device, problem, loop), tiles::fewest_parts(device, steps));
  products::run_in_parts(product, sizes.parts, [&](const products::Product& part) {
    const int run = loop.sums.store_width(device, part.out.dtype());
    Arguments arguments;
    const MmaSpec spec{loop, Reader::append(arguments, product.weights),
                       tiles::MatrixOperand::append(arguments, part.a, loop.a), MatrixSpec::of(part.out, run),
                       EpilogueSpec::of(part.finish, run)};
    Matrix::append(arguments, part.out);
    Epilogue::append(arguments, part.finish, float32);
    TileGrid::append(arguments, sizes, loop.tile());
    Kernel("quant_matmul_mma", mma_kernel).launch(part.device(), spec, sizes.tile_count(loop.tile()), arguments);
  });
}

}  // namespace warploom::ops::quant
