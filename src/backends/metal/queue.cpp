#include "backends/metal/queue.hpp"

#include <utility>

#include "core/require.hpp"

namespace warploom::backends::metal {
namespace {

constexpr int longest_batch = 32;
/// Commands over this much memory are worth starting at once.
constexpr std::int64_t large_batch_bytes = 16 << 20;
/// The host waits rather than run further ahead, since each batch holds on to its uploads.
constexpr std::size_t most_batches_in_flight = 16;

}  // namespace

void Queue::require_alive() const {
  require<DeviceError>(loss_.empty(), "Metal could not finish queued work, so arrays on this device are lost: {}",
                       loss_);
}

Id Queue::encoder(const MakeEncoder& kind) {
  require_alive();
  if (gathering_.encoder_kind == &kind) return gathering_.encoder.get();
  if (!queue_) queue_.reset(api().new_queue(device_));
  if (!gathering_.commands) gathering_.commands.reset(api().retain(api().command_buffer(queue_.get())));
  api().end_encoding(gathering_.encoder.get());
  gathering_.encoder.reset(api().retain(kind(gathering_.commands.get())));
  gathering_.encoder_kind = gathering_.encoder ? &kind : nullptr;
  require<DeviceError>(gathering_.encoder != nullptr, "Metal could not start a command buffer");
  return gathering_.encoder.get();
}

void Queue::count_command(std::int64_t bytes) {
  gathering_.bytes += bytes;
  if (++gathering_.length >= longest_batch || gathering_.bytes >= large_batch_bytes) commit();
}

std::uint64_t Queue::commit() {
  require_alive();
  if (!gathering_.commands) return committed_;
  Batch batch = std::exchange(gathering_, {});
  api().end_encoding(batch.encoder.get());
  api().commit(batch.commands.get());
  in_flight_.push_back(std::move(batch.commands));
  ++committed_;
  if (in_flight_.size() > most_batches_in_flight) finish_oldest();
  return committed_;
}

void Queue::finish_oldest() {
  const Owned oldest = std::move(in_flight_.front());
  in_flight_.pop_front();
  api().wait_until_completed(oldest.get());
  if (api().status(oldest.get()) == command_buffer_status_error) loss_ = reason_of(api().error(oldest.get()));
  require_alive();
}

bool Queue::has_finished(std::uint64_t batch) {
  require_alive();
  while (!in_flight_.empty() && api().status(in_flight_.front().get()) >= command_buffer_status_completed)
    finish_oldest();
  return committed_ - in_flight_.size() >= batch;
}

void Queue::wait() {
  commit();
  while (!in_flight_.empty()) finish_oldest();
}

}  // namespace warploom::backends::metal
