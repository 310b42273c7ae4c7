#pragma once

#include <deque>

#include "backends/metal/api.hpp"

namespace warploom::backends::metal {

/// A device's command queue. Committing a command buffer costs as much as many launches, so commands are gathered into
/// batches. Metal keeps them in order, and keeps what they use alive. Once a batch has failed, everything throws
/// DeviceError.
///
/// Only one thread at a time may use it, inside an AutoreleasePool.
class Queue {
 public:
  explicit Queue(Id device) : device_(device) {}

  /// An encoder at the end of the batch that is being gathered. Give it one command, and then call `count_command`.
  Id compute_encoder() { return encoder(api().compute_encoder); }
  Id blit_encoder() { return encoder(api().blit_encoder); }
  /// Commits the batch if it has grown long, or has much memory to work through.
  void count_command(std::int64_t bytes);

  /// Returns a number for `has_finished`.
  std::uint64_t commit();
  bool has_finished(std::uint64_t batch);
  bool is_idle() { return !gathering_.commands && has_finished(committed_); }
  void wait();

 private:
  using MakeEncoder = Method<Id()>;
  struct Batch {
    Owned commands;
    Owned encoder;
    const MakeEncoder* encoder_kind = nullptr;
    int length = 0;
    std::int64_t bytes = 0;
  };

  Id encoder(const MakeEncoder& kind);
  void finish_oldest();
  void require_alive() const;

  Id device_;
  Owned queue_;
  Batch gathering_;
  std::deque<Owned> in_flight_;
  std::uint64_t committed_ = 0;
  std::string loss_;
};

}  // namespace warploom::backends::metal
