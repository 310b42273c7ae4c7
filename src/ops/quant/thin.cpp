// Products with few rows of x, whose time goes into reading the weights. Those are widened in registers, and used
// there.
#include <algorithm>

#include "blocks/matrix/packing.hpp"
#include "blocks/sm90/instructions.hpp"
#include "core/powers_of_two.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/quant/product.hpp"
#include "runtime/choice.hpp"
#include "warploom/kernel/collectives.hpp"
#include "warploom/kernel/tiles/unit.hpp"

namespace warploom::ops::quant {
namespace {

using namespace kernel;
using namespace kernel::matrix;
using quantized::Reader;

/// What both kernels end with. A tile is some rows of x by some lines of the weights.
struct ResultSpec {
  MatrixSpec out;
  EpilogueSpec epilogue;
  auto operator<=>(const ResultSpec&) const = default;
};

class Result {
 public:
  explicit Result(const ResultSpec& spec)
      : out_(Matrix::output("out", spec.out, int32)),
        epilogue_(spec.epilogue, float32, int32),
        row_tiles_("row_tiles", int32) {}

  static ResultSpec append(Arguments& arguments, const Product& product, int tile_rows) {
    Matrix::append(arguments, product.out);
    Epilogue::append(arguments, product.finish, float32);
    Divisor::append(arguments, ceil_div(product.m(), tile_rows), int32);
    return {{.dtype = product.out.dtype()}, EpilogueSpec::of(product.finish, 1)};
  }

  /// Neighbouring workgroups read the same weights.
  Tile own_tile(int rows, int lines) const {
    const auto [across, down] = row_tiles_.divide(group_id());
    return {.row = down * rows, .column = across * lines};
  }
  Expr clamped_row(const Expr& row) const { return min(row, out_.rows() - 1); }
  void store(const Tile& tile, const Accumulators& sums) const { out_.store(tile, epilogue_(tile, sums)); }

 private:
  Matrix out_;
  Epilogue epilogue_;
  Divisor row_tiles_;
};

constexpr int thin_threads = 128;

struct ThinSpec {
  quantized::ReaderSpec stored{};
  MatrixSpec x{};
  ResultSpec result{};
  /// A team of threads shares the k of `rows` by `lines` sums, and each takes `words` of a line at a time.
  int rows, lines, words, team;
  auto operator<=>(const ThinSpec&) const = default;
};

void thin_kernel(const ThinSpec& spec) {
  set_workgroup_size(thin_threads);
  const Reader weights(spec.stored);
  const Matrix x = Matrix::input("x", spec.x, int32);
  const Result result(spec.result);
  sm90::await_earlier_kernels();

  const int per_word = spec.stored.codes_per_word(), vector = spec.x.vector;
  const Team team{spec.team};
  Tile tile = result.own_tile(spec.rows, spec.lines * thin_threads / spec.team);
  tile.column = tile.column + team.index() * spec.lines;
  const Vars sums = make_vars(spec.rows * spec.lines, 0.0f, "sum");
  for (auto first : loop(team.member() * spec.words, weights.words_per_row(), spec.team * spec.words)) {
    std::vector<Reader::Run> runs;
    for (int j = 0; j < spec.lines; ++j) runs.push_back(weights.load(tile.column + j, first, spec.words));
    for (int word = 0; word < spec.words; ++word) {
      std::vector<Exprs> widened;
      for (const Reader::Run& run : runs) widened.push_back(weights.values(run, word));
      for (int n = 0; n < spec.rows * per_word; n += vector) {
        const int i = n / per_word, index = n % per_word;
        const Expr k = (first + word) * per_word + index;
        const Exprs values =
            x.load(x.row_offset(result.clamped_row(tile.row + i)) + min(k, x.columns() - vector), vector);
        for (int j = 0; j < spec.lines; ++j) {
          Expr sum = sums[i * spec.lines + j];
          for (int v = 0; v < vector; ++v) sum = fma(select(k < x.columns(), values[v], 0), widened[j][index + v], sum);
          sums[i * spec.lines + j] = sum;
        }
      }
    }
  }
  Accumulators total{.values = team_reduce_each(team, read(sums), std::plus<>())};
  for (int i = 0; i < spec.rows; ++i) total.rows.emplace_back(i);
  for (int j = 0; j < spec.lines; ++j) total.columns.emplace_back(j);
  when(team.member() == 0, [&] { result.store(tile, total); });
}

struct ThinMmaSpec {
  quantized::ReaderSpec stored{};
  ResultSpec result{};
  DType dtype;
  /// A workgroup has this many times 8 rows of x and 16 lines of the weights. Its warps take the steps of k in turn.
  int row_blocks, line_blocks, warps;
  /// The last step reaches past x's columns.
  bool ragged;
  /// Of a compute unit, which bounds a thread's registers.
  int resident_warps;
  /// A step's weights are fetched while the step before is multiplied.
  bool fetches_ahead;
  auto operator<=>(const ThinMmaSpec&) const = default;
};

/// The weights are mma.sync's first operand, of which four threads share a line. They may take any k, if they take the
/// same of x, so each reads 16 neighbouring bytes in a step.
void thin_mma_kernel(const ThinMmaSpec& spec) {
  set_workgroup_size(32 * spec.warps);
  set_resident_workgroups(spec.resident_warps / spec.warps);
  // That leaves the cache to x.
  const Reader weights(spec.stored, {.streaming = true});
  const Buffer x = input("x", uint32);
  const Expr x_pitch = scalar("x_pitch", int32), x_pairs = scalar("x_pairs", int32);
  const Result result(spec.result);
  sm90::await_earlier_kernels();

  const int rows = 8 * spec.row_blocks, lines = 16 * spec.line_blocks,
            pairs_per_word = spec.stored.codes_per_word() / 2;
  const Tile tile = result.own_tile(rows, lines);
  const Expr warp = local_id() >> 5, quad = (local_id() >> 2) & 7, in_quad = local_id() & 3;
  const int stride = quantized::row_granule * spec.warps;

  const auto fetch = [&](const Expr& step_word) {
    const Expr first = min(step_word, weights.words_per_row() - quantized::row_granule) + in_quad * 4;
    Exprs fetched;
    for (int line = 0; line < lines; line += 8) {
      const Reader::Run run = weights.load(tile.column + quad + line, first, 4);
      fetched.insert(fetched.end(), run.words.begin(), run.words.end());
      fetched.insert(fetched.end(), {run.scale, run.offset});
    }
    return fetched;
  };
  Vars held;
  for (const Expr& value : spec.fetches_ahead ? fetch(warp * quantized::row_granule) : Exprs())
    held.emplace_back(value, "held");
  const Vars sums = make_vars(4 * spec.row_blocks * spec.line_blocks, 0.0f, "sum");
  for (auto turn : loop(0, weights.words_per_row(), stride, {.unroll = 1})) {
    const Expr step_word = turn + warp * quantized::row_granule;
    const Exprs now = spec.fetches_ahead ? read(held) : fetch(step_word);
    const Exprs next = spec.fetches_ahead ? fetch(step_word + stride) : Exprs();
    const auto pairs = [&](int eighth, int word) {
      const auto at = now.begin() + std::ptrdiff_t{6} * eighth;
      return weights.pairs({{at, at + 4}, at[4], at[5]}, word, spec.dtype);
    };
    for (int word = 0; word < 4; word += 4 / pairs_per_word) {
      const Expr pair = (step_word + in_quad * 4 + word) * pairs_per_word;
      std::vector<Exprs> b;
      for (int i = 0; i < spec.row_blocks; ++i) {
        b.push_back(x.load_vector(
            result.clamped_row(tile.row + quad + 8 * i) * x_pitch + (spec.ragged ? min(pair, x_pairs - 4) : pair), 4));
        for (Expr& value : b.back()) value = spec.ragged ? select(pair < x_pairs, value, 0) : value;
      }
      for (int n = 0; n < 4 * spec.line_blocks; n += 2) {
        const int j = n / 4, at = n % 4, own_word = word + at / pairs_per_word, own = at % pairs_per_word;
        const Exprs upper = pairs(2 * j, own_word), lower = pairs(2 * j + 1, own_word);
        const Exprs a{upper[own], lower[own], upper[own + 1], lower[own + 1]};
        for (int i = 0; i < spec.row_blocks; ++i)
          sm80::mma(spec.dtype, std::span(sums).subspan(4 * (i * spec.line_blocks + j), 4), a,
                    std::span(b[i]).subspan(at, 2));
      }
    }
    for (std::size_t i = 0; i < held.size(); ++i) held[i] = next[i];
  }

  const Shared<float> partial(spec.warps * rows * lines, {.name = "partial"});
  for (int n = 0; n < std::ssize(sums); ++n) {
    const Expr row = in_quad * 2 + (n / 4 / spec.line_blocks * 8 + n % 2),
               line = quad + (n / 4 % spec.line_blocks * 16 + n % 4 / 2 * 8);
    partial.store((warp * rows + row) * lines + line, sums[n]);
  }
  barrier();
  for (auto place : loop(local_id(), rows * lines, workgroup_size())) {
    Exprs terms;
    for (int other = 0; other < spec.warps; ++other) terms.push_back(partial.load(place + other * rows * lines));
    result.store(tile,
                 {.rows = {place / lines}, .columns = {place % lines}, .values = {tree_reduce(terms, std::plus<>())}});
  }
}

}  // namespace

void run_thin(const Product& product) {
  const DeviceInfo& device = product.device().info();
  const bool many_lines = product.n() >= std::int64_t{32} * device.compute_units;
  ThinSpec spec{.rows = power_of_two_up_to(product.m(), 4),
                .lines = runtime::choose("quant.lines", many_lines && device.is_gpu ? 4 : 1, {1, 2, 4}),
                .words = runtime::choose("quant.words", 2, {1, 2, 4}),
                .team = runtime::choose("quant.team", product.b.shape(3) >= 128 ? 32 : 8, {8, 32, 128})};
  const Array x = contiguous(product.a);
  Arguments arguments;
  spec.stored = Reader::append(arguments, product.weights);
  const int vector =
      MatrixSpec::of(x, std::min(spec.stored.codes_per_word(), device.vector_bytes / itemsize(x.dtype()))).vector;
  spec.x = {.dtype = x.dtype(), .dense = true, .vector = product.k() > 1 ? vector : 1};
  Matrix::append(arguments, x);
  spec.result = Result::append(arguments, product, spec.rows);
  const std::int64_t workgroups =
      ceil_div(product.m(), spec.rows) * ceil_div(product.n(), spec.lines * thin_threads / spec.team);
  Kernel("quant_matmul_thin", thin_kernel).launch(product.device(), spec, workgroups, arguments);
}

bool thin_mma_accepts(const Product& product, const DeviceInfo& device) {
  if (!mma_accepts(product, device)) return false;
  const MatrixUnit& unit = tiles::Unit::best(device, product.dtype()).on(device);
  return unit.kind == MatrixUnit::Kind::mma_sync && unit.depth == 16;
}

void run_thin_mma(const Product& product) {
  const DeviceInfo& device = product.device().info();
  const std::int64_t words = product.b.shape(3);
  // More lines share each load of x, as long as every compute unit still gets a few workgroups.
  const int row_blocks = power_of_two_up_to(ceil_div(product.m(), 8), 4);
  int wanted = power_of_two_below(product.n() / (std::int64_t{48} * device.compute_units), product.m() > 4 ? 4 : 2);
  // With so few workgroups for each, the busiest compute unit sets the time.
  const auto busiest = [&](int blocks) {
    return ceil_div(product.n(), std::int64_t{16} * blocks * device.compute_units) * blocks;
  };
  if (wanted == 4 && busiest(3) < busiest(4)) wanted = 3;
  const int line_blocks = std::min(runtime::choose("quant.line_blocks", wanted, {1, 2, 3, 4}), 8 / row_blocks);
  const std::int64_t workgroups =
      ceil_div(product.m(), std::int64_t{8} * row_blocks) * ceil_div(product.n(), std::int64_t{16} * line_blocks);
  // With few rows of x, warps are cheap, and more of them keep more loads in flight.
  const bool is_full = product.m() > 4 && workgroups >= std::int64_t{3} * device.compute_units;
  const int warps = is_full || words < std::int64_t{8} * quantized::row_granule ? 4 : 8;
  ThinMmaSpec spec{.dtype = product.dtype(),
                   .row_blocks = row_blocks,
                   .line_blocks = line_blocks,
                   .warps = runtime::choose("quant.warps", warps, {2, 4, 8}),
                   .ragged = false,
                   .resident_warps = product.m() <= 4   ? 24
                                     : line_blocks == 3 ? 20
                                                        : 16,
                   // Two steps of a larger tile would not fit in the registers of that many warps.
                   .fetches_ahead = product.m() > 4 && std::max(row_blocks, line_blocks) <= 2};

  const Array x = pack(product.a, {.along = Along::k, .padded = product.k() % 8 != 0});
  Arguments arguments;
  spec.stored = Reader::append(arguments, product.weights);
  spec.ragged =
      x.shape(3) != round_up(words, std::int64_t{quantized::row_granule} * spec.warps) * spec.stored.codes_per_word();
  arguments.insert(arguments.end(), {x, x.shape(2) > 1 ? x.stride(2) / 2 : 0, x.shape(3) / 2});
  spec.result = Result::append(arguments, product, 8 * row_blocks);
  Kernel("quant_matmul_thin_mma", thin_mma_kernel).launch(product.device(), spec, workgroups, arguments);
}

}  // namespace warploom::ops::quant
