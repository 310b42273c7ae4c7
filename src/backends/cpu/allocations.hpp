#pragma once

#include <cstdint>
#include <map>
#include <mutex>

#include "runtime/driver.hpp"

namespace warploom::backends::cpu {

std::int64_t physical_memory_bytes();

/// Throws OutOfMemory.
runtime::Allocation allocate_host(std::int64_t bytes);
void release_host(const runtime::Allocation& allocation) noexcept;

/// Addresses from `begin` up to `end`.
struct Range {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

/// A checking device's live allocations, against which it checks the addresses that kernels follow.
class Allocations {
 public:
  void add(const runtime::Allocation& allocation);
  void remove(const runtime::Allocation& allocation);
  /// Empty if none holds the address.
  Range find(std::uint64_t address) const;

 private:
  mutable std::mutex mutex_;
  /// Each one's beginning, by its end.
  std::map<std::uint64_t, std::uint64_t> begins_;
};

}  // namespace warploom::backends::cpu
