#pragma once

#include <string>

#include "warploom/added.hpp"
#include "warploom/array.hpp"

// Sorting, and what rests on it. NaN comes after every number, and complex numbers are ordered by their real parts
// first. Positions and counts are int64.
namespace warploom::added {

struct SortOptions {
  int axis = -1;
  bool descending = false;
  /// The sort is stable whatever this says.
  bool stable = true;
};

Array sort(const Array& x, const SortOptions& options = {});
/// The positions along the axis that sort x. Equal values keep their order, when descending too.
Array argsort(const Array& x, const SortOptions& options = {});

struct SearchsortedOptions {
  /// "left" gives the first place that keeps the order, and "right" the last.
  std::string side = "left";
  /// The positions that sort x1, if it is not sorted.
  Array sorter{};
};

/// Where each element of x2 would go in the ascending 1-D array x1.
Array searchsorted(const Array& x1, const Array& x2, const SearchsortedOptions& options = {});

/// Each function fills the fields that its name promises.
struct Unique {
  /// Ascending. Each NaN is a value of its own.
  Array values;
  /// Where each value first occurs in the flattened x.
  Array indices{};
  /// Of x's shape: each element's position among the values.
  Array inverse_indices{};
  Array counts{};
};

// These wait for the device.
Array unique_values(const Array& x);
Unique unique_counts(const Array& x);
Unique unique_inverse(const Array& x);
Unique unique_all(const Array& x);

}  // namespace warploom::added
