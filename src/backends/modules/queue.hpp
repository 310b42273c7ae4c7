#pragma once

#include <mutex>
#include <span>

#include "backends/modules/api.hpp"

namespace warploom::backends::modules {

/// One device's primary context and its one logical queue. Work goes to the legacy default stream, or to a stream that
/// a thread has borrowed; whenever it moves to another stream, an event keeps the order.
class Queue {
 public:
  Queue(const Api& api, int device);

  /// Makes the context current, and puts the caller's back afterwards.
  class Current {
   public:
    explicit Current(Queue& queue);
    ~Current();
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;

   private:
    Queue& queue_;
    Handle callers_ = nullptr;
  };

  /// The right to add work, at the end of the queue, through `stream()`.
  class Turn {
   public:
    explicit Turn(Queue& queue) : current_(queue), lock_(queue.mutex_), stream_(queue.join()) {}
    Handle stream() const { return stream_; }

   private:
    Current current_;
    std::lock_guard<std::mutex> lock_;
    Handle stream_;
  };

  /// Waiting for the whole context is not allowed while one of its streams is being captured. So both that wait, with
  /// the freeing that follows it, and a capture hold this.
  std::mutex& whole_context() { return whole_context_; }

  Handle exchange_stream(Handle stream);
  void order_before(Handle stream);
  /// Returns once `source` may be reused.
  void upload(Address to, std::span<const std::byte> source);

 private:
  /// Uploads are staged in a ring of pinned chunks, so that the host waits only if it laps the device.
  struct Staging {
    static constexpr int chunks = 8;
    static constexpr std::size_t chunk_bytes = std::size_t{1} << 20;
    std::byte* memory = nullptr;
    Handle finished[chunks] = {};
    int chunk = 0;
    std::size_t used = 0;
  };

  Handle& thread_stream() const;
  Handle join();
  void mark_end();
  std::byte* reserve_staging(std::size_t bytes, Handle stream);

  const Api& api_;
  int device_;
  /// Its place among all queues, of either back end.
  int ordinal_;
  std::once_flag retained_;
  Handle context_ = nullptr;

  std::mutex whole_context_;
  std::mutex mutex_;
  Handle last_stream_ = nullptr;
  /// When `end_is_marked_`, this event stands for the queue's end, and `last_stream_` may no longer exist.
  Handle end_ = nullptr;
  bool end_is_marked_ = false;
  Staging staging_;
};

}  // namespace warploom::backends::modules
