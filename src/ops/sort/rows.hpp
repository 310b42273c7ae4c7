#pragma once

#include "warploom/array.hpp"

// Stable sorts of the rows of a matrix, by the keys of warploom/kernel/sort.hpp.
namespace warploom::ops::sorting {

struct Sorting {
  /// [rows, length], row-major, and neither empty nor complex.
  Array x;
  /// Likewise. It takes the sorted values, or their positions in x as int32 or int64.
  Array result;
  bool gives_positions = false;
  bool descending = false;
  /// If not 0, x holds integers from 0 to below 2^bits, and sorts in fewer passes.
  int bits = 0;
};

void sort_rows(const Sorting& sorting);

// The ways in which it does so.

/// The longest row that one workgroup sorts.
std::int64_t longest_tile(const Sorting& sorting);
void sort_in_tiles(const Sorting& sorting);
void sort_in_passes(const Sorting& sorting);
/// For devices with `host_memory`.
void sort_on_host(const Sorting& sorting);

}  // namespace warploom::ops::sorting
