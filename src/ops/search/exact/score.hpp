#pragma once

#include <functional>

#include "ops/search/rows.hpp"
#include "ops/search/select/shortlist.hpp"

// The exact score of a query and a row: the direct sum, in one fixed order, as a key. Whichever way a row comes to be
// scored, it gets the same key.
namespace warploom::ops::search {

/// Follows the key of every number. Its low 7 bits are clear.
std::int64_t nan_key(DType key_dtype);

/// The key of a squared distance. A distance has no sign, so its key spends that bit on twice the range of exponents.
/// Where `sum` may have overflowed or underflowed, this thread sums the scaled differences again.
Expr distance_key(const Expr& sum, const Expr& dimension, const std::function<Expr(const Expr& column)>& difference);

/// The key of a sum of `integers` is that sum, or its negation.
Expr score_of_key(const Expr& key, Metric metric, bool integers = false);

enum class Masking : std::uint8_t { none, by_row, by_pair };
/// Of a mask that is undefined, [1, rows] or [queries, rows].
Masking masking_of(const Array& mask);

struct ScoreSpec {
  Metric metric;
  /// Of the queries and the sums.
  DType dtype;
  RowWalk walk;
  bool masked;
  auto operator<=>(const ScoreSpec&) const = default;
};

class Scorer {
 public:
  /// Declares the parameters that `append` fills. A kernel that reads the base over and over has it stay in the cache.
  explicit Scorer(const ScoreSpec& spec, bool rereads_base = false);
  static void append(Arguments& arguments, const Array& queries, const Array& base, const Array& mask);

  const Expr& query_count() const { return query_count_; }
  const Expr& row_count() const { return row_count_; }
  /// Whether the row exists, and the mask allows it.
  Expr is_wanted(const Expr& query, const Expr& row) const;

  using RowAt = std::function<Expr(const Expr& slot)>;
  /// The whole workgroup scores the rows that `row_at` gives for `rows_per_pass` slots, for `queries` consecutive ones.
  /// For each query all threads call `prepare`, and then some `take` an entry. It passes over rows past the base's end,
  /// and those that the first query's mask forbids.
  void score(const Expr& first_query, int queries, const RowAt& row_at, const std::function<void(int query)>& prepare,
             const std::function<void(int query, const Entry&)>& take) const;
  /// Scores them into a list for each query.
  void offer(std::span<const Shortlist> lists, const Expr& first_query, const RowAt& row_at) const;

  /// For kernels whose teams each have a query of their own. Every member gets the entries of all these rows, or
  /// `no_entry` for those that are past the end or masked. A team of fewer `threads` than the walk's shares out its
  /// members' work, which gives the same bits where teams meet by shuffles.
  std::vector<Entry> score_each(const Expr& query, const Exprs& rows, int threads) const;
  /// The same where each thread has a query and rows of its own. Its team, which meets by shuffles, scores those of one
  /// member after another, so that it reads whole cache lines. A member whose rows are all past the end gets no turn.
  /// The workgroup is one subgroup.
  std::vector<Entry> score_in_turns(const Expr& query, const Exprs& rows) const;

 private:
  int sums_per_row(int queries) const { return queries + (spec_.metric == Metric::cosine ? 1 : 0); }
  int sum_count(std::size_t queries, std::size_t rows) const;
  Vars make_sums(std::size_t queries, std::size_t rows) const;
  Exprs with_terms(Exprs sums, const Exprs& query_starts, const Exprs& row_starts, const Expr& column) const;
  Exprs own_sums(const Exprs& query_starts, const Exprs& row_starts, int certain = 0) const;
  Exprs sums_of_members(const Expr& query_start, const Exprs& row_starts, const Expr& first, int members) const;
  Exprs starts_of(const Exprs& rows) const;
  std::vector<Entry> entries_of(const Expr& query, const Exprs& rows, const Exprs& totals) const;
  Expr key(const Exprs& sums, const Expr& query_start, const Expr& row_start) const;
  Expr cosine(const Exprs& sums, const Expr& query_start, const Expr& row_start) const;

  ScoreSpec spec_;
  Buffer queries_, base_, mask_;
  Expr query_count_, query_stride_, row_count_, row_stride_, dimension_, mask_stride_;
};

}  // namespace warploom::ops::search
