#pragma once

#include <cstdint>

#include "warploom/kernel/divisor.hpp"
#include "warploom/kernel/language.hpp"

// The terms of matrix kernels. A main loop computes one tile of
//
//     result[row, column] = sum over k of a[row, k] * b[column, k]
//
// so both operands are indexed by (line, k), a line being a row for a and a column for b. A kernel picks its tiles,
// gives the main loop a loader for each operand, and does what it likes with the Accumulators that come back.
// Positions are int32; only offsets into memory may be wider.
namespace warploom::kernel::matrix {

/// The axis on which an operand's neighbours in memory lie.
enum class Along : std::uint8_t { k, lines };

struct TileShape {
  int rows = 0;
  int columns = 0;
  /// The stretch of k in one step of the main loop.
  int depth = 0;
  auto operator<=>(const TileShape&) const = default;
};

/// One thread's part of a tile: the value at each of its rows and each of its columns.
struct Accumulators {
  /// Counted from the tile's corner, and rising.
  Exprs rows;
  Exprs columns;
  /// The columns come in runs of this many neighbours, which start at its multiples.
  int run = 1;
  /// Row-major.
  Exprs values;

  int row_count() const { return static_cast<int>(rows.size()); }
  int column_count() const { return static_cast<int>(columns.size()); }
  const Expr& at(int i, int j) const { return values[i * columns.size() + j]; }
  Expr& at(int i, int j) { return values[i * columns.size() + j]; }

  /// `count` of the thread's columns, starting with its `first`.
  Accumulators column_slice(int first, int count) const;
  /// Reads each pair of columns as one column of complex numbers.
  Accumulators as_complex() const;
};

/// a * b + sum, fused where the dtype and the device allow.
Expr multiply_add(const Expr& a, const Expr& b, const Expr& sum);

/// A place in a batch of two axes.
struct Batch {
  Expr outer = 0;
  Expr inner = 0;
};

/// One piece of work.
struct Tile {
  Batch batch{};
  /// Its corner.
  Expr row;
  Expr column;
  /// Where k is split into parts, which one this is.
  Expr part = 0;
  Expr first_step = 0;
  Expr steps;
};

struct GridSizes {
  std::int64_t outer_batches = 1;
  std::int64_t inner_batches = 1;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t k = 0;
  /// One that `usable_parts` returned.
  int parts = 1;
  /// Tiles are walked in bands of this many rows of tiles, down and then across, so that those at work together share
  /// their operands in the L2 cache.
  int band = 8;

  std::int64_t tile_count(TileShape shape) const;
};

/// The most parts, up to `wanted`, into which `steps` divide with none empty and all but the last equal.
int usable_parts(std::int64_t steps, std::int64_t wanted);

/// Numbers the tiles of a batch of products.
class TileGrid {
 public:
  /// Declares the parameters that `append` fills.
  explicit TileGrid(TileShape shape);
  static void append(Arguments& arguments, const GridSizes& sizes, TileShape shape);

  const Expr& tile_count() const { return tile_count_; }
  Tile tile(const Expr& index) const;
  /// Where a tile's sums go in a result that has one matrix for each part: part p of outer batch i is at parts * i + p.
  Tile destination(Tile tile) const;

 private:
  TileShape shape_;
  Expr tile_count_;
  Divisor tiles_per_matrix_;
  Divisor tiles_per_band_;
  Divisor band_;
  Divisor last_band_;
  Expr full_bands_;
  Expr last_column_tile_;
  Divisor parts_;
  Divisor inner_batches_;
  Expr steps_;
  Expr steps_per_part_;
};

}  // namespace warploom::kernel::matrix
