#pragma once

#include "ops/search/exact/scan.hpp"
#include "ops/search/filter/sketch.hpp"

// The exact pass for many queries that each have little to do, as in k-means. A workgroup for each query would stand
// mostly idle, so here a query gets one team, or one thread, which keeps the k best in its registers.
namespace warploom::ops::search {

bool per_query_accepts(const Scan& scan);
/// `filters` says that the alternative is the filter, rather than `scan_all`.
bool per_query_suits(const Scan& scan, bool filters);
/// Scores every row.
void scan_per_query(const Scan& scan);

/// Both for a scan that the filter accepts.
bool rerank_accepts(const Scan& scan);
bool rerank_suits(const Scan& scan, bool filters);
/// Multiplies the sketches of all pairs, and scores each query's rows in the order of those products, until the rest
/// are ruled out. It is for bases so short that most of the filter's groups would hold one of the k best.
/// The queries' sketch may be `kept` from before, as in `filter_and_scan`.
void rerank(const Scan& scan, const Sketch& sketch, const QuerySketch& kept);

bool best_first_accepts(const Scan& scan, const Summaries& summaries);
bool best_first_suits(const Scan& scan, const Summaries& summaries);
/// Scores the cells and groups in the order of their bounds, until the rest are ruled out.
void scan_best_first(const Scan& scan, const Summaries& summaries);

}  // namespace warploom::ops::search
