#pragma once

#include <deque>

#include "backends/vulkan/commands.hpp"

namespace warploom::backends::vulkan {

/// A device's queue. Submitting costs as much as many launches, so commands are gathered into batches. Only one thread
/// at a time may use it. Once a batch has failed, everything that needs the device throws DeviceError.
class Queue {
 public:
  Queue(const OpenDevice& device, const Heap& heap) : device_(device), heap_(heap) {}

  /// The batch being gathered.
  Commands& commands();
  /// Submits it if it has grown long, or if it is large and the device is running out of work.
  void submit_if_due();
  /// Submits it, and after it a recorded command buffer if one is given. Returns a number for `has_finished`.
  std::uint64_t submit(Object recorded = nullptr);

  bool has_finished(std::uint64_t batch);
  void wait_for(std::uint64_t batch);
  void wait() { wait_for(submit()); }
  bool is_idle() { return !is_gathering_ && has_finished(submitted_); }

  /// Keeps an object until the commands so far have finished.
  void retire(std::shared_ptr<const void> object);
  /// Destroys those that need be kept no longer.
  void collect();

 private:
  struct Batch {
    Commands commands;
    Owned fence;
  };

  Batch& next_batch();
  /// Runs calls whose failure loses queued work.
  template <class Calls>
  void guarded(const Calls& calls);
  bool is_signalled(const Batch& batch);
  void finish_oldest();

  const OpenDevice& device_;
  const Heap& heap_;
  /// The last one is being gathered if `is_gathering_`.
  std::vector<std::unique_ptr<Batch>> spare_;
  bool is_gathering_ = false;
  std::deque<std::unique_ptr<Batch>> in_flight_;
  std::uint64_t submitted_ = 0;
  std::deque<std::pair<std::uint64_t, std::shared_ptr<const void>>> retired_;
  std::string loss_;
};

}  // namespace warploom::backends::vulkan
