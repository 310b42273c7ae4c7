#pragma once

#include "ops/search/scan.hpp"
#include "ops/search/sketch.hpp"

namespace warploom::ops::search {

/// Whether the filter can take this scan, and whether it would save time. `sketched` says that the base's sketch
/// exists.
bool filter_accepts(const Scan& scan);
bool filter_suits(const Scan& scan, bool sketched);

/// Multiplies the sketches on a matrix main loop, and scans the rows that survive.
void filter_and_scan(const Scan& scan, const Sketch& sketch);

}  // namespace warploom::ops::search
