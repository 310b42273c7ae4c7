#pragma once

#include "ops/search/exact/score.hpp"
#include "ops/search/filter/summary.hpp"
#include "ops/search/select/select.hpp"

// The exact pass: workgroups score rows for one query each, and keep the best on chip.
namespace warploom::ops::search {

/// A batch of queries against one stretch of the base. Each array is within reach of int32 offsets.
struct Scan {
  Metric metric;
  /// In their `sum_dtype`. Both are `walkable` with the base's vector.
  Array queries;
  Array base;
  /// Undefined, [1, rows] or [queries, rows], and dense along the rows.
  Array mask;
  /// The index of the base's first row.
  std::int64_t first_index;
  /// The result, [queries, k].
  Ranking best;

  Scan batch(std::int64_t first, std::int64_t count) const;
};

/// For a workgroup of this many threads.
ScoreSpec score_spec(const Scan& scan, int threads);

/// Whether `scan_all` can score a row for up to four queries as it reads it.
bool scans_several_queries(const Scan& scan);
/// Scores every row.
void scan_all(const Scan& scan);
/// Scores the rows that the summaries cannot rule out, however many those are. k is at most `Shortlist::longest`.
void scan_survivors(const Scan& scan, const Summaries& summaries);

}  // namespace warploom::ops::search
