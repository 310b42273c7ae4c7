#pragma once

#include "backends/modules/queue.hpp"
#include "runtime/driver.hpp"

// The host code that the cuda and hip back ends share.
namespace warploom::backends::modules {

class ModuleProgram final : public runtime::Program {
 public:
  ModuleProgram(const Api& api, Queue& queue, const ir::Kernel& kernel, const std::string& image,
                bool starts_early = false);
  ~ModuleProgram() override;

  Handle function() const { return function_; }
  int shared_bytes() const { return shared_bytes_; }
  unsigned threads() const { return threads_; }
  /// The context is current.
  void launch(Handle stream, std::int64_t workgroups, std::span<const runtime::BoundArgument> arguments) const;

 private:
  const Api& api_;
  Queue& queue_;
  Handle module_ = nullptr;
  Handle function_ = nullptr;
  unsigned threads_;
  int shared_bytes_;
  /// The kernel itself waits for the one before it, so its start may overlap that one's end.
  bool starts_early_;
};

/// A driver but for its compiler.
class ModuleDriver : public runtime::Driver {
 public:
  const DeviceInfo& info() const final { return info_; }
  runtime::Allocation allocate(std::int64_t bytes) final;
  void release(const runtime::Allocation& allocation) noexcept final;
  void upload(const runtime::Allocation& to, std::int64_t offset, std::span<const std::byte> source) final;
  void download(const runtime::Allocation& from, std::int64_t offset, std::span<std::byte> destination) final;
  void launch(runtime::Program& program, std::int64_t workgroups,
              std::span<const runtime::BoundArgument> arguments) override;
  void synchronize() final;
  std::function<bool()> fence() final;

  bool is_foreign_stream(void* stream) const final;
  void* exchange_stream(void* stream) final { return queue_.exchange_stream(stream); }
  void* current_stream() final { return Queue::Turn(queue_).stream(); }
  void order_before(void* stream) final { queue_.order_before(stream); }

 protected:
  ModuleDriver(const Api& api, int device) : api_(api), device_(device), queue_(api, device) {}

  int attribute(int which) const;
  /// Adds the device's name and the size of its memory.
  void set_info(DeviceInfo info);

  const Api& api_;
  int device_;
  Queue queue_;
  DeviceInfo info_;
};

}  // namespace warploom::backends::modules
