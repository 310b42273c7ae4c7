#include "runtime/memory_pool.hpp"

#include <algorithm>
#include <bit>

#include "core/require.hpp"
#include "core/shape.hpp"

namespace warploom::runtime {
namespace {

constexpr std::int64_t granule = 256;

/// Eight sizes to each doubling: few enough to be reused, and at most an eighth wasted.
std::int64_t size_class(std::int64_t bytes) {
  const auto octave = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes)));
  return round_up(bytes, std::max(granule, octave / 8));
}

}  // namespace

Allocation MemoryPool::take(std::int64_t bytes) {
  bytes = round_up(std::max<std::int64_t>(bytes, 1), granule);
  std::int64_t keep = 0;
  {
    const std::lock_guard lock(mutex_);
    for (auto bin = cached_.lower_bound(bytes); bin != cached_.end() && bin->first <= size_class(bytes); ++bin) {
      std::vector<Allocation>& buffers = bin->second.buffers;
      if (buffers.empty()) continue;
      const Allocation allocation = buffers.back();
      buffers.pop_back();
      stats_.cached -= allocation.bytes;
      count_in_use(allocation.bytes);
      return allocation;
    }
    // Without a bound, changing shapes would leave a buffer in every size class.
    constexpr std::int64_t always_allowed = std::int64_t{256} << 20;
    keep = std::max(always_allowed, 2 * most_in_use_);
  }
  trim(keep);
  const Allocation allocation = allocate(bytes);
  const std::lock_guard lock(mutex_);
  count_in_use(allocation.bytes);
  return allocation;
}

Allocation MemoryPool::allocate(std::int64_t bytes) {
  try {
    return driver_->allocate(size_class(bytes));
  } catch (const OutOfMemory&) {
    trim();
  }
  try {
    return driver_->allocate(bytes);
  } catch (const OutOfMemory& error) {
    // WebGPU does not tell a device's size.
    const std::int64_t size = driver_->info().memory_bytes;
    fail<OutOfMemory>("out of memory on {}: {} bytes were asked for, with {}{} in use by arrays ({})",
                      driver_->info().name, bytes, stats().in_use, size > 0 ? fmt::format(" of its {}", size) : "",
                      error.what());
  }
}

void MemoryPool::count_in_use(std::int64_t bytes) {
  stats_.in_use += bytes;
  stats_.peak_in_use = std::max(stats_.peak_in_use, stats_.in_use);
  most_in_use_ = std::max(most_in_use_, stats_.in_use);
}

void MemoryPool::give_back(const Allocation& allocation) {
  const std::lock_guard lock(mutex_);
  Bin& bin = cached_[allocation.bytes];
  bin.buffers.push_back(allocation);
  bin.last_used = ++clock_;
  stats_.in_use -= allocation.bytes;
  stats_.cached += allocation.bytes;
}

void MemoryPool::trim(std::int64_t keep) {
  std::vector<Allocation> released;
  {
    const std::lock_guard lock(mutex_);
    const auto older = [](const auto& a, const auto& b) { return a.second.last_used < b.second.last_used; };
    while (stats_.cached > keep) {
      const auto oldest = std::min_element(cached_.begin(), cached_.end(), older);
      std::vector<Allocation>& buffers = oldest->second.buffers;
      for (; !buffers.empty() && stats_.cached > keep; buffers.pop_back()) {
        released.push_back(buffers.back());
        stats_.cached -= oldest->first;
      }
      if (buffers.empty()) cached_.erase(oldest);
    }
  }
  for (const Allocation& allocation : released) driver_->release(allocation);
}

MemoryStats MemoryPool::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void MemoryPool::reset_peak() {
  const std::lock_guard lock(mutex_);
  stats_.peak_in_use = stats_.in_use;
}

}  // namespace warploom::runtime
