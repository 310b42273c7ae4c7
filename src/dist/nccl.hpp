#pragma once

#include <array>
#include <memory>

#include "dist/engine.hpp"

namespace warploom::dist {

/// NCCL, loaded at run time, for one CUDA device. Its work goes on the device's current stream, and nothing waits.
class Nccl final : public Engine {
 public:
  struct Id {
    std::array<std::byte, 128> bytes{};
  };

  /// Throws Unsupported if the library is absent.
  explicit Nccl(Device device);
  ~Nccl() override;

  /// One rank makes the id, and all join with it.
  Id make_id() const;
  void join(const Id& id, int rank, int size);
  /// Waits for queued work, which other ranks may depend on.
  void leave();
  Device device() const { return device_; }

  void all_reduce(const Array& x, Reduction reduction) override;
  void broadcast(const Array& x, int root) override;
  void all_gather(const Array& x, const Array& result) override;

 private:
  void* stream() const;

  struct Api;
  Device device_;
  std::unique_ptr<Api> api_;
  void* communicator_ = nullptr;
};

}  // namespace warploom::dist
