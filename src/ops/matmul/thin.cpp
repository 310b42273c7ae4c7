#include <algorithm>
#include <cstdlib>

#include "blocks/sm90/instructions.hpp"
#include "core/powers_of_two.hpp"
#include "core/shape.hpp"
#include "ops/matmul/product.hpp"
#include "runtime/choice.hpp"
#include "warploom/kernel/collectives.hpp"

// Products whose time goes into reading one operand, `a`: matrix by vector, dot products, and batches of tiny matrices.
// A team of threads shares the k of one small block of the result, and reads straight from global memory.
namespace warploom::ops::products {
namespace {

using namespace kernel;
using namespace kernel::matrix;

constexpr int threads = 256;
constexpr int widest_block = 8;

struct ThinSpec {
  MatrixSpec a, b, out;
  EpilogueSpec epilogue;
  DType index_dtype;
  /// A team's block of the result, and the k that a thread takes at once.
  TileShape block;
  int team;
  /// Neighbouring threads belong to neighbouring teams, since a's neighbours in memory do not lie along k.
  bool interleaved;
  bool conjugate_a;
  auto operator<=>(const ThinSpec&) const = default;
};

/// Reads `lines` by `depth` elements of an operand, line by line. Lines past the end repeat the last.
class BlockReader {
 public:
  BlockReader(const Matrix& operand, const Batch& batch, const Expr& first_line, int lines, int depth)
      : operand_(operand), lines_(lines), depth_(depth) {
    const MatrixSpec& spec = operand.spec();
    (spec.column_major ? line_run_ : k_run_) = spec.vector;
    for (int line = 0; line < lines; line += line_run_) {
      const Expr inside = min(first_line + line, operand.rows() - line_run_);
      starts_.push_back(operand.batch_offset(batch) + operand.row_offset(inside));
    }
  }

  Exprs read(const Expr& first_k) const {
    Exprs values(static_cast<std::size_t>(lines_) * depth_);
    for (int line = 0; line < lines_; line += line_run_) {
      for (int k = 0; k < depth_; k += k_run_) {
        const Exprs run =
            operand_.load(starts_[line / line_run_] + operand_.column_offset(first_k + k), line_run_ * k_run_);
        for (int i = 0; i < line_run_ * k_run_; ++i) values[line * depth_ + k + i * (k_run_ > 1 ? 1 : depth_)] = run[i];
      }
    }
    return values;
  }

 private:
  const Matrix& operand_;
  int lines_;
  int depth_;
  int line_run_ = 1;
  int k_run_ = 1;
  Exprs starts_;
};

void thin_kernel(const ThinSpec& spec) {
  set_workgroup_size(threads);
  const DType dtype = compute_dtype(promote_types(spec.a.dtype, spec.b.dtype));
  const auto [rows, columns, depth] = spec.block;
  const Matrix a = Matrix::input("a", spec.a, spec.index_dtype);
  const Matrix b = Matrix::input("b", spec.b, spec.index_dtype);
  const Matrix out = Matrix::output("out", spec.out, spec.index_dtype);
  const Epilogue epilogue(spec.epilogue, dtype, spec.index_dtype);
  const TileGrid grid({rows, columns, depth * spec.team});
  const Divisor groups_per_part("groups_per_part", int32);
  const Expr part_count = scalar("part_count", int32);
  const Expr k_per_part = scalar("k_per_part", int32);
  sm90::await_earlier_kernels();

  const int teams = threads / spec.team;
  const Team team{spec.team, spec.interleaved ? teams : 1};
  const auto [part, group] = groups_per_part.divide(group_id());
  const Expr position = group * teams + team.index();
  const Tile tile = grid.tile(min(position, grid.tile_count() - 1));
  const BlockReader a_reader(a, tile.batch, tile.row, rows, depth);
  const BlockReader b_reader(b, tile.batch, tile.column, columns, depth);

  const Vars sums = make_vars(rows * columns, constant(0, dtype), "sum");
  const Expr first_k = part * k_per_part;
  const Expr last_k = min(first_k + k_per_part, a.columns());
  const int loads = std::max(rows * depth / spec.a.vector, columns);
  for (auto k : loop(first_k + team.member() * depth, last_k, spec.team * depth, {.unroll = std::max(8 / loads, 1)})) {
    Exprs a_values = a_reader.read(k);
    const Exprs b_values = b_reader.read(k);
    if (spec.conjugate_a) {
      for (Expr& value : a_values) value = conj(value);
    }
    for (int i = 0; i < rows * columns; ++i) {
      for (int step = 0; step < depth; ++step) {
        sums[i] = multiply_add(a_values[i / columns * depth + step], b_values[i % columns * depth + step], sums[i]);
      }
    }
  }

  Accumulators total{.run = columns, .values = team_reduce_each(team, read(sums), std::plus<>())};
  for (int i = 0; i < rows; ++i) total.rows.emplace_back(i);
  for (int j = 0; j < columns; ++j) total.columns.emplace_back(j);
  Tile destination = tile;
  destination.batch.outer = tile.batch.outer * part_count + part;
  when((position < grid.tile_count()) & (team.member() == 0), [&] { out.store(destination, epilogue(tile, total)); });
}

/// Whether the axis on which teams lie side by side, the rows or else the batch, is nearer in memory than k.
bool teams_lie_closer(const Array& a) {
  const int across = a.shape(2) > 1 ? 2 : 1;
  return a.shape(across) > 1 && a.stride(across) != 0 && std::abs(a.stride(across)) < std::abs(a.stride(3));
}

ThinSpec plan_blocks(const Product& product, const DeviceInfo& device) {
  const int vector = device.vector_bytes / itemsize(product.a.dtype());
  ThinSpec spec{.a = MatrixSpec::of(product.a, vector),
                .interleaved = teams_lie_closer(product.a),
                .conjugate_a = product.conjugate_a && is_complex(product.dtype())};
  const int columns = power_of_two_up_to(product.n(), widest_block);
  // Without subgroups, each sum takes shared memory in every thread.
  const int sum_bytes = itemsize(product.sum_dtype());
  const int room = std::min(128, device.subgroup_width > 0 ? 128 : device.max_shared_bytes / threads) / sum_bytes;
  spec.block.columns = std::min(columns, room);
  const int most_rows = room / spec.block.columns;
  if (spec.a.column_major) {
    spec.a.vector = std::min(spec.a.vector, most_rows);
    spec.block.rows = spec.a.vector;
    spec.block.depth = 1;
  } else {
    // Rows that go together share their loads of b.
    const bool many_rows = product.m() >= std::int64_t{16} * device.compute_units;
    const int wanted = !device.is_gpu || product.m() == 1 ? 1 : product.n() > 1 ? 4 : many_rows ? 2 : 1;
    spec.block.rows = std::min(runtime::choose("matmul.thin_rows", wanted, {1, 2, 4, 8}), most_rows);
    spec.block.depth = spec.a.vector;
  }
  spec.b = MatrixSpec::of(product.b, 1);
  spec.b = MatrixSpec::of(product.b, std::min(vector, spec.b.column_major ? spec.block.columns : spec.block.depth));
  return spec;
}

void launch_thin(const Product& product) {
  const DeviceInfo& device = product.device().info();
  ThinSpec spec = plan_blocks(product, device);
  GridSizes sizes = product.grid_sizes();
  sizes.band = INT32_MAX;
  const std::int64_t blocks = sizes.tile_count(spec.block);
  const std::int64_t reads = ceil_div(product.k(), spec.block.depth);

  // Teams come in few sizes, to bound the number of kernels.
  int team = power_of_two_below(reads / 4, threads);
  if (spec.interleaved) team = std::min(team, threads / power_of_two_up_to(blocks, 16));
  if (team < 32) team = team >= 16 ? 16 : team >= 4 ? 4 : 1;
  // On a GPU that has room to spare, idle members cost nothing, and a growing k needs no new kernel.
  if (device.is_gpu && spec.interleaved && blocks <= std::int64_t{32} * device.compute_units) team = std::max(team, 16);
  spec.team = runtime::choose("matmul.team", team, {1, 4, 8, 16, 32, 64, 128, 256});

  const std::int64_t groups = ceil_div(blocks, threads / spec.team);
  const std::int64_t steps = ceil_div(reads, spec.team);
  const std::int64_t room = std::int64_t{device.compute_units} * 4;
  const std::int64_t wanted = 2 * groups > room ? 1 : std::min({room / groups, steps / 8, product.most_parts()});
  // Short runs also keep a float32 sum accurate.
  const std::int64_t longest_run =
      device.max_loop_iterations == 0 ? 16384 : std::min<std::int64_t>(16384, device.max_loop_iterations / 2);
  const int parts = choose_parts(steps, wanted, ceil_div(steps, longest_run));

  run_in_parts(product, parts, [&](const Product& part) {
    const int run = std::min(spec.block.columns, device.vector_bytes / itemsize(part.out.dtype()));
    spec.out = MatrixSpec::of(part.out, part.n() == 1 ? 1 : run);
    spec.epilogue = EpilogueSpec::of(part.finish, 1);
    spec.index_dtype = part.index_dtype();
    const int k_per_step = spec.block.depth * spec.team;
    Arguments arguments;
    for (const Array& x : {part.a, part.b, part.out}) Matrix::append(arguments, x);
    Epilogue::append(arguments, part.finish, part.sum_dtype());
    TileGrid::append(arguments, sizes, {spec.block.rows, spec.block.columns, k_per_step});
    Divisor::append(arguments, groups, int32);
    arguments.emplace_back(parts);
    arguments.emplace_back(ceil_div(steps, parts) * k_per_step);
    Kernel("matmul_thin", thin_kernel).launch(part.device(), spec, groups * parts, arguments);
  });
}

}  // namespace

bool thin_accepts(const Product& product, const DeviceInfo& /*device*/) { return product.out.size() < INT32_MAX / 2; }

bool thin_suits(const Product& product, const DeviceInfo& device) {
  const std::int64_t shorter = std::min(product.m(), product.n());
  if (shorter == 1 || product.m() * product.n() <= 64) return true;
  if (product.is_mixed()) return shorter <= widest_block;
  // Tensor cores stream 16-bit operands as fast, and have time for more columns.
  const bool tensor_cores = is_half(product.dtype()) && mma_accepts(product, device) && product.k() >= 64;
  // Past 16 bytes of columns, multiply-adds do not keep up with an H100's memory.
  const bool wide =
      shorter * itemsize(product.dtype()) > 16 && std::max(product.m(), product.n()) >= 128 && product.k() >= 64;
  if (wide && hopper_accepts(product, device) && hopper_suits(product, device)) return false;
  return shorter <= widest_block && !tensor_cores;
}

void run_thin(const Product& product) { launch_thin(product.m() < product.n() ? product.transposed() : product); }

}  // namespace warploom::ops::products
