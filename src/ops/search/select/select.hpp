#pragma once

#include <cstdint>

#include "warploom/array.hpp"

// Selection across workgroups: each sorts the best of its part into a run, and runs are merged.
namespace warploom::ops::search {

/// Sorted lists of entries (shortlist.hpp), row-major: [rows, k], or [rows, runs, length].
struct Ranking {
  Array keys;
  Array indices;

  static Ranking allocate(const Shape& shape, DType key_dtype, DType index_dtype, Device device);
  Ranking like(const Shape& shape) const { return allocate(shape, keys.dtype(), indices.dtype(), keys.device()); }
  Ranking rows(std::int64_t first, std::int64_t count) const {
    return {keys.slice(0, first, first + count), indices.slice(0, first, first + count)};
  }
};

/// What one step may allocate. Work that needs more is done in batches of rows.
std::int64_t scratch_budget(const DeviceInfo& device);

/// A step that visits each of this many places once, as it wraps around. Taken in that order, sorted data raise a
/// list's bar as soon as shuffled data do.
std::int64_t leap_through(std::int64_t places);

/// The dtype of the keys that order values of this dtype.
DType key_dtype(DType dtype);

/// Fills `best`, [rows, k], from each row's runs.
void merge_runs(Ranking runs, const Ranking& best);

/// Fills `best`, [rows, k], from the values of x, [rows, length]. The first of a row has the index `first_index`.
void select_values(const Array& x, bool largest, const Ranking& best, std::int64_t first_index = 0);

}  // namespace warploom::ops::search
