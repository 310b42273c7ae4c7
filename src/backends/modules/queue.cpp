#include "backends/modules/queue.hpp"

#include <atomic>
#include <cstring>
#include <utility>
#include <vector>

namespace warploom::backends::modules {
namespace {

/// The handle 1 is another name for the legacy default stream.
Handle canonical(Handle stream) { return reinterpret_cast<std::uintptr_t>(stream) == 1 ? nullptr : stream; }

std::atomic<int> queue_count = 0;

}  // namespace

Queue::Queue(const Api& api, int device) : api_(api), device_(device), ordinal_(queue_count++) {}

Queue::Current::Current(Queue& queue) : queue_(queue) {
  const Api& api = queue.api_;
  std::call_once(queue.retained_,
                 [&] { api.check(api.retain_primary_context(&queue.context_, queue.device_), "create a context"); });
  api.check(api.get_context(&callers_), "get the current context");
  if (callers_ != queue.context_) api.check(api.set_context(queue.context_), "set the context");
}

Queue::Current::~Current() {
  if (callers_ != queue_.context_) queue_.api_.set_context(callers_);
}

Handle& Queue::thread_stream() const {
  thread_local std::vector<Handle> streams;
  if (ordinal_ >= std::ssize(streams)) streams.resize(ordinal_ + 1);
  return streams[ordinal_];
}

void Queue::mark_end() {
  if (end_is_marked_) return;
  if (end_ == nullptr) api_.check(api_.create_event(&end_, event_disable_timing), "create an event");
  api_.check(api_.record_event(end_, last_stream_), "record an event");
  end_is_marked_ = true;
}

Handle Queue::join() {
  Handle stream = thread_stream();
  if (stream != last_stream_ || end_is_marked_) {
    mark_end();
    api_.check(api_.wait_for_event(stream, end_, 0), "order two streams");
    last_stream_ = stream;
    end_is_marked_ = false;
  }
  return stream;
}

Handle Queue::exchange_stream(Handle stream) {
  Handle previous = std::exchange(thread_stream(), canonical(stream));
  if (previous != nullptr) {
    // Its owner may destroy it as soon as it is handed back.
    const Current current(*this);
    const std::lock_guard lock(mutex_);
    if (last_stream_ == previous) mark_end();
  }
  return previous;
}

void Queue::order_before(Handle stream) {
  const Current current(*this);
  const std::lock_guard lock(mutex_);
  if (canonical(stream) == last_stream_ && !end_is_marked_) return;
  mark_end();
  api_.check(api_.wait_for_event(stream, end_, 0), "order two streams");
}

std::byte* Queue::reserve_staging(std::size_t bytes, Handle stream) {
  Staging& ring = staging_;
  if (ring.memory == nullptr) {
    for (Handle& event : ring.finished) api_.check(api_.create_event(&event, event_disable_timing), "create an event");
    void* memory = nullptr;
    api_.check(api_.allocate_pinned(&memory, Staging::chunks * Staging::chunk_bytes), "allocate pinned memory");
    ring.memory = static_cast<std::byte*>(memory);
  }
  if (ring.used + bytes > Staging::chunk_bytes) {
    api_.check(api_.record_event(ring.finished[ring.chunk], stream), "record an event");
    ring.chunk = (ring.chunk + 1) % Staging::chunks;
    ring.used = 0;
    api_.check(api_.synchronize_event(ring.finished[ring.chunk]), "wait for an upload");
  }
  std::byte* start = ring.memory + ring.chunk * Staging::chunk_bytes + ring.used;
  ring.used += (bytes + 63) / 64 * 64;
  return start;
}

void Queue::upload(Address to, std::span<const std::byte> source) {
  const Turn turn(*this);
  // On an H100 that delays the next kernel by 1 microsecond, and a copy from pinned memory by 10.
  std::byte pageable[4096];
  if (api_.inlines_short_uploads && !source.empty() && source.size() <= sizeof(pageable)) {
    std::memcpy(pageable, source.data(), source.size());
    return api_.check(api_.copy_to_device(to, pageable, source.size(), turn.stream()), "copy to the device");
  }
  for (std::size_t done = 0; done < source.size(); done += Staging::chunk_bytes) {
    const std::size_t bytes = std::min(Staging::chunk_bytes, source.size() - done);
    std::byte* staged = reserve_staging(bytes, turn.stream());
    std::memcpy(staged, source.data() + done, bytes);
    api_.check(api_.copy_to_device(to + done, staged, bytes, turn.stream()), "copy to the device");
  }
}

}  // namespace warploom::backends::modules
