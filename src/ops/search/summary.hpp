#pragma once

#include <cstdint>

#include "warploom/array.hpp"

// What the filter tells the exact pass.
namespace warploom::ops::search {

/// The filter deals the base's rows into groups, each of which one thread sees. A block of `lanes` groups takes
/// neighbouring rows, in turns of `run`. A group is cut into cells. All four are powers of two.
struct Grouping {
  int lanes = 1;
  int run = 1;
  int cell = 1;
  int group = 1;

  int block() const { return lanes * group; }
};

inline constexpr int most_cells = 64;

/// Three int32 for each query and group, of which the smaller is the better. The bounds are `to_ordered` of a squared
/// distance or a negated similarity in float32. A row can equal its bound only where all rows tie, as for a query of
/// zeros.
struct Summaries {
  enum Plane : std::uint8_t {
    /// Ranks the groups, with no guarantee.
    estimate,
    /// No row in the group scores better.
    best_bound,
    /// No row outside one cell scores better. That cell's number is in the low bits.
    rest_bound,
    planes,
  };
  /// [queries, planes, groups].
  Array words;
  Grouping grouping;
};

/// The bound that rules nothing out, and the one for rows that are all masked.
inline constexpr std::int32_t unknown_bound = INT32_MIN;
inline constexpr std::int32_t masked_bound = INT32_MAX - (most_cells - 1);

}  // namespace warploom::ops::search
