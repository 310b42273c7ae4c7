#include "runtime/forked.hpp"

#include "core/require.hpp"

namespace warploom::runtime {
namespace {

class ForkedDriver final : public Driver {
 public:
  ForkedDriver(const std::string& device, const DeviceInfo& info) : device_(device), info_(info) {}

  const DeviceInfo& info() const override { return info_; }

  Allocation allocate(std::int64_t /*bytes*/) override { refuse(); }
  void release(const Allocation& /*allocation*/) noexcept override {}
  void upload(const Allocation& /*to*/, std::int64_t /*offset*/, std::span<const std::byte> /*source*/) override {
    refuse();
  }
  void download(const Allocation& /*from*/, std::int64_t /*offset*/, std::span<std::byte> /*destination*/) override {
    refuse();
  }

  std::string source(const ir::Kernel& /*kernel*/) const override { refuse(); }
  std::unique_ptr<Program> compile(const ir::Kernel& /*kernel*/) override { refuse(); }
  void launch(Program& /*program*/, std::int64_t /*workgroups*/,
              std::span<const BoundArgument> /*arguments*/) override {
    refuse();
  }
  void synchronize() override { refuse(); }
  std::function<bool()> fence() override {
    return [] { return true; };
  }

  void* exchange_stream(void* /*stream*/) override { refuse(); }
  void* current_stream() override { refuse(); }
  void order_before(void* /*stream*/) override { refuse(); }
  Descriptor encode_tensor_map(const Array& /*array*/, const kernel::TensorMapOptions& /*options*/) override {
    refuse();
  }

 private:
  [[noreturn]] void refuse() const {
    fail<DeviceError>(
        "{} cannot be used in a forked process, since its driver was started before the fork. Use cpu here, or start "
        "the process afresh (in Python, with multiprocessing's \"spawn\" method)",
        device_);
  }

  const std::string& device_;
  const DeviceInfo& info_;
};

}  // namespace

std::unique_ptr<Driver> make_forked_driver(const std::string& device, const DeviceInfo& info) {
  return std::make_unique<ForkedDriver>(device, info);
}

}  // namespace warploom::runtime
