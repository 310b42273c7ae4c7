#pragma once

#include "ops/search/rows.hpp"

namespace warploom::ops::search {

/// Fills `out`, [queries, rows], with l2 or sqeuclidean distances. Each array is within reach of int32 offsets, twice
/// over, and `out` is dense along its rows.
void fill_distances(Metric metric, const Array& queries, const Array& base, const Array& out);

}  // namespace warploom::ops::search
