#pragma once

#include <map>
#include <memory>

#include "backends/vulkan/adapter.hpp"

namespace warploom::backends::vulkan {

/// A buffer with memory of its own.
struct Buffer {
  enum class Use : std::uint8_t { arrays, uploads, downloads, arguments };
  /// Throws OutOfMemory.
  Buffer(const OpenDevice& device, Use use, std::int64_t size);

  Owned memory;
  Owned handle;
  std::int64_t bytes;
  /// Null unless the host can reach it. No flush is needed.
  std::byte* mapped = nullptr;
  /// Otherwise the host's reads are very slow.
  bool is_cached = false;
};

/// A byte in a buffer.
struct Place {
  const Buffer* buffer;
  std::int64_t offset;
  std::byte* mapped() const { return buffer->mapped + offset; }
};

/// Arrays' memory, cut from large buffers: drivers allocate slowly, and may allow only 4,096 allocations. On a device
/// without addresses it makes some up, so that everything else can name memory by its address.
class Heap {
 public:
  explicit Heap(const OpenDevice& device) : device_(device) {}

  /// `bytes` is a multiple of 256. Throws OutOfMemory.
  std::uintptr_t allocate(std::int64_t bytes);
  /// Returns the buffer if this empties it.
  std::shared_ptr<const Buffer> release(std::uintptr_t address, std::int64_t bytes);
  /// Throws InvalidArgument unless those bytes are within one of our buffers.
  Place locate(std::uintptr_t address, std::int64_t bytes) const;

 private:
  struct Block {
    std::shared_ptr<const Buffer> buffer;
    /// The bytes before the first aligned address.
    std::int64_t padding;
    std::int64_t bytes;
    /// Lengths by address. No two touch.
    std::map<std::uintptr_t, std::int64_t> gaps{};
  };

  Block& add_block(std::int64_t bytes);

  const OpenDevice& device_;
  std::map<std::uintptr_t, Block> blocks_;
  std::uintptr_t next_made_up_address_ = binding_alignment;
};

/// Memory that the host fills for one command buffer, in buffers that are kept for the next.
class Arena {
 public:
  Arena(const OpenDevice& device, Buffer::Use use, std::int64_t buffer_bytes)
      : device_(device), use_(use), buffer_bytes_(buffer_bytes) {}

  /// At most a buffer's worth.
  Place add(std::span<const std::byte> bytes);
  void clear() { used_ = 0; }

 private:
  const OpenDevice& device_;
  Buffer::Use use_;
  std::int64_t buffer_bytes_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
  std::int64_t used_ = 0;
};

}  // namespace warploom::backends::vulkan
