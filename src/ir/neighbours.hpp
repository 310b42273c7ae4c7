#pragma once

#include <map>
#include <optional>

#include "ir/ir.hpp"

namespace warploom::ir {

/// An access's place in a family: accesses to one shared array that always run together, at indices that differ by
/// constants, as the reads of an unrolled tile do.
struct Neighbour {
  /// The member that runs first.
  const Instruction* first = nullptr;
  /// From the family's lowest index to this access's.
  int distance = 0;
  /// What this access's index is sure to lie within, if its arithmetic tells.
  struct Range {
    int least;
    int most;
  };
  std::optional<Range> range{};
};

/// Distances are multiples of 16 bytes. An access with no neighbours is left out.
std::map<const Instruction*, Neighbour> find_neighbours(const Kernel& kernel);

}  // namespace warploom::ir
