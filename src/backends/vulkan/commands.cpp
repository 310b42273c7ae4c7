#include "backends/vulkan/commands.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/shape.hpp"

namespace warploom::backends::vulkan {
namespace {

using runtime::BoundArgument;

constexpr std::int64_t uniform_buffer_bytes = 64 << 10;
/// More than any kernel has.
constexpr u32 descriptors_per_pool = 512;
/// Past this many, a barrier costs less than comparing each command with all of them.
constexpr std::size_t most_unordered_ranges = 96;

constexpr u32 device_stages = pipeline_stage_compute_shader | pipeline_stage_transfer;
constexpr u32 device_writes = access_shader_write | access_transfer_write;

}  // namespace

Commands::Commands(const OpenDevice& device, const Heap& heap)
    : device_(device),
      heap_(heap),
      uploads_(device, Buffer::Use::uploads, transfer_piece_bytes),
      uniforms_(device, Buffer::Use::arguments, uniform_buffer_bytes),
      pool_(device.handle, CommandPoolCreateInfo{.queue_family_index = device.adapter.queue_family},
            api().create_command_pool, api().destroy_command_pool, "make a command pool") {
  const CommandBufferAllocateInfo request{.command_pool = pool_.get(), .command_buffer_count = 1};
  check(api().allocate_command_buffers(device.handle, &request, &handle_), "make a command buffer");
}

void Commands::begin(u32 usage) {
  check(api().reset_command_pool(device_.handle, pool_.get(), 0), "reset a command buffer");
  for (std::int64_t i = 0; i < ceil_div(descriptors_used_, descriptors_per_pool); ++i) {
    api().reset_descriptor_pool(device_.handle, descriptor_pools_[i].get(), 0);
  }
  descriptors_used_ = 0;
  uploads_.clear();
  uniforms_.clear();
  load_ = {};
  bound_pipeline_ = 0;
  unordered_.is_unknown = true;
  const CommandBufferBeginInfo start{.flags = usage};
  check(api().begin_command_buffer(handle_, &start), "begin a command buffer");
}

void Commands::end() {
  barrier(pipeline_stage_host, access_host_read);
  check(api().end_command_buffer(handle_), "end a command buffer");
}

void Commands::barrier(u32 stages, u32 accesses) {
  const MemoryBarrier memory{.src_access_mask = device_writes, .dst_access_mask = accesses};
  api().pipeline_barrier(handle_, device_stages, stages, 0, 1, &memory, 0, nullptr, 0, nullptr);
}

void Commands::keep_order() {
  if (unordered_.ranges.size() > most_unordered_ranges || runtime::must_be_ordered(unordered_, next_)) {
    barrier(device_stages, device_writes | access_shader_read | access_transfer_read);
    unordered_.ranges.clear();
  }
  unordered_.is_unknown = next_.is_unknown;
  unordered_.ranges.insert(unordered_.ranges.end(), next_.ranges.begin(), next_.ranges.end());
  ++load_.commands;
  for (const runtime::Footprint::Range& range : next_.ranges) {
    load_.bytes_touched += static_cast<std::int64_t>(range.end - range.begin);
  }
}

void Commands::copy(Place from, Place to, std::int64_t bytes, runtime::Footprint::Range touched) {
  next_.ranges = {touched};
  next_.is_unknown = false;
  keep_order();
  const BufferCopy region{static_cast<u64>(from.offset), static_cast<u64>(to.offset), static_cast<u64>(bytes)};
  api().copy_buffer(handle_, from.buffer->handle.get(), to.buffer->handle.get(), 1, &region);
}

void Commands::upload(std::uintptr_t to, std::span<const std::byte> piece) {
  const Place destination = heap_.locate(to, std::ssize(piece));
  copy(uploads_.add(piece), destination, std::ssize(piece), {to, to + piece.size(), true});
  load_.bytes_staged += std::ssize(piece);
}

void Commands::download(std::uintptr_t from, Place to, std::int64_t bytes) {
  copy(heap_.locate(from, bytes), to, bytes, {from, from + bytes, false});
}

/// Fills `block_` after its header, `windows_` by binding, and `next_`.
void Commands::gather_arguments(const Slice& slice) {
  const Pipeline& pipeline = slice.pipeline;
  block_.resize(pipeline.interface.block_bytes);
  windows_.resize(1);
  next_.ranges.clear();
  next_.is_unknown = pipeline.follows_pointers;
  for (std::size_t i = 0; i < slice.arguments.size(); ++i) {
    const BoundArgument& argument = slice.arguments[i];
    const print::SpirvInterface::Slot& slot = pipeline.interface.slots[i];
    u64 bits = argument.bits;
    if (argument.allocation != nullptr) {
      const auto base = reinterpret_cast<std::uintptr_t>(argument.allocation->handle);
      const auto [start, end] = slot.binding >= 0 ? window_of(argument) : Window{argument.begin, argument.end};
      bits = base + argument.offset;
      if (slot.binding >= 0) {
        const Place place = heap_.locate(base + start, end - start);
        windows_.push_back({place.buffer->handle.get(), static_cast<u64>(place.offset), static_cast<u64>(end - start)});
        bits = (argument.offset - start) / pipeline.accesses[i].element_bytes;
      }
      next_.ranges.push_back({base + start, base + end, pipeline.accesses[i].is_written});
    }
    std::memcpy(&block_[slot.position], &bits, itemsize(slot.dtype));
  }
}

Handle Commands::new_descriptor_set(const Pipeline& pipeline) {
  const bool fits = descriptors_used_ % descriptors_per_pool + std::ssize(windows_) <= descriptors_per_pool;
  const std::int64_t start = fits ? descriptors_used_ : round_up(descriptors_used_, descriptors_per_pool);
  const std::int64_t pool = start / descriptors_per_pool;
  if (pool == std::ssize(descriptor_pools_)) {
    const DescriptorPoolSize sizes[] = {{descriptor_type_uniform_buffer, descriptors_per_pool},
                                        {descriptor_type_storage_buffer, descriptors_per_pool}};
    const DescriptorPoolCreateInfo room{.max_sets = descriptors_per_pool, .pool_size_count = 2, .pool_sizes = sizes};
    descriptor_pools_.emplace_back(device_.handle, room, api().create_descriptor_pool, api().destroy_descriptor_pool,
                                   "make a descriptor pool");
  }
  descriptors_used_ = start + std::ssize(windows_);
  const DescriptorSetAllocateInfo request{.descriptor_pool = descriptor_pools_[pool].get(),
                                          .descriptor_set_count = 1,
                                          .set_layouts = &pipeline.set_layout.get()};
  Handle set = 0;
  check(api().allocate_descriptor_sets(device_.handle, &request, &set), "make a descriptor set");
  return set;
}

void Commands::bind_arguments(const Pipeline& pipeline) {
  const bool is_pushed = pipeline.interface.is_pushed;
  if (is_pushed) {
    api().push_constants(handle_, pipeline.layout.get(), shader_stage_compute, 0, block_.size(), block_.data());
  } else {
    const Place place = uniforms_.add(block_);
    windows_[0] = {place.buffer->handle.get(), static_cast<u64>(place.offset), block_.size()};
  }
  if (pipeline.set_layout.get() == 0) return;
  const Handle set = new_descriptor_set(pipeline);
  writes_.clear();
  for (u32 binding = is_pushed ? 1 : 0; binding < windows_.size(); ++binding) {
    writes_.push_back(
        {.dst_set = set,
         .dst_binding = binding,
         .descriptor_count = 1,
         .descriptor_type = binding == 0 ? descriptor_type_uniform_buffer : descriptor_type_storage_buffer,
         .buffer_info = &windows_[binding]});
  }
  api().update_descriptor_sets(device_.handle, writes_.size(), writes_.data(), 0, nullptr);
  api().bind_descriptor_sets(handle_, pipeline_bind_point_compute, pipeline.layout.get(), 0, 1, &set, 0, nullptr);
}

void Commands::dispatch(const Slice& slice) {
  gather_arguments(slice);
  keep_order();
  load_.work += slice.work;
  const Handle pipeline = slice.pipeline.handle.get();
  if (std::exchange(bound_pipeline_, pipeline) != pipeline) {
    api().bind_pipeline(handle_, pipeline_bind_point_compute, pipeline);
  }
  const std::int64_t longest = device_.adapter.properties.limits.max_compute_work_group_count[0];
  for (std::int64_t done = 0; done < slice.count; done += longest) {
    const print::SpirvInterface::Header header{static_cast<u32>(slice.first + done),
                                               static_cast<u32>(slice.launch_workgroups), 0};
    std::memcpy(block_.data(), &header, sizeof header);
    bind_arguments(slice.pipeline);
    api().dispatch(handle_, std::min(longest, slice.count - done), 1, 1);
  }
}

}  // namespace warploom::backends::vulkan
