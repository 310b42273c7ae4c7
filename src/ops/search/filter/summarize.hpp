#pragma once

#include <functional>

#include "ops/search/exact/score.hpp"
#include "ops/search/filter/sketch.hpp"
#include "ops/search/filter/summary.hpp"
#include "warploom/kernel/matrix/tile.hpp"

// The filter's end of a matrix main loop, whose rows are queries and whose columns are rows of the base. Each thread
// keeps the two greatest cell maxima of its own columns over a few tiles, so threads never meet, and the work does not
// depend on the data or its order.
namespace warploom::ops::search {

struct SummarySpec {
  Metric metric;
  Masking masking;
  int tile_columns;
  int cell;
  /// Whether the sketch has weights and measures. If not, the kernel finds them itself.
  bool measured;
  auto operator<=>(const SummarySpec&) const = default;
};

class Summarizer {
 public:
  /// Declares the parameters that `append` fills.
  explicit Summarizer(const SummarySpec& spec);
  static void append(Arguments& arguments, const Sketch& base, const Array& mask, const Summaries& summaries);

  /// The first columns of a block's tiles.
  [[nodiscard]] Loop tiles(const Expr& block) const;

  using Multiply = std::function<matrix::Accumulators(const Expr& first_column)>;
  /// Writes this thread's summaries of one block, for `row_count` queries. If `layout` has the rows and columns that
  /// `multiply` will give, what goes with them is loaded ahead of the products.
  void summarize(const Expr& first_query, const Expr& block, int row_count, const Multiply& multiply,
                 const matrix::Accumulators& layout = {}) const;

  // These two are for kernels that measure the rows themselves.

  /// `weights` are those of the thread's columns.
  matrix::Accumulators weighted(const Expr& first_query, const matrix::Accumulators& products,
                                const Exprs& weights) const;
  /// Raises a block's measures to the greatest in this subgroup, all of which must call it.
  void raise_measures(const Expr& block, const Expr& length, const Expr& loss) const;

 private:
  struct Leaders;
  Exprs load_weights(const Expr& first_column, const matrix::Accumulators& layout) const;
  Exprs load_scales(const Expr& first_query, const matrix::Accumulators& layout) const;
  matrix::Accumulators masked(const Expr& first_query, const Expr& first_column, matrix::Accumulators values) const;

  SummarySpec spec_;
  Buffer terms_, words_, block_measures_, measures_, weights_, mask_;
  Expr query_count_, row_count_, group_count_, block_rows_, log_stretch_, mask_stride_;
};

}  // namespace warploom::ops::search
