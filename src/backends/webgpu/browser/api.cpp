// The table of api.hpp over the browser's own WebGPU, which web/module/webgpu.js holds. A handle is a number there.
//
// A browser answers only after the caller has returned to its event loop. So errors arrive at the next wait, and a
// wait suspends the WebAssembly stack (JSPI), which only a call that JavaScript awaits may do.
#include "backends/webgpu/api.hpp"

#include <deque>
#include <vector>

#include "core/require.hpp"

using namespace warploom::backends::webgpu;

extern "C" {
/// Copies at most `capacity` bytes, and returns the whole length.
std::size_t gpu_text(const char* key, char* text, std::size_t capacity);
double gpu_limit(const char* name);
bool gpu_is_software();
WGPUBuffer gpu_create_buffer(double bytes, std::uint32_t usage);
WGPUShaderModule gpu_create_shader(const char* code, std::size_t length);
/// Each is one of webgpu.h's buffer binding types. Only a uniform has a dynamic offset.
WGPUBindGroupLayout gpu_create_group_layout(const Code* types, std::size_t count);
WGPUPipelineLayout gpu_create_pipeline_layout(WGPUBindGroupLayout group);
WGPUComputePipeline gpu_create_pipeline(WGPUPipelineLayout, WGPUShaderModule, const char* name, std::size_t length);
/// For each binding: its buffer, offset and size.
WGPUBindGroup gpu_create_group(WGPUBindGroupLayout, const double* ranges, std::size_t count);
WGPUCommandEncoder gpu_create_encoder();
WGPUComputePassEncoder gpu_begin_pass(WGPUCommandEncoder);
void gpu_set_pipeline(WGPUComputePassEncoder, WGPUComputePipeline);
void gpu_set_group(WGPUComputePassEncoder, std::uint32_t index, WGPUBindGroup, std::size_t count,
                   const std::uint32_t* offsets);
void gpu_dispatch(WGPUComputePassEncoder, std::uint32_t x, std::uint32_t y, std::uint32_t z);
void gpu_end_pass(WGPUComputePassEncoder);
void gpu_copy(WGPUCommandEncoder, WGPUBuffer from, double from_offset, WGPUBuffer to, double to_offset, double bytes);
WGPUCommandBuffer gpu_finish(WGPUCommandEncoder);
void gpu_write(WGPUBuffer, double offset, const void* from, std::size_t bytes);
void gpu_submit(WGPUCommandBuffer);
/// How many submissions have finished since the last call.
int gpu_newly_finished();
/// The next wait maps it.
void gpu_map(WGPUBuffer, std::size_t offset, std::size_t bytes);
void gpu_read_mapped(WGPUBuffer, std::size_t offset, void* to, std::size_t bytes);
void gpu_unmap(WGPUBuffer);
void gpu_release(const void* handle);
bool gpu_may_wait();
void gpu_wait();
}

namespace warploom::backends::webgpu {
namespace {

constexpr Code succeeded = 1;
constexpr Code unknown_adapter_type = 4;

// There is one device, and no thread but this one.
WGPUDeviceLostCallbackInfo on_loss;
WGPUUncapturedErrorCallbackInfo on_error;
std::deque<WGPUQueueWorkDoneCallbackInfo> on_finish;

template <class Handle>
Handle the_only() {
  return reinterpret_cast<Handle>(std::uintptr_t{1});
}

std::string text_of(const char* key) {
  std::string text(gpu_text(key, nullptr, 0), '\0');
  gpu_text(key, text.data(), text.size());
  return text;
}

template <class Callback>
void report(const Callback& to, const char* key) {
  const std::string message = text_of(key);
  if (to.callback != nullptr && !message.empty())
    to.callback(nullptr, 0, string_view(message), to.userdata1, to.userdata2);
}

Code poll_device(WGPUDevice, Code wait, const std::uint64_t* submission) {
  // A wait for one submission only holds the host back, which a browser does itself.
  if (wait && submission == nullptr) {
    require<Unsupported>(
        gpu_may_wait(),
        "this call has to wait for webgpu; write `await wl.async.NAME(...)` in place of `wl.NAME(...)`");
    gpu_wait();
    report(on_error, "error");
  }
  for (int count = gpu_newly_finished(); count > 0; --count) {
    on_finish.front().callback(succeeded, on_finish.front().userdata1, on_finish.front().userdata2);
    on_finish.pop_front();
  }
  return on_finish.empty();
}

Code get_limits(WGPUAdapter, WGPULimits* limits) {
  const auto read = []<class Number>(Number& limit, const char* name) { limit = static_cast<Number>(gpu_limit(name)); };
  read(limits->maxStorageBuffersPerShaderStage, "maxStorageBuffersPerShaderStage");
  read(limits->maxStorageBufferBindingSize, "maxStorageBufferBindingSize");
  read(limits->minUniformBufferOffsetAlignment, "minUniformBufferOffsetAlignment");
  read(limits->maxBufferSize, "maxBufferSize");
  read(limits->maxComputeWorkgroupStorageSize, "maxComputeWorkgroupStorageSize");
  read(limits->maxComputeInvocationsPerWorkgroup, "maxComputeInvocationsPerWorkgroup");
  read(limits->maxComputeWorkgroupSizeX, "maxComputeWorkgroupSizeX");
  read(limits->maxComputeWorkgroupsPerDimension, "maxComputeWorkgroupsPerDimension");
  return succeeded;
}

void fill_adapter_calls(Api& api) {
  api.create_instance = [](const WGPUInstanceDescriptor*) {
    const std::string absence = text_of("absence");
    require<Unsupported>(absence.empty(), "{}", absence);
    return the_only<WGPUInstance>();
  };
  api.enumerate_adapters = [](WGPUInstance, const void*, WGPUAdapter* adapters) {
    if (adapters != nullptr) *adapters = the_only<WGPUAdapter>();
    return std::size_t{1};
  };
  api.adapter_get_info = [](WGPUAdapter, WGPUAdapterInfo* info) {
    static const std::string name = text_of("name");
    *info = {.device = string_view(name),
             .adapterType = gpu_is_software() ? WGPUAdapterType_CPU : unknown_adapter_type};
    return succeeded;
  };
  api.adapter_info_free_members = [](WGPUAdapterInfo) {};
  api.adapter_get_limits = get_limits;
  // Those that the back end asks for are wgpu's own.
  api.adapter_has_feature = [](WGPUAdapter, Code) { return Code{0}; };
  api.adapter_request_device = [](WGPUAdapter, const WGPUDeviceDescriptor* wanted, WGPURequestDeviceCallbackInfo to) {
    on_loss = wanted->deviceLostCallbackInfo;
    on_error = wanted->uncapturedErrorCallbackInfo;
    const std::string loss = text_of("loss");
    if (!loss.empty()) {
      on_loss = {};
      fail<DeviceError>("webgpu: the device was lost: {}", loss);
    }
    to.callback(succeeded, the_only<WGPUDevice>(), {}, to.userdata1, to.userdata2);
    return WGPUFuture{};
  };
  api.device_get_queue = [](WGPUDevice) { return the_only<WGPUQueue>(); };
  api.poll = poll_device;
  api.adapter_release = [](WGPUAdapter) {};
  api.device_release = [](WGPUDevice) { on_loss = {}; };
  api.queue_release = [](WGPUQueue) {};
}

void fill_pipeline_calls(Api& api) {
  api.create_shader_module = [](WGPUDevice, const WGPUShaderModuleDescriptor* shader) {
    const WGPUStringView code = reinterpret_cast<const WGPUShaderSourceWGSL*>(shader->nextInChain)->code;
    return gpu_create_shader(code.data, code.length);
  };
  api.create_bind_group_layout = [](WGPUDevice, const WGPUBindGroupLayoutDescriptor* group) {
    std::vector<Code> types;
    for (std::size_t i = 0; i < group->entryCount; ++i) types.push_back(group->entries[i].buffer.type);
    return gpu_create_group_layout(types.data(), types.size());
  };
  api.create_pipeline_layout = [](WGPUDevice, const WGPUPipelineLayoutDescriptor* layout) {
    return gpu_create_pipeline_layout(layout->bindGroupLayouts[0]);
  };
  api.create_compute_pipeline = [](WGPUDevice, const WGPUComputePipelineDescriptor* pipeline) {
    const WGPUStringView name = pipeline->compute.entryPoint;
    return gpu_create_pipeline(pipeline->layout, pipeline->compute.module, name.data, name.length);
  };
  api.create_bind_group = [](WGPUDevice, const WGPUBindGroupDescriptor* group) {
    std::vector<double> ranges;
    for (std::size_t i = 0; i < group->entryCount; ++i) {
      const WGPUBindGroupEntry& entry = group->entries[i];
      ranges.push_back(reinterpret_cast<std::uintptr_t>(entry.buffer));
      ranges.push_back(static_cast<double>(entry.offset));
      ranges.push_back(static_cast<double>(entry.size));
    }
    return gpu_create_group(group->layout, ranges.data(), group->entryCount);
  };
}

void fill_buffer_calls(Api& api) {
  api.create_buffer = [](WGPUDevice, const WGPUBufferDescriptor* buffer) {
    return gpu_create_buffer(static_cast<double>(buffer->size), static_cast<std::uint32_t>(buffer->usage));
  };
  api.queue_write_buffer = [](WGPUQueue, WGPUBuffer to, std::uint64_t offset, const void* from, std::size_t bytes) {
    gpu_write(to, static_cast<double>(offset), from, bytes);
  };
  // A failure comes as the error of the wait that follows.
  api.buffer_map_async = [](WGPUBuffer buffer, Flags, std::size_t offset, std::size_t bytes,
                            WGPUBufferMapCallbackInfo) {
    gpu_map(buffer, offset, bytes);
    return WGPUFuture{};
  };
  api.buffer_get_const_mapped_range = [](WGPUBuffer buffer, std::size_t offset, std::size_t bytes) -> const void* {
    static std::vector<std::byte> mapped;
    mapped.resize(bytes);
    gpu_read_mapped(buffer, offset, mapped.data(), bytes);
    return mapped.data();
  };
  api.buffer_unmap = gpu_unmap;
}

void fill_command_calls(Api& api) {
  api.create_encoder = [](WGPUDevice, const void*) { return gpu_create_encoder(); };
  api.begin_compute_pass = [](WGPUCommandEncoder encoder, const void*) { return gpu_begin_pass(encoder); };
  api.set_pipeline = gpu_set_pipeline;
  api.set_bind_group = gpu_set_group;
  api.dispatch_workgroups = gpu_dispatch;
  api.pass_end = gpu_end_pass;
  api.copy_buffer_to_buffer = [](WGPUCommandEncoder encoder, WGPUBuffer from, std::uint64_t from_offset, WGPUBuffer to,
                                 std::uint64_t to_offset, std::uint64_t bytes) {
    gpu_copy(encoder, from, static_cast<double>(from_offset), to, static_cast<double>(to_offset),
             static_cast<double>(bytes));
  };
  api.encoder_finish = [](WGPUCommandEncoder encoder, const void*) { return gpu_finish(encoder); };
  api.queue_submit_for_index = [](WGPUQueue, std::size_t, const WGPUCommandBuffer* commands) {
    gpu_submit(*commands);
    return std::uint64_t{0};
  };
  api.queue_on_submitted_work_done = [](WGPUQueue, WGPUQueueWorkDoneCallbackInfo to) {
    on_finish.push_back(to);
    return WGPUFuture{};
  };
}

template <class... Handles>
void fill_releases(void (*&... releases)(Handles)) {
  ((releases = [](Handles handle) { gpu_release(handle); }), ...);
}

}  // namespace

Api::Api() {
  fill_adapter_calls(*this);
  fill_pipeline_calls(*this);
  fill_buffer_calls(*this);
  fill_command_calls(*this);
  fill_releases(buffer_release, shader_module_release, bind_group_layout_release, pipeline_layout_release,
                compute_pipeline_release, bind_group_release, encoder_release, pass_release, command_buffer_release);
}

/// JavaScript calls it once the browser has taken the device away.
extern "C" void warploom_note_lost_device() { report(on_loss, "loss"); }

}  // namespace warploom::backends::webgpu
