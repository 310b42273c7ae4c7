#pragma once

#include <wgpu.h>

#include <memory>
#include <string_view>
#include <type_traits>

#include "backends/entry_points.hpp"

namespace warploom::backends::webgpu {

/// wgpu-native's functions. Others that its header declares abort when called.
struct Api : EntryPoints {
  Api();

  decltype(&wgpuGetVersion) get_version = entry("wgpuGetVersion");
  decltype(&wgpuCreateInstance) create_instance = entry("wgpuCreateInstance");
  decltype(&wgpuInstanceEnumerateAdapters) enumerate_adapters = entry("wgpuInstanceEnumerateAdapters");
  decltype(&wgpuAdapterGetInfo) adapter_get_info = entry("wgpuAdapterGetInfo");
  decltype(&wgpuAdapterInfoFreeMembers) adapter_info_free_members = entry("wgpuAdapterInfoFreeMembers");
  decltype(&wgpuAdapterGetLimits) adapter_get_limits = entry("wgpuAdapterGetLimits");
  decltype(&wgpuAdapterHasFeature) adapter_has_feature = entry("wgpuAdapterHasFeature");
  decltype(&wgpuAdapterRequestDevice) adapter_request_device = entry("wgpuAdapterRequestDevice");
  decltype(&wgpuDeviceGetQueue) device_get_queue = entry("wgpuDeviceGetQueue");
  decltype(&wgpuDevicePoll) poll = entry("wgpuDevicePoll");
  decltype(&wgpuDeviceCreateBuffer) create_buffer = entry("wgpuDeviceCreateBuffer");
  decltype(&wgpuDeviceCreateShaderModule) create_shader_module = entry("wgpuDeviceCreateShaderModule");
  decltype(&wgpuDeviceCreateBindGroupLayout) create_bind_group_layout = entry("wgpuDeviceCreateBindGroupLayout");
  decltype(&wgpuDeviceCreatePipelineLayout) create_pipeline_layout = entry("wgpuDeviceCreatePipelineLayout");
  decltype(&wgpuDeviceCreateComputePipeline) create_compute_pipeline = entry("wgpuDeviceCreateComputePipeline");
  decltype(&wgpuDeviceCreateBindGroup) create_bind_group = entry("wgpuDeviceCreateBindGroup");
  decltype(&wgpuDeviceCreateCommandEncoder) create_encoder = entry("wgpuDeviceCreateCommandEncoder");
  decltype(&wgpuBufferMapAsync) buffer_map_async = entry("wgpuBufferMapAsync");
  decltype(&wgpuBufferGetConstMappedRange) buffer_get_const_mapped_range = entry("wgpuBufferGetConstMappedRange");
  decltype(&wgpuBufferUnmap) buffer_unmap = entry("wgpuBufferUnmap");
  decltype(&wgpuCommandEncoderBeginComputePass) begin_compute_pass = entry("wgpuCommandEncoderBeginComputePass");
  decltype(&wgpuCommandEncoderCopyBufferToBuffer) copy_buffer_to_buffer = entry("wgpuCommandEncoderCopyBufferToBuffer");
  decltype(&wgpuCommandEncoderFinish) encoder_finish = entry("wgpuCommandEncoderFinish");
  decltype(&wgpuComputePassEncoderSetPipeline) set_pipeline = entry("wgpuComputePassEncoderSetPipeline");
  decltype(&wgpuComputePassEncoderSetBindGroup) set_bind_group = entry("wgpuComputePassEncoderSetBindGroup");
  decltype(&wgpuComputePassEncoderDispatchWorkgroups) dispatch_workgroups =
      entry("wgpuComputePassEncoderDispatchWorkgroups");
  decltype(&wgpuComputePassEncoderEnd) pass_end = entry("wgpuComputePassEncoderEnd");
  decltype(&wgpuQueueWriteBuffer) queue_write_buffer = entry("wgpuQueueWriteBuffer");
  decltype(&wgpuQueueSubmitForIndex) queue_submit_for_index = entry("wgpuQueueSubmitForIndex");
  decltype(&wgpuQueueOnSubmittedWorkDone) queue_on_submitted_work_done = entry("wgpuQueueOnSubmittedWorkDone");

  decltype(&wgpuAdapterRelease) adapter_release = entry("wgpuAdapterRelease");
  decltype(&wgpuDeviceRelease) device_release = entry("wgpuDeviceRelease");
  decltype(&wgpuQueueRelease) queue_release = entry("wgpuQueueRelease");
  decltype(&wgpuBufferRelease) buffer_release = entry("wgpuBufferRelease");
  decltype(&wgpuShaderModuleRelease) shader_module_release = entry("wgpuShaderModuleRelease");
  decltype(&wgpuBindGroupLayoutRelease) bind_group_layout_release = entry("wgpuBindGroupLayoutRelease");
  decltype(&wgpuPipelineLayoutRelease) pipeline_layout_release = entry("wgpuPipelineLayoutRelease");
  decltype(&wgpuComputePipelineRelease) compute_pipeline_release = entry("wgpuComputePipelineRelease");
  decltype(&wgpuBindGroupRelease) bind_group_release = entry("wgpuBindGroupRelease");
  decltype(&wgpuCommandEncoderRelease) encoder_release = entry("wgpuCommandEncoderRelease");
  decltype(&wgpuComputePassEncoderRelease) pass_release = entry("wgpuComputePassEncoderRelease");
  decltype(&wgpuCommandBufferRelease) command_buffer_release = entry("wgpuCommandBufferRelease");
};

/// Loads the library on first use, or throws Unsupported.
const Api& api();

template <class Handle, auto release>
struct Releaser {
  void operator()(Handle handle) const { (api().*release)(handle); }
};
template <class Handle, auto release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Handle, release>>;

using OwnedAdapter = Owned<WGPUAdapter, &Api::adapter_release>;
using OwnedBuffer = Owned<WGPUBuffer, &Api::buffer_release>;

inline WGPUStringView string_view(std::string_view text) { return {text.data(), text.size()}; }
std::string to_string(WGPUStringView text);

}  // namespace warploom::backends::webgpu
