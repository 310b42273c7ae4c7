#pragma once

#include "warploom/array.hpp"

// The scan behind cumulative sums and products, compaction and sorting.
namespace warploom::ops::scan {

enum class Operation : std::uint8_t { sum, product };

/// Scans the row-major x, [outer, length, inner], along its middle axis and in out's dtype. `out` is row-major too. If
/// its middle axis is longer by one, that starts with the operation's identity.
void scan_lines(Operation operation, const Array& x, const Array& out);

/// [outer, length + 1, inner]: the sum of what comes before each place in x, and last of all.
Array offsets_of(const Array& counts, DType dtype);

}  // namespace warploom::ops::scan
