#pragma once

#include "backends/vulkan/memory.hpp"
#include "backends/vulkan/pipeline.hpp"
#include "runtime/dependencies.hpp"
#include "runtime/driver.hpp"

namespace warploom::backends::vulkan {

/// Transfers are staged in pieces of at most this.
inline constexpr std::int64_t transfer_piece_bytes = 4 << 20;

/// Some or all of a launch's workgroups.
struct Slice {
  const Pipeline& pipeline;
  std::span<const runtime::BoundArgument> arguments;
  std::int64_t launch_workgroups;
  std::int64_t first;
  std::int64_t count;
  /// As WorkEstimate counts it.
  double work;
};

/// A command buffer, with the descriptors and staging memory that its commands use. It has a barrier before its first
/// command, and after that only before one that depends on a command since the last barrier.
class Commands {
 public:
  Commands(const OpenDevice& device, const Heap& heap);

  /// Forgets what was recorded, which must have finished. `usage` says whether it will be submitted more than once.
  void begin(u32 usage);
  void dispatch(const Slice& slice);
  void upload(std::uintptr_t to, std::span<const std::byte> piece);
  void download(std::uintptr_t from, Place to, std::int64_t bytes);
  /// Once it has finished, the host sees what it wrote.
  void end();

  Object handle() const { return handle_; }

  /// What has been recorded.
  struct Load {
    int commands = 0;
    std::int64_t bytes_touched = 0;
    std::int64_t bytes_staged = 0;
    double work = 0;
  };
  const Load& load() const { return load_; }

 private:
  /// Makes the next command, whose footprint is `next_`, wait if it must.
  void keep_order();
  void barrier(u32 stages, u32 accesses);
  void copy(Place from, Place to, std::int64_t bytes, runtime::Footprint::Range touched);
  void gather_arguments(const Slice& slice);
  Handle new_descriptor_set(const Pipeline& pipeline);
  void bind_arguments(const Pipeline& pipeline);

  const OpenDevice& device_;
  const Heap& heap_;
  Arena uploads_;
  Arena uniforms_;
  std::vector<Owned> descriptor_pools_;
  /// Counted through all the pools.
  std::int64_t descriptors_used_ = 0;
  Owned pool_;
  Object handle_ = nullptr;
  Load load_;
  Handle bound_pipeline_ = 0;
  /// Of the commands since the last barrier.
  runtime::Footprint unordered_;

  // Of the command being recorded; kept for their capacity.
  runtime::Footprint next_;
  std::vector<std::byte> block_;
  std::vector<DescriptorBufferInfo> windows_;
  std::vector<WriteDescriptorSet> writes_;
};

}  // namespace warploom::backends::vulkan
