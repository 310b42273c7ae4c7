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

/// The filter's values are the sketches' products with the rows' weights applied, and the greater is the better.
struct Summaries {
  /// Each is a value, negated and `to_ordered`.
  enum Plane : std::uint8_t {
    /// The group's greatest.
    best,
    /// The greatest outside one cell, rounded up to leave the low bits for that cell's number.
    rest,
    planes,
  };
  /// The value of a row that is masked or past the end.
  static constexpr float absent = -0x1p126F;

  /// [queries, planes, groups].
  Array words;
  /// [blocks, 2]: the bits of the greatest length and of the greatest loss, as in a Sketch.
  Array measures;
  /// Those of the QuerySketch.
  Array terms;
  Grouping grouping;

  Summaries batch(std::int64_t first, std::int64_t count) const {
    return {words.slice(0, first, first + count), measures, terms.slice(0, first, first + count), grouping};
  }
};

}  // namespace warploom::ops::search
