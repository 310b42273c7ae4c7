#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "backends/webgpu/api.hpp"

namespace warploom::backends::webgpu {

/// Binding 0 of its one group is a uniform block at a dynamic offset.
struct Pipeline {
  Owned<WGPUBindGroupLayout, &Api::bind_group_layout_release> bindings;
  Owned<WGPUComputePipeline, &Api::compute_pipeline_release> handle;
  /// Never reused, as a handle's address may be.
  std::uint64_t serial = 0;
};

/// An open device and its queue. Submitting costs tens of microseconds, so launches are gathered into batches.
/// Only one thread at a time may use it.
class Queue {
 public:
  Queue(WGPUAdapter adapter, const WGPULimits& limits, std::span<const Code> features, bool is_gpu);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  WGPUDevice device() const { return device_.get(); }
  /// What wgpu has complained of since the last call. It tells of errors no other way: failed calls return handles too.
  std::string take_error();

  /// Throws OutOfMemory.
  OwnedBuffer create_buffer(std::int64_t bytes, Flags usage);
  void release_buffer(WGPUBuffer buffer);
  /// Whole words only.
  void write(WGPUBuffer buffer, std::int64_t offset, std::span<const std::byte> source);
  /// Any bytes. Waits.
  void read(WGPUBuffer buffer, std::int64_t offset, std::span<std::byte> destination);

  /// The first entry is filled in here, with a copy of `uniforms`.
  void dispatch(const Pipeline& pipeline, std::span<WGPUBindGroupEntry> entries, std::span<const std::byte> uniforms,
                std::int64_t workgroups);
  /// Starts the batch, and returns the number that `has_finished` knows it by.
  std::uint64_t submit();
  bool has_finished(std::uint64_t submission);
  void wait();

 private:
  /// Throws DeviceError for a lost device or an error not yet taken.
  void check(std::string_view doing);
  WGPUBindGroup bind_group(const Pipeline& pipeline, std::span<const WGPUBindGroupEntry> entries);
  WGPUCommandEncoder encoder();
  void end_pass();
  void send();

  // The device's callbacks write to these two, so they outlive it.
  std::string error_;
  std::string loss_;
  Owned<WGPUDevice, &Api::device_release> device_;
  Owned<WGPUQueue, &Api::queue_release> queue_;
  bool spins_;
  std::uint32_t uniform_alignment_;
  std::uint32_t longest_grid_axis_;
  OwnedBuffer uniform_buffer_;
  OwnedBuffer readback_buffer_;
  /// By pipeline and ranges. Making one is most of a launch's cost, and loops bind the same arrays again and again.
  std::map<std::vector<std::uint64_t>, Owned<WGPUBindGroup, &Api::bind_group_release>> bind_groups_;
  std::vector<std::uint64_t> key_;
  std::uint64_t submitted_ = 0;
  std::uint64_t finished_ = 0;

  // The batch being gathered.
  Owned<WGPUCommandEncoder, &Api::encoder_release> encoder_;
  Owned<WGPUComputePassEncoder, &Api::pass_release> pass_;
  std::vector<std::byte> uniforms_;
  std::vector<WGPUBuffer> buffers_in_use_;
  int launches_ = 0;
  std::uint64_t bytes_bound_ = 0;
  std::int64_t bytes_written_ = 0;
};

}  // namespace warploom::backends::webgpu
