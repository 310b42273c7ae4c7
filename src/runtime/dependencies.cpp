#include "runtime/dependencies.hpp"

#include <algorithm>

namespace warploom::runtime {
namespace {

/// Every so many launches one waits for all before it, and all after wait for it. That keeps the search linear.
constexpr int window = 64;

}  // namespace

bool must_be_ordered(const Footprint& a, const Footprint& b) {
  return a.is_unknown || b.is_unknown || std::any_of(a.ranges.begin(), a.ranges.end(), [&](const Footprint::Range& x) {
           return std::any_of(b.ranges.begin(), b.ranges.end(), [&](const Footprint::Range& y) {
             return (x.is_written || y.is_written) && x.begin < y.end && y.begin < x.end;
           });
         });
}

std::vector<std::vector<int>> find_dependencies(std::span<const Footprint> launches) {
  std::vector<std::vector<int>> direct(launches.size());
  // Bit i says that a launch comes after the window's launch i, directly or not.
  std::vector<std::uint64_t> ancestors(launches.size());
  for (int later = 1; later < std::ssize(launches); ++later) {
    const int start = (later - 1) / window * window;
    const bool ends_window = later % window == 0;
    std::uint64_t covered = 0;
    for (int earlier = later - 1; earlier >= start; --earlier) {
      const std::uint64_t bit = std::uint64_t{1} << (earlier - start);
      const bool is_needed =
          ends_window || (earlier == start && start > 0) || must_be_ordered(launches[earlier], launches[later]);
      if ((covered & bit) != 0 || !is_needed) continue;
      direct[later].push_back(earlier);
      covered |= bit | ancestors[earlier];
    }
    ancestors[later] = ends_window ? 0 : covered;
  }
  return direct;
}

}  // namespace warploom::runtime
