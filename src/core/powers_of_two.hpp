#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace warploom {

/// The least power of two that is at least `n`, but at most `limit`, which is one itself.
constexpr int power_of_two_up_to(std::int64_t n, int limit = 1 << 30) {
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::clamp<std::int64_t>(n, 1, limit))));
}

/// The greatest power of two that is at most `n` and `limit`, or else 1.
constexpr int power_of_two_below(std::int64_t n, int limit = 1 << 30) {
  return static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(std::clamp<std::int64_t>(n, 1, limit))));
}

}  // namespace warploom
