#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

#include "backends/entry_points.hpp"
#include "backends/webgpu/types.hpp"

namespace warploom::backends::webgpu {

#ifdef __EMSCRIPTEN__
inline constexpr bool in_browser = true;
/// There is no library to load: browser/api.cpp fills the table with calls into JavaScript.
struct ApiSource {
  static std::nullptr_t entry(const char* /*symbol*/) { return nullptr; }
};
#else
inline constexpr bool in_browser = false;
using ApiSource = EntryPoints;
#endif

/// wgpu-native's functions. Others that its header declares abort when called.
struct Api : ApiSource {
  Api();

  WGPUInstance (*create_instance)(const WGPUInstanceDescriptor*) = entry("wgpuCreateInstance");
  std::size_t (*enumerate_adapters)(WGPUInstance, const void* options,
                                    WGPUAdapter*) = entry("wgpuInstanceEnumerateAdapters");
  Code (*adapter_get_info)(WGPUAdapter, WGPUAdapterInfo*) = entry("wgpuAdapterGetInfo");
  void (*adapter_info_free_members)(WGPUAdapterInfo) = entry("wgpuAdapterInfoFreeMembers");
  Code (*adapter_get_limits)(WGPUAdapter, WGPULimits*) = entry("wgpuAdapterGetLimits");
  Code (*adapter_has_feature)(WGPUAdapter, Code feature) = entry("wgpuAdapterHasFeature");
  WGPUFuture (*adapter_request_device)(WGPUAdapter, const WGPUDeviceDescriptor*,
                                       WGPURequestDeviceCallbackInfo) = entry("wgpuAdapterRequestDevice");
  WGPUQueue (*device_get_queue)(WGPUDevice) = entry("wgpuDeviceGetQueue");
  Code (*poll)(WGPUDevice, Code wait, const std::uint64_t* submission) = entry("wgpuDevicePoll");
  WGPUBuffer (*create_buffer)(WGPUDevice, const WGPUBufferDescriptor*) = entry("wgpuDeviceCreateBuffer");
  WGPUShaderModule (*create_shader_module)(WGPUDevice,
                                           const WGPUShaderModuleDescriptor*) = entry("wgpuDeviceCreateShaderModule");
  WGPUBindGroupLayout (*create_bind_group_layout)(WGPUDevice, const WGPUBindGroupLayoutDescriptor*) =
      entry("wgpuDeviceCreateBindGroupLayout");
  WGPUPipelineLayout (*create_pipeline_layout)(WGPUDevice, const WGPUPipelineLayoutDescriptor*) =
      entry("wgpuDeviceCreatePipelineLayout");
  WGPUComputePipeline (*create_compute_pipeline)(WGPUDevice, const WGPUComputePipelineDescriptor*) =
      entry("wgpuDeviceCreateComputePipeline");
  WGPUBindGroup (*create_bind_group)(WGPUDevice, const WGPUBindGroupDescriptor*) = entry("wgpuDeviceCreateBindGroup");
  WGPUCommandEncoder (*create_encoder)(WGPUDevice, const void* descriptor) = entry("wgpuDeviceCreateCommandEncoder");
  WGPUFuture (*buffer_map_async)(WGPUBuffer, Flags mode, std::size_t offset, std::size_t bytes,
                                 WGPUBufferMapCallbackInfo) = entry("wgpuBufferMapAsync");
  const void* (*buffer_get_const_mapped_range)(WGPUBuffer, std::size_t offset,
                                               std::size_t bytes) = entry("wgpuBufferGetConstMappedRange");
  void (*buffer_unmap)(WGPUBuffer) = entry("wgpuBufferUnmap");
  WGPUComputePassEncoder (*begin_compute_pass)(WGPUCommandEncoder,
                                               const void* descriptor) = entry("wgpuCommandEncoderBeginComputePass");
  void (*copy_buffer_to_buffer)(WGPUCommandEncoder, WGPUBuffer from, std::uint64_t from_offset, WGPUBuffer to,
                                std::uint64_t to_offset,
                                std::uint64_t bytes) = entry("wgpuCommandEncoderCopyBufferToBuffer");
  WGPUCommandBuffer (*encoder_finish)(WGPUCommandEncoder, const void* descriptor) = entry("wgpuCommandEncoderFinish");
  void (*set_pipeline)(WGPUComputePassEncoder, WGPUComputePipeline) = entry("wgpuComputePassEncoderSetPipeline");
  void (*set_bind_group)(WGPUComputePassEncoder, std::uint32_t index, WGPUBindGroup, std::size_t count,
                         const std::uint32_t* dynamic_offsets) = entry("wgpuComputePassEncoderSetBindGroup");
  void (*dispatch_workgroups)(WGPUComputePassEncoder, std::uint32_t x, std::uint32_t y,
                              std::uint32_t z) = entry("wgpuComputePassEncoderDispatchWorkgroups");
  void (*pass_end)(WGPUComputePassEncoder) = entry("wgpuComputePassEncoderEnd");
  void (*queue_write_buffer)(WGPUQueue, WGPUBuffer, std::uint64_t offset, const void* from,
                             std::size_t bytes) = entry("wgpuQueueWriteBuffer");
  std::uint64_t (*queue_submit_for_index)(WGPUQueue, std::size_t count,
                                          const WGPUCommandBuffer*) = entry("wgpuQueueSubmitForIndex");
  WGPUFuture (*queue_on_submitted_work_done)(WGPUQueue,
                                             WGPUQueueWorkDoneCallbackInfo) = entry("wgpuQueueOnSubmittedWorkDone");

  void (*adapter_release)(WGPUAdapter) = entry("wgpuAdapterRelease");
  void (*device_release)(WGPUDevice) = entry("wgpuDeviceRelease");
  void (*queue_release)(WGPUQueue) = entry("wgpuQueueRelease");
  void (*buffer_release)(WGPUBuffer) = entry("wgpuBufferRelease");
  void (*shader_module_release)(WGPUShaderModule) = entry("wgpuShaderModuleRelease");
  void (*bind_group_layout_release)(WGPUBindGroupLayout) = entry("wgpuBindGroupLayoutRelease");
  void (*pipeline_layout_release)(WGPUPipelineLayout) = entry("wgpuPipelineLayoutRelease");
  void (*compute_pipeline_release)(WGPUComputePipeline) = entry("wgpuComputePipelineRelease");
  void (*bind_group_release)(WGPUBindGroup) = entry("wgpuBindGroupRelease");
  void (*encoder_release)(WGPUCommandEncoder) = entry("wgpuCommandEncoderRelease");
  void (*pass_release)(WGPUComputePassEncoder) = entry("wgpuComputePassEncoderRelease");
  void (*command_buffer_release)(WGPUCommandBuffer) = entry("wgpuCommandBufferRelease");
};

/// Loads the library on first use, or throws Unsupported.
inline const Api& api() {
  static const Api* const functions = new Api;
  return *functions;
}

template <class Handle, auto release>
struct Releaser {
  void operator()(Handle handle) const { (api().*release)(handle); }
};
template <class Handle, auto release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Handle, release>>;

using OwnedAdapter = Owned<WGPUAdapter, &Api::adapter_release>;
using OwnedBuffer = Owned<WGPUBuffer, &Api::buffer_release>;

inline WGPUStringView string_view(std::string_view text) { return {text.data(), text.size()}; }

inline std::string to_string(WGPUStringView text) {
  if (text.data == nullptr) return {};
  return text.length == SIZE_MAX ? std::string(text.data) : std::string(text.data, text.length);
}

}  // namespace warploom::backends::webgpu
