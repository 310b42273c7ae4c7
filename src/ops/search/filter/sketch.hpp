#pragma once

#include "ops/search/rows.hpp"

// 16-bit stand-ins for the rows and the queries, for the matrix units, with measures of what rounding took from them.
// docs/search.md derives the error bound that these make up.
namespace warploom::ops::search {

/// Rows are moved to a centre, if they are compared by distance, and scaled by a power of two. Any frame gives right
/// answers; one that fits the rows gives tight bounds. It is [dimension + 1]: the centre, then the scale. That
/// brings the largest of some sampled elements to 2^`exponent`.
Array fit_frame(const Array& rows, Metric metric, int exponent = 9);

struct Sketch {
  /// [rows, dimension], aligned for the matrix units: a float16 copy in the frame, or 16-bit rows as they lie.
  Array rows;
  /// Undefined where the rows are not copied.
  Array frame{};
  /// For each row, padded to a multiple of 256: minus half its squared length for a distance, the reciprocal of its
  /// length for a cosine, and undefined for a dot product.
  Array weights{};
  /// For each stretch of 2^`log_stretch` rows, the greatest length and the greatest length of a rounding error. For a
  /// cosine both are relative to the row's length.
  Array measures{};
  int log_stretch = 0;
  /// If not 0, `rows` are the base itself, and a kernel sketches them in its registers, this many neighbours to a lane.
  int fragment_run = 0;

  static constexpr int shortest_stretch = 64;
  /// A rounding error of this length marks rows that are too large or too small to be measured.
  static constexpr double unmeasured = 0x1p40;
};

/// What a Sketch holds of a row.
struct Measures {
  Expr weight, length, loss;
};
/// Of a 16-bit row that is taken as it lies, for a dot product.
Measures measure_unchanged(const Expr& squares);
/// Of a row in its frame that is rounded to float16 without a look at what it loses.
Measures measure_rounded(Metric metric, const Expr& squares, const Expr& nonzeros, const Expr& dimension);

/// Whether `sketch_rows` leaves these rows as they lie.
bool sketches_in_place(const Array& rows);
/// The rows are `walkable`. Without a `frame`, one is fitted to them.
Sketch sketch_rows(const Array& rows, Metric metric, const Array& frame = {});

/// For distances: rows of [2, rows, dimension], two planes whose sum has nearly float32's precision. A row that they
/// do not hold so well has the weight NaN.
Sketch split_rows(const Array& rows, const Array& frame);

/// The float32 numbers that turn a query's filtered values into bounds.
struct Term {
  enum Name : std::uint8_t {
    /// The power of two by which the query was scaled.
    scale,
    /// A value's error is at most per_length * length + per_loss * loss + per_square * length^2.
    per_length,
    per_loss,
    per_square,
    /// A similarity, or a negated squared distance, is at most (value + error) * unit + offset.
    unit,
    offset,
    /// A Kind.
    kind,
    count = 8,
  };
  enum Kind : std::uint8_t { measured, all_zero, all_nan, unmeasured };
};

struct QuerySketch {
  /// In the dtype of the rows' sketch. With a `fragment_run` they are padded, and lie as mma takes them:
  /// [queries / 16, dimension / 16, 32 lanes, 8].
  Array rows;
  /// [queries, Term::count].
  Array terms;

  QuerySketch batch(std::int64_t first, std::int64_t count) const {
    return {rows.slice(0, first, first + count), terms.slice(0, first, first + count)};
  }
};
QuerySketch sketch_queries(const Array& queries, const Sketch& base, Metric metric);

}  // namespace warploom::ops::search
