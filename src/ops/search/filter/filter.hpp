#pragma once

#include "ops/search/exact/scan.hpp"
#include "ops/search/filter/sketch.hpp"
#include "ops/search/filter/summarize.hpp"

namespace warploom::ops::search {

/// Whether the filter can take this scan, and whether it would save time. `sketched` says that the base's sketch
/// exists.
bool filter_accepts(const Scan& scan);
bool filter_suits(const Scan& scan, bool sketched);
/// The same for a filter that reads the base once, and needs no sketch.
bool suits_one_pass(const Scan& scan);

/// Multiplies the sketches on a matrix main loop, and scans the rows that survive. Unless the `queries` have been
/// sketched in the base's frame, that is done a batch at a time.
void filter_and_scan(const Scan& scan, const Sketch& sketch, const QuerySketch& queries);

/// The same with no sketch, for dot products with 16-bit rows on Hopper: the main loop measures them as they pass.
bool in_place_accepts(const Scan& scan);
void filter_in_place_and_scan(const Scan& scan);

// What the filter's kernels share.

struct Filtering {
  const Scan& scan;
  const Sketch& sketch;
  QuerySketch queries{};
};

/// The rows in a cell, up to 8.
int plan_cell(const Scan& scan);
/// For a main loop whose threads each hold `columns` of a tile. It leaves each compute unit at least `tasks` blocks.
Grouping plan_groups(const Scan& scan, matrix::TileShape tile, int columns, int run, int cell, int tasks = 4);
SummarySpec summary_spec(const Scan& scan, matrix::TileShape tile, const Grouping& grouping, bool measured = true);

struct FilterBatch {
  /// Their sketch.
  Array queries;
  std::int64_t query_count;
  std::int64_t blocks;
  /// The Summarizer's.
  Arguments arguments;
};
/// Takes the queries in batches whose summaries fit the scratch budget, and scans what survives each `launch`.
void run_batches(const Filtering& filtering, const Grouping& grouping,
                 const std::function<void(const FilterBatch&)>& launch);

}  // namespace warploom::ops::search
