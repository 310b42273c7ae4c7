#pragma once

#include <cstdint>
#include <limits>

// Not the builtins of GCC and Clang, which MSVC lacks.
namespace warploom {

/// Adds to `total` unless the sum would overflow, and returns whether it did add.
constexpr bool try_add(std::int64_t& total, std::int64_t term) {
  using Limits = std::numeric_limits<std::int64_t>;
  if (term > 0 ? total > Limits::max() - term : total < Limits::min() - term) return false;
  total += term;
  return true;
}

/// Likewise, for a factor that is not negative.
constexpr bool try_multiply(std::int64_t& product, std::int64_t factor) {
  using Limits = std::numeric_limits<std::int64_t>;
  // Every view comes through here, and a division is slow.
  const bool is_small = product == static_cast<std::int32_t>(product) && factor >> 31 == 0;
  if (!is_small && factor != 0 && (product > Limits::max() / factor || product < Limits::min() / factor)) return false;
  product *= factor;
  return true;
}

}  // namespace warploom
