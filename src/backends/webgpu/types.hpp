#pragma once

#include <cstddef>
#include <cstdint>

// The types of wgpu-native 27 that are used, under its own names, declared here so that building needs no headers.
// Members that stay zero are gathered under names that start with `unused`.
namespace warploom::backends::webgpu {

using WGPUAdapter = struct WGPUAdapterImpl*;
using WGPUBindGroup = struct WGPUBindGroupImpl*;
using WGPUBindGroupLayout = struct WGPUBindGroupLayoutImpl*;
using WGPUBuffer = struct WGPUBufferImpl*;
using WGPUCommandBuffer = struct WGPUCommandBufferImpl*;
using WGPUCommandEncoder = struct WGPUCommandEncoderImpl*;
using WGPUComputePassEncoder = struct WGPUComputePassEncoderImpl*;
using WGPUComputePipeline = struct WGPUComputePipelineImpl*;
using WGPUDevice = struct WGPUDeviceImpl*;
using WGPUInstance = struct WGPUInstanceImpl*;
using WGPUPipelineLayout = struct WGPUPipelineLayoutImpl*;
using WGPUQueue = struct WGPUQueueImpl*;
using WGPUShaderModule = struct WGPUShaderModuleImpl*;

/// A value of one of its enumerations, or a bool.
using Code = std::uint32_t;
using Flags = std::uint64_t;

inline constexpr Code WGPUAdapterType_DiscreteGPU = 1;
inline constexpr Code WGPUAdapterType_CPU = 3;
inline constexpr Code WGPUBackendType_Metal = 5;
inline constexpr Code WGPUBackendType_Vulkan = 6;
inline constexpr Code WGPUBufferBindingType_Uniform = 2;
inline constexpr Code WGPUBufferBindingType_Storage = 3;
inline constexpr Code WGPUBufferBindingType_ReadOnlyStorage = 4;
inline constexpr Code WGPUCallbackMode_AllowSpontaneous = 3;
inline constexpr Code WGPUMapAsyncStatus_Success = 1;
inline constexpr Code WGPUNativeFeature_ShaderF64 = 0x3001D;
inline constexpr Code WGPUNativeFeature_Subgroup = 0x30021;
inline constexpr Code WGPUNativeFeature_ShaderInt64 = 0x30026;
inline constexpr Code WGPUSType_ShaderSourceWGSL = 2;
inline constexpr Code WGPUSType_InstanceExtras = 0x30006;

inline constexpr Flags WGPUBufferUsage_MapRead = 1 << 0;
inline constexpr Flags WGPUBufferUsage_CopySrc = 1 << 2;
inline constexpr Flags WGPUBufferUsage_CopyDst = 1 << 3;
inline constexpr Flags WGPUBufferUsage_Uniform = 1 << 6;
inline constexpr Flags WGPUBufferUsage_Storage = 1 << 7;
inline constexpr Flags WGPUInstanceBackend_Primary = 0b101101;
inline constexpr Flags WGPUInstanceFlag_DiscardHalLabels = 1 << 2;
inline constexpr Flags WGPUMapMode_Read = 1 << 0;
inline constexpr Flags WGPUShaderStage_Compute = 1 << 2;

/// A length of SIZE_MAX stands for text that ends in a zero.
struct WGPUStringView {
  const char* data;
  std::size_t length;
};

struct WGPUChainedStruct {
  const WGPUChainedStruct* next;
  Code sType;
};

struct WGPUFuture {
  std::uint64_t id;
};

// Callbacks. Each is given the two pointers that follow it.

struct WGPUBufferMapCallbackInfo {
  const WGPUChainedStruct* nextInChain;
  Code mode;
  void (*callback)(Code status, WGPUStringView message, void*, void*);
  void* userdata1;
  void* userdata2;
};

struct WGPUDeviceLostCallbackInfo {
  const WGPUChainedStruct* nextInChain;
  Code mode;
  void (*callback)(const WGPUDevice* device, Code reason, WGPUStringView message, void*, void*);
  void* userdata1;
  void* userdata2;
};

struct WGPUQueueWorkDoneCallbackInfo {
  const WGPUChainedStruct* nextInChain;
  Code mode;
  void (*callback)(Code status, void*, void*);
  void* userdata1;
  void* userdata2;
};

struct WGPURequestDeviceCallbackInfo {
  const WGPUChainedStruct* nextInChain;
  Code mode;
  void (*callback)(Code status, WGPUDevice device, WGPUStringView message, void*, void*);
  void* userdata1;
  void* userdata2;
};

struct WGPUUncapturedErrorCallbackInfo {
  const WGPUChainedStruct* nextInChain;
  void (*callback)(const WGPUDevice* device, Code type, WGPUStringView message, void*, void*);
  void* userdata1;
  void* userdata2;
};

// Instances, adapters and devices.

struct WGPUInstanceExtras {
  WGPUChainedStruct chain;
  Flags backends;
  Flags flags;
  std::uint64_t unused_directx_and_opengl[7];
};

struct WGPUInstanceDescriptor {
  const WGPUChainedStruct* nextInChain;
  std::uint64_t unused_features[3];
};

struct WGPUAdapterInfo {
  WGPUChainedStruct* nextInChain;
  /// The driver's name.
  WGPUStringView vendor;
  WGPUStringView architecture;
  WGPUStringView device;
  WGPUStringView description;
  Code backendType;
  Code adapterType;
  std::uint32_t vendorID;
  std::uint32_t deviceID;
};

/// Here the `unused` members go back as the adapter gave them.
struct WGPULimits {
  WGPUChainedStruct* nextInChain;
  std::uint32_t unused_textures_and_groups[11];
  std::uint32_t maxStorageBuffersPerShaderStage;
  std::uint32_t unused_other_bindings[4];
  std::uint64_t maxStorageBufferBindingSize;
  std::uint32_t minUniformBufferOffsetAlignment;
  std::uint32_t unused_alignment_and_vertices[2];
  std::uint64_t maxBufferSize;
  std::uint32_t unused_rendering[5];
  std::uint32_t maxComputeWorkgroupStorageSize;
  std::uint32_t maxComputeInvocationsPerWorkgroup;
  std::uint32_t maxComputeWorkgroupSizeX;
  std::uint32_t unused_other_axes[2];
  std::uint32_t maxComputeWorkgroupsPerDimension;
};

struct WGPUDeviceDescriptor {
  const WGPUChainedStruct* nextInChain;
  WGPUStringView label;
  std::size_t requiredFeatureCount;
  const Code* requiredFeatures;
  const WGPULimits* requiredLimits;
  std::uint64_t unused_queue[3];
  WGPUDeviceLostCallbackInfo deviceLostCallbackInfo;
  WGPUUncapturedErrorCallbackInfo uncapturedErrorCallbackInfo;
};

// Buffers and their bindings.

struct WGPUBufferDescriptor {
  const WGPUChainedStruct* nextInChain;
  WGPUStringView label;
  Flags usage;
  std::uint64_t size;
  Code mappedAtCreation;
};

struct WGPUBufferBindingLayout {
  const WGPUChainedStruct* nextInChain;
  Code type;
  Code hasDynamicOffset;
  std::uint64_t minBindingSize;
};

struct WGPUBindGroupLayoutEntry {
  const WGPUChainedStruct* nextInChain;
  std::uint32_t binding;
  Flags visibility;
  WGPUBufferBindingLayout buffer;
  std::uint64_t unused_textures[8];
};

struct WGPUBindGroupLayoutDescriptor {
  const WGPUChainedStruct* nextInChain;
  WGPUStringView label;
  std::size_t entryCount;
  const WGPUBindGroupLayoutEntry* entries;
};

struct WGPUBindGroupEntry {
  const WGPUChainedStruct* nextInChain;
  std::uint32_t binding;
  WGPUBuffer buffer;
  std::uint64_t offset;
  std::uint64_t size;
  std::uint64_t unused_textures[2];
};

struct WGPUBindGroupDescriptor {
  const WGPUChainedStruct* nextInChain;
  WGPUStringView label;
  WGPUBindGroupLayout layout;
  std::size_t entryCount;
  const WGPUBindGroupEntry* entries;
};

// Shaders and pipelines.

struct WGPUShaderSourceWGSL {
  WGPUChainedStruct chain;
  WGPUStringView code;
};

struct WGPUShaderModuleDescriptor {
  const WGPUChainedStruct* nextInChain;
  WGPUStringView label;
};

struct WGPUPipelineLayoutDescriptor {
  const WGPUChainedStruct* nextInChain;
  WGPUStringView label;
  std::size_t bindGroupLayoutCount;
  const WGPUBindGroupLayout* bindGroupLayouts;
};

struct WGPUProgrammableStageDescriptor {
  const WGPUChainedStruct* nextInChain;
  WGPUShaderModule module;
  WGPUStringView entryPoint;
  std::uint64_t unused_constants[2];
};

struct WGPUComputePipelineDescriptor {
  const WGPUChainedStruct* nextInChain;
  WGPUStringView label;
  WGPUPipelineLayout layout;
  WGPUProgrammableStageDescriptor compute;
};

}  // namespace warploom::backends::webgpu
