#include "warploom/kernel/matrix/tile.hpp"

#include <algorithm>

#include "core/shape.hpp"

namespace warploom::kernel::matrix {

Accumulators Accumulators::column_slice(int first, int count) const {
  Accumulators slice{rows, Exprs(columns.begin() + first, columns.begin() + first + count), std::min(run, count), {}};
  for (int i = 0; i < row_count(); ++i) {
    for (int j = first; j < first + count; ++j) slice.values.push_back(at(i, j));
  }
  return slice;
}

Accumulators Accumulators::as_complex() const {
  Accumulators paired{rows, {}, run / 2, {}};
  for (int j = 0; j < column_count(); j += 2) paired.columns.push_back(columns[j] >> 1);
  for (std::size_t i = 0; i < values.size(); i += 2) paired.values.push_back(make_complex(values[i], values[i + 1]));
  return paired;
}

Expr multiply_add(const Expr& a, const Expr& b, const Expr& sum) {
  if (is_floating(sum.dtype())) return fma(a, b, sum);
  if (!is_complex(sum.dtype())) return a * b + sum;
  return make_complex(fma(-imag(a), imag(b), fma(real(a), real(b), real(sum))),
                      fma(imag(a), real(b), fma(real(a), imag(b), imag(sum))));
}

std::int64_t GridSizes::tile_count(TileShape shape) const {
  return outer_batches * inner_batches * parts * ceil_div(rows, shape.rows) * ceil_div(columns, shape.columns);
}

int usable_parts(std::int64_t steps, std::int64_t wanted) {
  if (steps <= 1 || wanted <= 1) return 1;
  return static_cast<int>(ceil_div(steps, ceil_div(steps, wanted)));
}

TileGrid::TileGrid(TileShape shape)
    : shape_(shape),
      tile_count_(scalar("tile_count", int32)),
      tiles_per_matrix_("tiles_per_matrix", int32),
      tiles_per_band_("tiles_per_band", int32),
      band_("band", int32),
      last_band_("last_band", int32),
      full_bands_(scalar("full_bands", int32)),
      last_column_tile_(scalar("last_column_tile", int32)),
      parts_("parts", int32),
      inner_batches_("inner_batches", int32),
      steps_(scalar("steps", int32)),
      steps_per_part_(scalar("steps_per_part", int32)) {}

void TileGrid::append(Arguments& arguments, const GridSizes& sizes, TileShape shape) {
  const std::int64_t row_tiles = ceil_div(sizes.rows, shape.rows);
  const std::int64_t column_tiles = ceil_div(sizes.columns, shape.columns);
  const std::int64_t band = std::min<std::int64_t>(sizes.band, row_tiles);
  const std::int64_t steps = ceil_div(sizes.k, shape.depth);
  arguments.emplace_back(sizes.tile_count(shape));
  Divisor::append(arguments, row_tiles * column_tiles, int32);
  Divisor::append(arguments, band * column_tiles, int32);
  Divisor::append(arguments, band, int32);
  Divisor::append(arguments, std::max<std::int64_t>(row_tiles % band, 1), int32);
  arguments.emplace_back(row_tiles / band);
  arguments.emplace_back(column_tiles - 1);
  Divisor::append(arguments, sizes.parts, int32);
  Divisor::append(arguments, sizes.inner_batches, int32);
  arguments.emplace_back(steps);
  arguments.emplace_back(ceil_div(steps, sizes.parts));
}

Tile TileGrid::tile(const Expr& index) const {
  const auto [matrix, in_matrix] = tiles_per_matrix_.divide(index);
  const auto [batch, part] = parts_.divide(matrix);
  const auto [outer, inner] = inner_batches_.divide(batch);

  const auto [band, in_band] = tiles_per_band_.divide(in_matrix);
  const Divisor::Result in_full = band_.divide(in_band);
  const Divisor::Result in_last = last_band_.divide(in_band);
  const Expr full = band < full_bands_;
  const Expr row_tile = band * band_.value() + select(full, in_full.remainder, in_last.remainder);
  const Expr across = select(full, in_full.quotient, in_last.quotient);
  // Odd bands run backwards, to start on the columns that are still cached.
  const Expr column_tile = select((band & 1) == 0, across, last_column_tile_ - across);

  const Expr first_step = part * steps_per_part_;
  return {.batch = {outer, inner},
          .row = row_tile * shape_.rows,
          .column = column_tile * shape_.columns,
          .part = part,
          .first_step = first_step,
          .steps = min(steps_per_part_, steps_ - first_step)};
}

Tile TileGrid::destination(Tile tile) const {
  tile.batch.outer = tile.batch.outer * parts_.value() + tile.part;
  return tile;
}

}  // namespace warploom::kernel::matrix
