#include "runtime/offline.hpp"

#include <atomic>

#include "core/require.hpp"

namespace warploom::runtime {
namespace {

class OfflineDriver final : public Driver {
 public:
  OfflineDriver(const SourceTarget& target, std::string_view architecture)
      : target_(target), info_(target.describe(architecture)) {
    info_.offline = true;
  }

  const DeviceInfo& info() const override { return info_; }

  Allocation allocate(std::int64_t bytes) override {
    return {reinterpret_cast<void*>(next_address_.fetch_add(bytes)), bytes};
  }
  void release(const Allocation& /*allocation*/) noexcept override {}
  void upload(const Allocation& /*to*/, std::int64_t /*offset*/, std::span<const std::byte> /*source*/) override {}
  void download(const Allocation& /*from*/, std::int64_t /*offset*/, std::span<std::byte> /*destination*/) override {
    fail<Unsupported>("an offline {} device runs nothing, so its arrays cannot be read", target_.name);
  }

  std::string source(const ir::Kernel& kernel) const override { return target_.print(kernel, info_); }
  std::unique_ptr<Program> compile(const ir::Kernel& /*kernel*/) override { return std::make_unique<Program>(); }
  void launch(Program& /*program*/, std::int64_t /*workgroups*/,
              std::span<const BoundArgument> /*arguments*/) override {}
  void synchronize() override {}

  Descriptor encode_tensor_map(const Array& /*array*/, const kernel::TensorMapOptions& /*options*/) override {
    return {};
  }

 private:
  SourceTarget target_;
  DeviceInfo info_;
  std::atomic<std::uintptr_t> next_address_{256};
};

}  // namespace

std::unique_ptr<Driver> make_offline_driver(const SourceTarget& target, std::string_view architecture) {
  return std::make_unique<OfflineDriver>(target, architecture);
}

}  // namespace warploom::runtime
