#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/ir.hpp"
#include "warploom/device.hpp"
#include "warploom/kernel/launch.hpp"

// What a back end implements. It knows no op, and leaves pooling and the memory cache of kernels to Context.
namespace warploom::runtime {

/// One of the driver's buffers.
struct Allocation {
  /// An address on devices with `pointers`, else the driver's own handle. Ours are aligned to 256 bytes.
  void* handle = nullptr;
  /// Ours are multiples of 256.
  std::int64_t bytes = 0;
};

struct alignas(64) Descriptor {
  std::array<std::byte, 128> bytes{};
};

/// The argument for one ir::Parameter.
struct BoundArgument {
  // A buffer, in bytes from the start of its allocation: index 0 is at `offset`, and the view lies in [begin, end).
  // Several arguments may share an allocation, written or not. An empty array has an allocation too.
  const Allocation* allocation = nullptr;
  std::int64_t offset = 0;
  std::int64_t begin = 0;
  std::int64_t end = 0;
  /// A scalar's own bits, zero-extended.
  std::uint64_t bits = 0;
  const Descriptor* descriptor = nullptr;
};

/// A compiled kernel. It may be destroyed while launches of it are still queued.
class Program {
 public:
  virtual ~Program() = default;
};

/// One device with one queue, on which everything happens in order. Any thread may call any function at any time.
class Driver {
 public:
  virtual ~Driver() = default;
  /// Cheap, and creates no context: that waits for first use.
  virtual const DeviceInfo& info() const = 0;

  /// Throws OutOfMemory, and stays usable.
  virtual Allocation allocate(std::int64_t bytes) = 0;
  /// Queued work may still be using it.
  virtual void release(const Allocation& allocation) noexcept = 0;
  /// At any offset and length. `source` may be reused as soon as this returns.
  virtual void upload(const Allocation& to, std::int64_t offset, std::span<const std::byte> source) = 0;
  /// At any offset and length. Waits.
  virtual void download(const Allocation& from, std::int64_t offset, std::span<std::byte> destination) = 0;

  /// What `compile` gives to the driver's compiler.
  virtual std::string source(const ir::Kernel& kernel) const = 0;
  virtual std::unique_ptr<Program> compile(const ir::Kernel& kernel) = 0;
  /// Between 1 and 2^31 - 1 workgroups, with buffers that are within `max_buffer_bytes`.
  virtual void launch(Program& program, std::int64_t workgroups, std::span<const BoundArgument> arguments) = 0;
  virtual void synchronize() = 0;
  /// A test for whether the work queued so far has finished. This one waits for that work first.
  virtual std::function<bool()> fence();

  /// Whether `stream` is known to belong to another device of this back end.
  virtual bool is_foreign_stream(void* /*stream*/) const { return false; }

  // Only CUDA and HIP have the rest; elsewhere they throw Unsupported.

  /// Sends this thread's work to `stream` (null for the default), and returns the one that it went to before.
  virtual void* exchange_stream(void* stream);
  /// The stream for work that the caller is about to queue itself, ordered after all of ours so far.
  virtual void* current_stream();
  /// Makes `stream` wait for the work queued so far.
  virtual void order_before(void* stream);
  virtual Descriptor encode_tensor_map(const Array& array, const kernel::TensorMapOptions& options);
};

using Drivers = std::vector<std::unique_ptr<Driver>>;

/// A family of devices. api/backends.cpp lists them.
struct Backend {
  std::string_view name;
  /// Called once, on first need. Throws Unsupported, saying why and what to install, rather than find nothing.
  Drivers (*discover)();
};

/// A language that kernels can be printed in with no device present.
struct SourceTarget {
  std::string_view name;
  /// A typical device of that architecture, or of a default one if it is empty.
  DeviceInfo (*describe)(std::string_view architecture);
  std::string (*print)(const ir::Kernel& kernel, const DeviceInfo& device);
  /// Returns the compiler's log. Null where no compiler runs without a device.
  std::string (*compile)(const std::string& source, const DeviceInfo& device);
};

}  // namespace warploom::runtime
