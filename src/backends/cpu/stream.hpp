#pragma once

#include <algorithm>
#include <cstdint>

namespace warploom::backends::cpu {

/// How one thread's workgroups go through one memory. In whatever order a workgroup reads its stretch, memory is
/// fastest if the next stretch is asked for in order and at an even pace: 2.7 ms for 64 MiB against 4.6, on an EPYC
/// (Zen 3).
struct Stream {
  /// What to prefetch next; 0 before a workgroup's first access.
  std::uint64_t cursor = 0;
  /// How far the cursor starts beyond that access; 0 unless each workgroup takes one short stretch, and all of it.
  std::uint64_t lead = 0;
  /// The first and the latest access.
  std::uint64_t start = 0;
  std::uint64_t latest = 0;
  std::uint64_t previous_start = 0;
  /// Stores bypass the caches. It ends with the first that cannot, since the two kinds are slow when they mix.
  bool uncached = false;

  /// Counts an access, and returns what to prefetch if there is a `lead`.
  [[gnu::always_inline]] std::uint64_t advance(std::uint64_t address, std::uint64_t bytes) {
    if (cursor == 0) [[unlikely]] {
      start = address;
      cursor = address + lead;
    }
    latest = address;
    return (cursor += bytes) - bytes;
  }

  /// `follows` says whether this thread also ran the workgroup before the one that has ended.
  void end_workgroup(bool follows) {
    constexpr std::uint64_t least_lead = 4 << 10, longest_stretch = 192 << 10;
    if (cursor == 0) return;
    const std::uint64_t moved = cursor - lead - start;
    const bool whole = moved <= longest_stretch && latest - start <= moved + moved / 8 && start > previous_start;
    if (follows) lead = whole ? std::max(start - previous_start, least_lead) : 0;
    previous_start = start;
    cursor = 0;
  }
};

}  // namespace warploom::backends::cpu
