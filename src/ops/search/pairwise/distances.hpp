#pragma once

#include "ops/search/rows.hpp"

namespace warploom::ops::search {

/// `out`, [queries, rows], is to hold l2 or sqeuclidean distances. Each array is within reach of int32 offsets, twice
/// over, and `out` is dense along its rows.
struct Distances {
  Metric metric;
  Array queries, base, out;
};

/// The result is cut into squares with this side. Each has int32 flags, so that a warp can have one to itself.
inline constexpr int flagged_side = 128;
inline constexpr int flags_per_tile = 8;

/// With `flags`, it fills only the squares that have one set.
void run_direct(const Distances& problem, const Array& flags = {});

/// Chooses between that and the expanded formula.
void fill_distances(const Distances& problem);

}  // namespace warploom::ops::search
