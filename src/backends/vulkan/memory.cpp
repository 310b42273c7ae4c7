#include "backends/vulkan/memory.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/require.hpp"
#include "core/shape.hpp"

namespace warploom::backends::vulkan {
namespace {

using Use = Buffer::Use;

constexpr u32 local = memory_property_device_local;
constexpr u32 mappable = memory_property_host_visible | memory_property_host_coherent;
constexpr u32 cached = memory_property_host_cached;

/// The properties that the memory should have, best first.
std::vector<u32> wishes(const Adapter& adapter, Use use) {
  if (use == Use::uploads) return {mappable};
  if (use == Use::downloads) return {mappable | cached, mappable};
  if (use == Use::arguments) return {mappable | local, mappable};
  const u32 type = adapter.properties.device_type;
  if (type != physical_device_type_integrated_gpu && type != physical_device_type_cpu) return {local};
  return {local | mappable | cached, local | mappable, local};
}

u32 usage_flags(Use use, bool has_address) {
  if (use == Use::arguments) return buffer_usage_uniform_buffer;
  const u32 transfers = buffer_usage_transfer_src | buffer_usage_transfer_dst;
  if (use != Use::arrays) return transfers;
  return transfers | buffer_usage_storage_buffer | (has_address ? u32{buffer_usage_shader_device_address} : 0);
}

/// Vulkan lists types with fewer properties first.
std::optional<u32> first_type(const Adapter& adapter, const MemoryRequirements& needs, u32 wish) {
  for (u32 i = 0; i < adapter.memory.memory_type_count; ++i) {
    const MemoryType& type = adapter.memory.memory_types[i];
    const bool fits = needs.size <= adapter.memory.memory_heaps[type.heap_index].size;
    if ((needs.memory_type_bits >> i & 1) != 0 && (type.property_flags & wish) == wish && fits) return i;
  }
  return {};
}

}  // namespace

Buffer::Buffer(const OpenDevice& device, Use use, std::int64_t size) : bytes(size) {
  const bool has_address = use == Use::arrays && device.get_buffer_address != nullptr;
  const BufferCreateInfo description{.size = static_cast<u64>(size), .usage = usage_flags(use, has_address)};
  handle = Owned(device.handle, description, api().create_buffer, api().destroy_buffer, "make a buffer");
  MemoryRequirements needs{};
  api().get_buffer_memory_requirements(device.handle, handle.get(), &needs);
  MemoryAllocateFlagsInfo flags{.flags = memory_allocate_device_address};
  MemoryAllocateInfo request{.allocation_size = needs.size};
  if (has_address) chain(request, flags);

  Result result = error_out_of_device_memory;
  for (const u32 wish : wishes(device.adapter, use)) {
    const std::optional<u32> type = first_type(device.adapter, needs, wish);
    if (!type) continue;
    request.memory_type_index = *type;
    Handle allocated = 0;
    result = api().allocate_memory(device.handle, &request, nullptr, &allocated);
    if (result != success) continue;
    memory = Owned(device.handle, allocated, api().free_memory);
    check(api().bind_buffer_memory(device.handle, handle.get(), allocated, 0), "bind memory");
    void* address = nullptr;
    if ((wish & mappable) != 0) check(api().map_memory(device.handle, allocated, 0, size, 0, &address), "map memory");
    mapped = static_cast<std::byte*>(address);
    is_cached = (wish & cached) != 0;
    return;
  }
  check(result, "allocate a buffer");
}

Heap::Block& Heap::add_block(std::int64_t bytes) {
  const auto address_of = [&](const Buffer& buffer) -> std::uintptr_t {
    if (device_.get_buffer_address == nullptr)
      return std::exchange(next_made_up_address_, next_made_up_address_ + bytes);
    const BufferDeviceAddressInfo which{.buffer = buffer.handle.get()};
    return device_.get_buffer_address(device_.handle, &which);
  };
  auto buffer = std::make_shared<Buffer>(device_, Use::arrays, bytes);
  std::uintptr_t address = address_of(*buffer);
  if (address % binding_alignment != 0) {
    buffer.reset();
    buffer = std::make_shared<Buffer>(device_, Use::arrays, bytes + binding_alignment);
    address = address_of(*buffer);
  }
  const std::uintptr_t padding = -address % binding_alignment;
  const std::uintptr_t start = address + padding;
  return blocks_[start] = {std::move(buffer), static_cast<std::int64_t>(padding), bytes, {{start, bytes}}};
}

std::uintptr_t Heap::allocate(std::int64_t bytes) {
  const Adapter& adapter = device_.adapter;
  require<OutOfMemory>(bytes <= adapter.largest_allocation, "the driver's largest allocation is {} bytes",
                       adapter.largest_allocation);
  const auto take_from = [&](Block& block) -> std::uintptr_t {
    const auto gap = std::ranges::find_if(block.gaps, [&](const auto& free) { return free.second >= bytes; });
    if (gap == block.gaps.end()) return 0;
    const auto [address, length] = *gap;
    block.gaps.erase(gap);
    if (length > bytes) block.gaps.emplace(address + bytes, length - bytes);
    return address;
  };
  // A long array has a buffer to itself, so that no short one keeps its memory from the driver.
  const std::int64_t shared_bytes = adapter.info.memory_bytes > (std::int64_t{32} << 30) ? 256 << 20 : 32 << 20;
  if (bytes <= shared_bytes / 4) {
    for (auto& [start, block] : blocks_) {
      if (const std::uintptr_t address = take_from(block)) return address;
    }
    try {
      return take_from(add_block(shared_bytes));
    } catch (const OutOfMemory&) {
      // There may still be room for this much alone.
    }
  }
  return take_from(add_block(bytes));
}

std::shared_ptr<const Buffer> Heap::release(std::uintptr_t address, std::int64_t bytes) {
  const auto block = std::prev(blocks_.upper_bound(address));
  auto& gaps = block->second.gaps;
  if (const auto after = gaps.extract(address + bytes)) bytes += after.mapped();
  auto gap = gaps.emplace(address, bytes).first;
  if (gap != gaps.begin() && std::prev(gap)->first + std::prev(gap)->second == address) {
    gap = std::prev(gaps.erase(gap));
    gap->second += bytes;
  }
  return gap->second < block->second.bytes ? nullptr : std::move(blocks_.extract(block).mapped().buffer);
}

Place Heap::locate(std::uintptr_t address, std::int64_t bytes) const {
  auto block = blocks_.upper_bound(address);
  require(block != blocks_.begin() && address + bytes <= (--block)->first + block->second.bytes,
          "address {:#x} is not in memory that Warploom allocated on {}", address, device_.adapter.info.name);
  return {block->second.buffer.get(), block->second.padding + static_cast<std::int64_t>(address - block->first)};
}

Place Arena::add(std::span<const std::byte> bytes) {
  const bool fits = used_ % buffer_bytes_ + std::ssize(bytes) <= buffer_bytes_;
  const std::int64_t start = fits ? used_ : round_up(used_, buffer_bytes_);
  if (start / buffer_bytes_ == std::ssize(buffers_)) {
    buffers_.push_back(std::make_unique<Buffer>(device_, use_, buffer_bytes_));
  }
  used_ = round_up(start + std::ssize(bytes), binding_alignment);
  const Place place{buffers_[start / buffer_bytes_].get(), start % buffer_bytes_};
  std::memcpy(place.mapped(), bytes.data(), bytes.size());
  return place;
}

}  // namespace warploom::backends::vulkan
