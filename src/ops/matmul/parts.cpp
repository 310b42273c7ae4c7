#include <algorithm>

#include "blocks/sm90/instructions.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/matmul/product.hpp"
#include "runtime/choice.hpp"
#include "warploom/kernel/collectives.hpp"

// Where there are too few tiles to fill a device, k is split, and a second kernel adds the parts in a fixed order.
namespace warploom::ops::products {
namespace {

using namespace kernel;
using namespace kernel::matrix;

struct AddPartsSpec {
  MatrixSpec parts;
  MatrixSpec out;
  EpilogueSpec epilogue;
  DType index_dtype;
  int threads;
  /// Threads that share the parts of one vector of the result.
  int team;
  auto operator<=>(const AddPartsSpec&) const = default;
};

void add_parts_kernel(const AddPartsSpec& spec) {
  set_workgroup_size(spec.threads);
  const Matrix parts = Matrix::input("parts", spec.parts, spec.index_dtype);
  const Matrix out = Matrix::output("out", spec.out, spec.index_dtype);
  const Epilogue epilogue(spec.epilogue, spec.parts.dtype, spec.index_dtype);
  const Divisor vectors_per_row("vectors_per_row", spec.index_dtype);
  const Divisor rows("rows", spec.index_dtype);
  const Divisor inner_batches("inner_batches", spec.index_dtype);
  const Expr vector_count = scalar("vector_count", spec.index_dtype);
  const Expr part_count = scalar("part_count", int32);
  sm90::await_earlier_kernels();

  const int width = spec.parts.vector;
  const int teams = spec.threads / spec.team;
  const Team team{spec.team, teams};
  const Expr position = cast(group_id(), spec.index_dtype) * teams + cast(team.index(), spec.index_dtype);
  const Expr inside = min(position, vector_count - 1);
  const auto [line, vector] = vectors_per_row.divide(inside);
  const auto [matrix, row] = rows.divide(line);
  const auto [outer, inner] = inner_batches.divide(matrix);
  const Tile tile{{cast(outer, int32), cast(inner, int32)}, cast(row, int32), cast(vector, int32) * width};

  const Vars sums = make_vars(width, constant(0, spec.parts.dtype), "sum");
  const Expr start = parts.row_offset(tile.row) + parts.column_offset(tile.column);
  for (auto part : loop(team.member(), part_count, spec.team, {.unroll = 4})) {
    const Exprs values =
        parts.load(start + parts.batch_offset({tile.batch.outer * part_count + part, tile.batch.inner}), width);
    for (int i = 0; i < width; ++i) sums[i] += values[i];
  }

  Accumulators total{.rows = {0}, .run = width, .values = team_reduce_each(team, read(sums), std::plus<>())};
  for (int i = 0; i < width; ++i) total.columns.emplace_back(i);
  when((position < vector_count) & (team.member() == 0), [&] { out.store(tile, epilogue(tile, total)); });
}

}  // namespace

Array allocate_parts(const Product& product, int parts) {
  return empty({product.out.shape(0) * parts, product.out.shape(1), product.m(), product.n()},
               {product.sum_dtype(), product.device()});
}

void add_parts(const Product& product, const Array& parts) {
  const DeviceInfo& device = product.device().info();
  const std::int64_t part_count = parts.shape(0) / product.out.shape(0);
  const DType dtype = parts.dtype();
  const int width = product.n() == 1 ? 1 : MatrixSpec::of(parts, device.vector_bytes / itemsize(dtype)).vector;
  const std::int64_t vectors = product.out.size() / width;
  const bool crowded = vectors < std::int64_t{256} * device.compute_units;
  const AddPartsSpec spec{.parts = {.dtype = dtype, .dense = true, .vector = width},
                          .out = MatrixSpec::of(product.out, width),
                          .epilogue = EpilogueSpec::of(product.finish, width),
                          .index_dtype = promote_types(index_dtype({parts}), product.index_dtype()),
                          .threads = device.vector_bytes == 0 ? std::min(1024, device.max_workgroup_size) : 128,
                          .team = !crowded || part_count < 16 ? 1
                                  : part_count < 256          ? 8
                                                              : 64};
  Arguments arguments;
  Matrix::append(arguments, parts);
  Matrix::append(arguments, product.out);
  Epilogue::append(arguments, product.finish, dtype);
  for (const std::int64_t length : {product.n() / width, product.m(), product.out.shape(1)}) {
    Divisor::append(arguments, length, spec.index_dtype);
  }
  arguments.emplace_back(vectors);
  arguments.emplace_back(part_count);
  Kernel("matmul_add_parts", add_parts_kernel)
      .launch(product.device(), spec, ceil_div(vectors, spec.threads / spec.team), arguments);
}

void run_in_parts(const Product& product, int parts, const std::function<void(const Product&)>& launch) {
  if (parts == 1) return launch(product);
  Product partial = product;
  partial.out = allocate_parts(product, parts);
  partial.finish = {};
  launch(partial);
  add_parts(product, partial.out);
}

int choose_parts(std::int64_t steps, std::int64_t wanted, std::int64_t fewest) {
  const int preferred = usable_parts(steps, std::max(wanted, fewest));
  if (fewest > 1) return preferred;
  return usable_parts(steps, runtime::choose("matmul.parts", preferred, {preferred, 1, 2, 3, 4, 5, 6, 8, 16, 32, 64}));
}

}  // namespace warploom::ops::products
