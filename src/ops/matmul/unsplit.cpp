#include "ops/matmul/unsplit.hpp"

#include <algorithm>

#include "warploom/kernel/collectives.hpp"

namespace warploom::ops::products {

using namespace kernel;
using namespace kernel::matrix;

bool repays_split(const Product& product) {
  const GridSizes sizes = product.grid_sizes(true);
  const double products =
      static_cast<double>(product.batches() * sizes.rows * sizes.columns) * static_cast<double>(sizes.k);
  return sizes.k >= 64 && std::max(product.m(), product.n()) >= 128 && products >= 1e8;
}

Unsplit::Unsplit(DType dtype, DType index_dtype)
    : a_(Matrix::input("original_a", {.dtype = dtype}, index_dtype)),
      b_(Matrix::input("original_b", {.dtype = dtype}, index_dtype)) {}

void Unsplit::append(Arguments& arguments, const Product& product) {
  Matrix::append(arguments, product.a);
  Matrix::append(arguments, product.b);
}

Accumulators Unsplit::redo_where_not_finite(const Tile& tile, int depth, Accumulators sums) const {
  const Matrix &a = a_, &b = b_;
  constexpr int columns_at_once = 8;
  for (int first = 0; first < sums.column_count(); first += columns_at_once) {
    const Accumulators slice = sums.column_slice(first, std::min(columns_at_once, sums.column_count() - first));
    Vars values;
    for (const Expr& value : slice.values) values.emplace_back(value, "checked");
    const Expr total = tree_reduce(slice.values, std::plus<>());

    const auto redo = [&] {
      for (const Var<>& value : values) value = constant(0, total.dtype());
      const Expr last_k = min((tile.first_step + tile.steps) * depth, a.columns());
      for (auto k : loop(tile.first_step * depth, last_k, 1, {.unroll = 1})) {
        const auto load = [&](const Matrix& x, const Expr& line) {
          return x.load(x.batch_offset(tile.batch) + x.row_offset(min(line, x.rows() - 1)) + x.column_offset(k), 1)[0];
        };
        Exprs b_values;
        for (const Expr& column : slice.columns) b_values.push_back(load(b, tile.column + column));
        for (int i = 0; i < slice.row_count(); ++i) {
          const Expr a_value = load(a, tile.row + slice.rows[i]);
          for (int j = 0; j < slice.column_count(); ++j) {
            const Var<>& value = values[i * slice.column_count() + j];
            value = multiply_add(a_value, b_values[j], value);
          }
        }
      }
    };
    when(!isfinite(total), [&] {
      // Past an edge, a sum may be anything.
      Exprs inside;
      for (int i = 0; i < slice.row_count(); ++i) {
        for (int j = 0; j < slice.column_count(); ++j) {
          const Expr counts = (tile.row + slice.rows[i] < a.rows()) & (tile.column + slice.columns[j] < b.rows());
          inside.push_back(select(counts, slice.at(i, j), constant(0, total.dtype())));
        }
      }
      when(!isfinite(tree_reduce(inside, std::plus<>())), redo);
    });
    for (int i = 0; i < slice.row_count(); ++i) {
      for (int j = 0; j < slice.column_count(); ++j) sums.at(i, first + j) = values[i * slice.column_count() + j];
    }
  }
  return sums;
}

}  // namespace warploom::ops::products
