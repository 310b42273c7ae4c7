#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace warploom::runtime {

/// The memory that one launch touches.
struct Footprint {
  struct Range {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    bool is_written = false;
  };
  std::vector<Range> ranges;
  /// It follows pointers, so it may touch anything.
  bool is_unknown = false;
};

/// Whether one writes what the other touches.
bool must_be_ordered(const Footprint& a, const Footprint& b);

/// For each launch, the earlier ones that it must wait for directly. Others may run beside it.
std::vector<std::vector<int>> find_dependencies(std::span<const Footprint> launches);

}  // namespace warploom::runtime
