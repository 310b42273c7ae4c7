#pragma once

#include <optional>

#include "warploom/added.hpp"
#include "warploom/array.hpp"

// Running sums and products along an axis. They repeat bit for bit.
namespace warploom::added {

struct CumulativeOptions {
  /// May be left out if x has one axis.
  std::optional<int> axis{};
  /// x is cast to it first. By default x's own, but int64 for bools and for integers that int64 holds.
  std::optional<DType> dtype{};
  /// Starts with the sum or product of nothing, so that the axis is longer by one.
  bool include_initial = false;
  Array out{};
};

Array cumulative_sum(const Array& x, const CumulativeOptions& options = {});
Array cumulative_prod(const Array& x, const CumulativeOptions& options = {});

}  // namespace warploom::added
