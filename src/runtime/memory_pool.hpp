#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "runtime/driver.hpp"

namespace warploom::runtime {

/// Keeps freed buffers for reuse. A device has one queue, so a buffer can be handed out again at once: whatever still
/// uses it is ahead in that queue. Buffers are whole allocations, since WebGPU tracks hazards by buffer.
class MemoryPool {
 public:
  explicit MemoryPool(Driver& driver) : driver_(&driver) {}
  void set_driver(Driver& driver) { driver_ = &driver; }

  /// Gives its cache back to the driver before it throws OutOfMemory.
  Allocation take(std::int64_t bytes);
  void give_back(const Allocation& allocation);

  /// Releases cached buffers, of the sizes longest unused first, until no more than `keep` bytes remain.
  void trim(std::int64_t keep = 0);
  MemoryStats stats() const;
  void reset_peak();

 private:
  struct Bin {
    std::vector<Allocation> buffers;
    std::uint64_t last_used = 0;
  };

  Allocation allocate(std::int64_t bytes);
  void count_in_use(std::int64_t bytes);

  Driver* driver_;
  mutable std::mutex mutex_;
  std::map<std::int64_t, Bin> cached_;
  std::uint64_t clock_ = 0;
  MemoryStats stats_;
  /// Unlike the peak in `stats_`, never reset.
  std::int64_t most_in_use_ = 0;
};

}  // namespace warploom::runtime
