#include "backends/cpu/allocations.hpp"

#include <algorithm>

#include "core/host/system.hpp"
#include "core/require.hpp"

namespace warploom::backends::cpu {
namespace {

Range range_of(const runtime::Allocation& allocation) {
  const std::uint64_t begin = reinterpret_cast<std::uintptr_t>(allocation.handle);
  return {begin, begin + allocation.bytes};
}

}  // namespace

std::int64_t physical_memory_bytes() {
  static const std::int64_t bytes = host::physical_memory_bytes();
  return bytes;
}

runtime::Allocation allocate_host(std::int64_t bytes) {
  // The system would promise more than it has, and end the process once it is touched.
  require<OutOfMemory>(bytes >= 0 && bytes <= physical_memory_bytes(),
                       "cpu: cannot allocate {} bytes; the machine has {}", bytes, physical_memory_bytes());
  const std::int64_t size = std::max<std::int64_t>((bytes + 255) / 256, 1) * 256;
  void* const memory = host::allocate(size);
  require<OutOfMemory>(memory != nullptr, "cpu: cannot allocate {} bytes", bytes);
  return {memory, size};
}

void release_host(const runtime::Allocation& allocation) noexcept { host::release(allocation.handle); }

void Allocations::add(const runtime::Allocation& allocation) {
  const std::lock_guard lock(mutex_);
  begins_[range_of(allocation).end] = range_of(allocation).begin;
}

void Allocations::remove(const runtime::Allocation& allocation) {
  const std::lock_guard lock(mutex_);
  begins_.erase(range_of(allocation).end);
}

Range Allocations::find(std::uint64_t address) const {
  const std::lock_guard lock(mutex_);
  const auto found = begins_.upper_bound(address);
  if (found == begins_.end() || found->second > address) return {};
  return {found->second, found->first};
}

}  // namespace warploom::backends::cpu
