#include "backends/vulkan/queue.hpp"

#include <chrono>
#include <thread>
#include <utility>

#include "core/require.hpp"

namespace warploom::backends::vulkan {
namespace {

constexpr int commands_per_batch = 64;
/// A batch that touches this much is worth a submission of its own, if the device is running out of work.
constexpr std::int64_t large_batch_bytes = 16 << 20;
/// Each holds staging memory, so the host may not run further ahead.
constexpr std::size_t most_batches_in_flight = 16;
/// NVIDIA's driver wakes a waiting thread up to a millisecond late, so a wait begins by spinning, as CUDA's does.
constexpr std::chrono::milliseconds longest_spin{100};

}  // namespace

template <class Calls>
void Queue::guarded(const Calls& calls) {
  if (loss_.empty()) {
    try {
      return calls();
    } catch (const Error& error) {
      loss_ = error.what();
    }
  }
  fail<DeviceError>("{} has lost its queued work, and cannot be used again in this process: {}",
                    device_.adapter.info.name, loss_);
}

Queue::Batch& Queue::next_batch() {
  if (is_gathering_) return *spare_.back();
  if (in_flight_.size() == most_batches_in_flight) wait_for(submitted_ - most_batches_in_flight + 1);
  has_finished(submitted_);
  if (spare_.empty()) {
    Owned fence(device_.handle, FenceCreateInfo{}, api().create_fence, api().destroy_fence, "make a fence");
    spare_.emplace_back(new Batch{Commands(device_, heap_), std::move(fence)});
  }
  return *spare_.back();
}

Commands& Queue::commands() {
  Commands& commands = next_batch().commands;
  if (!is_gathering_) commands.begin(command_buffer_usage_one_time_submit);
  is_gathering_ = true;
  return commands;
}

void Queue::submit_if_due() {
  const Commands::Load& load = commands().load();
  if (load.commands >= commands_per_batch || load.bytes_staged >= transfer_piece_bytes ||
      (load.bytes_touched >= large_batch_bytes && (submitted_ < 2 || has_finished(submitted_ - 1)))) {
    submit();
  }
}

std::uint64_t Queue::submit(Object recorded) {
  if (!is_gathering_ && recorded == nullptr) return submitted_;
  Batch& batch = next_batch();
  const bool has_commands = std::exchange(is_gathering_, false);
  guarded([&] {
    if (has_commands) batch.commands.end();
    const Object buffers[] = {batch.commands.handle(), recorded};
    const SubmitInfo submission{.command_buffer_count = has_commands && recorded != nullptr ? 2 : 1U,
                                .command_buffers = has_commands ? &buffers[0] : &buffers[1]};
    check(api().reset_fences(device_.handle, 1, &batch.fence.get()), "reset a fence");
    check(api().queue_submit(device_.queue, 1, &submission, batch.fence.get()), "submit work");
  });
  in_flight_.push_back(std::move(spare_.back()));
  spare_.pop_back();
  return ++submitted_;
}

bool Queue::is_signalled(const Batch& batch) {
  const Result status = api().get_fence_status(device_.handle, batch.fence.get());
  check(status, "finish its work");
  return status != not_ready;
}

void Queue::finish_oldest() {
  spare_.insert(spare_.end() - (is_gathering_ ? 1 : 0), std::move(in_flight_.front()));
  in_flight_.pop_front();
}

bool Queue::has_finished(std::uint64_t batch) {
  guarded([&] {
    while (submitted_ - in_flight_.size() < batch && is_signalled(*in_flight_.front())) finish_oldest();
  });
  collect();
  return submitted_ - in_flight_.size() >= batch;
}

void Queue::wait_for(std::uint64_t batch) {
  const auto start = std::chrono::steady_clock::now();
  while (!has_finished(batch)) {
    if (device_.adapter.info.is_gpu && std::chrono::steady_clock::now() - start < longest_spin) {
      std::this_thread::yield();
      continue;
    }
    const Handle& fence = in_flight_.front()->fence.get();
    guarded([&] { check(api().wait_for_fences(device_.handle, 1, &fence, 1, UINT64_MAX), "finish its work"); });
  }
}

void Queue::retire(std::shared_ptr<const void> object) {
  retired_.emplace_back(submitted_ + (is_gathering_ ? 1 : 0), std::move(object));
}

void Queue::collect() {
  while (!retired_.empty() && retired_.front().first <= submitted_ - in_flight_.size()) retired_.pop_front();
}

}  // namespace warploom::backends::vulkan
