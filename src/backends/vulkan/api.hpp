#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "backends/entry_points.hpp"

// The part of Vulkan that we use, so that building needs no SDK. Names follow vulkan_core.h, against which a test
// checks them; members that we never touch are gathered as `unused`.
namespace warploom::backends::vulkan {

using u32 = std::uint32_t;
using u64 = std::uint64_t;
using Result = std::int32_t;
/// An instance, physical device, device, queue or command buffer.
using Object = void*;
/// Anything else that Vulkan makes.
using Handle = u64;

enum Results : Result {
  success = 0,
  not_ready = 1,
  error_out_of_host_memory = -1,
  error_out_of_device_memory = -2,
  error_device_lost = -4,
  error_memory_map_failed = -5,
  error_incompatible_driver = -9,
  error_too_many_objects = -10,
};

enum Constants : u32 {
  api_version_1_1 = 0x401000,
  api_version_1_2 = 0x402000,
  api_version_1_3 = 0x403000,
  instance_create_enumerate_portability = 0x1,
  physical_device_type_integrated_gpu = 1,
  physical_device_type_discrete_gpu = 2,
  physical_device_type_cpu = 4,
  driver_id_mesa_llvmpipe = 13,
  queue_graphics = 0x1,
  queue_compute = 0x2,
  subgroup_feature_basic = 0x1,
  subgroup_feature_vote = 0x2,
  subgroup_feature_shuffle = 0x10,
  shader_float_controls_independence_all = 1,
  shader_float_controls_independence_none = 2,
  scope_subgroup = 3,
  component_type_float16 = 0,
  component_type_float32 = 1,
  component_type_sint8 = 3,
  component_type_sint32 = 5,
  component_type_bfloat16 = 1000141000,
  memory_property_device_local = 0x1,
  memory_property_host_visible = 0x2,
  memory_property_host_coherent = 0x4,
  memory_property_host_cached = 0x8,
  memory_heap_device_local = 0x1,
  memory_allocate_device_address = 0x2,
  buffer_usage_transfer_src = 0x1,
  buffer_usage_transfer_dst = 0x2,
  buffer_usage_uniform_buffer = 0x10,
  buffer_usage_storage_buffer = 0x20,
  buffer_usage_shader_device_address = 0x20000,
  descriptor_type_uniform_buffer = 6,
  descriptor_type_storage_buffer = 7,
  shader_stage_compute = 0x20,
  pipeline_shader_stage_create_require_full_subgroups = 0x2,
  pipeline_bind_point_compute = 1,
  pipeline_stage_compute_shader = 0x800,
  pipeline_stage_transfer = 0x1000,
  pipeline_stage_host = 0x4000,
  access_shader_read = 0x20,
  access_shader_write = 0x40,
  access_transfer_read = 0x800,
  access_transfer_write = 0x1000,
  access_host_read = 0x2000,
  command_buffer_usage_one_time_submit = 0x1,
  command_buffer_usage_simultaneous_use = 0x4,
};

/// How a structure says what it is, and which one follows it.
template <u32 StructureType>
struct Head {
  u32 type = StructureType;
  void* next = nullptr;
};

/// Puts `part` among the structures that follow `first`.
template <class First, class Part>
void chain(First& first, Part& part) {
  part.head.next = std::exchange(first.head.next, &part);
}

// Instances and devices.

struct ApplicationInfo {
  Head<0> head;
  const char* application_name;
  u32 application_version;
  const char* engine_name;
  u32 engine_version, api_version;
};
struct InstanceCreateInfo {
  Head<1> head;
  u32 flags;
  const ApplicationInfo* application_info;
  u32 enabled_layer_count;
  const char* const* enabled_layer_names;
  u32 enabled_extension_count;
  const char* const* enabled_extension_names;
};
struct ExtensionProperties {
  char extension_name[256];
  u32 spec_version;
};
struct QueueFamilyProperties {
  u32 queue_flags, unused[5];
};
struct DeviceQueueCreateInfo {
  Head<2> head;
  u32 flags, queue_family_index, queue_count;
  const float* queue_priorities;
};
struct DeviceCreateInfo {
  Head<3> head;
  u32 flags, queue_create_info_count;
  const DeviceQueueCreateInfo* queue_create_infos;
  u32 enabled_layer_count;
  const char* const* enabled_layer_names;
  u32 enabled_extension_count;
  const char* const* enabled_extension_names;
  const void* enabled_features;
};

// What a device is.

struct alignas(8) PhysicalDeviceLimits {
  u32 unused[7], max_storage_buffer_range, max_push_constants_size;
  u32 unused_2[10], max_per_stage_descriptor_storage_buffers, unused_3[3], max_per_stage_resources;
  u32 unused_4[30], max_compute_shared_memory_size, max_compute_work_group_count[3];
  u32 max_compute_work_group_invocations, max_compute_work_group_size[3], unused_5[64];
};
struct PhysicalDeviceProperties {
  u32 api_version, driver_version, vendor_id, device_id, device_type;
  char device_name[256], pipeline_cache_uuid[16];
  PhysicalDeviceLimits limits;
  u32 unused[5];
};
struct PhysicalDeviceProperties2 {
  Head<1000059001> head;
  PhysicalDeviceProperties properties;
};
struct PhysicalDevicePCIBusInfoPropertiesEXT {
  Head<1000212000> head;
  u32 pci_domain, pci_bus, pci_device, unused;
};
struct PhysicalDeviceDriverProperties {
  Head<1000196000> head;
  u32 driver_id;
  char driver_name[256], driver_info[256], unused[4];
};
struct PhysicalDeviceSubgroupProperties {
  Head<1000094000> head;
  u32 subgroup_size, supported_stages, supported_operations, unused;
};
struct PhysicalDeviceSubgroupSizeControlProperties {
  Head<1000225000> head;
  u32 min_subgroup_size, max_subgroup_size, max_compute_workgroup_subgroups, required_subgroup_size_stages;
};
struct PhysicalDeviceFloatControlsProperties {
  Head<1000197000> head;
  u32 unused, rounding_mode_independence;
  u32 shader_signed_zero_inf_nan_preserve_float16, shader_signed_zero_inf_nan_preserve_float32;
  u32 shader_signed_zero_inf_nan_preserve_float64;
  u32 shader_denorm_preserve_float16, shader_denorm_preserve_float32, shader_denorm_preserve_float64, unused_2[3];
  u32 shader_rounding_mode_rte_float16, shader_rounding_mode_rte_float32, shader_rounding_mode_rte_float64, unused_3[3];
};
struct PhysicalDeviceMaintenance3Properties {
  Head<1000168000> head;
  u32 unused;
  u64 max_memory_allocation_size;
};
struct PhysicalDeviceMaintenance4Properties {
  Head<1000413001> head;
  u64 max_buffer_size;
};
struct PhysicalDeviceShaderSMBuiltinsPropertiesNV {
  Head<1000154001> head;
  u32 shader_sm_count, unused;
};
struct PhysicalDeviceShaderCoreProperties2AMD {
  Head<1000227000> head;
  u32 unused, active_compute_unit_count;
};

// What it can be asked for.

struct PhysicalDeviceFeatures {
  u32 unused[39], shader_float64, shader_int64, unused_2[14];
};
struct PhysicalDeviceFeatures2 {
  Head<1000059000> head;
  PhysicalDeviceFeatures features;
};
struct PhysicalDevice8BitStorageFeatures {
  Head<1000177000> head;
  u32 storage_buffer_8bit_access, unused[2];
};
struct PhysicalDevice16BitStorageFeatures {
  Head<1000083000> head;
  u32 storage_buffer_16bit_access, unused[3];
};
struct PhysicalDeviceShaderFloat16Int8Features {
  Head<1000082000> head;
  u32 shader_float16, shader_int8;
};
struct PhysicalDeviceBufferDeviceAddressFeatures {
  Head<1000257000> head;
  u32 buffer_device_address, unused[2];
};
struct PhysicalDeviceVulkanMemoryModelFeatures {
  Head<1000211000> head;
  u32 vulkan_memory_model, unused[2];
};
struct PhysicalDeviceSubgroupSizeControlFeatures {
  Head<1000225002> head;
  u32 subgroup_size_control, compute_full_subgroups;
};
struct PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR {
  Head<1000336000> head;
  u32 workgroup_memory_explicit_layout, unused[3];
};

struct PhysicalDeviceCooperativeMatrixFeaturesKHR {
  Head<1000506000> head;
  u32 cooperative_matrix, unused;
};
struct PhysicalDeviceShaderBfloat16FeaturesKHR {
  Head<1000141000> head;
  u32 shader_bfloat16_type, unused, shader_bfloat16_cooperative_matrix;
};
struct CooperativeMatrixPropertiesKHR {
  Head<1000506001> head;
  u32 m_size, n_size, k_size, a_type, b_type, c_type, result_type, saturating_accumulation, scope;
};

// Memory.

struct MemoryType {
  u32 property_flags, heap_index;
};
struct MemoryHeap {
  u64 size;
  u32 flags;
};
struct PhysicalDeviceMemoryProperties {
  u32 memory_type_count;
  MemoryType memory_types[32];
  u32 memory_heap_count;
  MemoryHeap memory_heaps[16];
};
struct BufferCreateInfo {
  Head<12> head;
  u32 flags;
  u64 size;
  u32 usage, unused[5];
};
struct MemoryRequirements {
  u64 size, alignment;
  u32 memory_type_bits;
};
struct MemoryAllocateInfo {
  Head<5> head;
  u64 allocation_size;
  u32 memory_type_index;
};
struct MemoryAllocateFlagsInfo {
  Head<1000060000> head;
  u32 flags, device_mask;
};
struct BufferDeviceAddressInfo {
  Head<1000244001> head;
  Handle buffer;
};

// Pipelines and descriptors.

struct ShaderModuleCreateInfo {
  Head<16> head;
  u32 flags;
  std::size_t code_size;
  const u32* code;
};
struct PipelineCacheCreateInfo {
  Head<17> head;
  u32 flags;
  std::size_t initial_data_size;
  const void* initial_data;
};
struct DescriptorSetLayoutBinding {
  u32 binding, descriptor_type, descriptor_count, stage_flags;
  const Handle* immutable_samplers;
};
struct DescriptorSetLayoutCreateInfo {
  Head<32> head;
  u32 flags, binding_count;
  const DescriptorSetLayoutBinding* bindings;
};
struct PushConstantRange {
  u32 stage_flags, offset, size;
};
struct PipelineLayoutCreateInfo {
  Head<30> head;
  u32 flags, set_layout_count;
  const Handle* set_layouts;
  u32 push_constant_range_count;
  const PushConstantRange* push_constant_ranges;
};
struct PipelineShaderStageRequiredSubgroupSizeCreateInfo {
  Head<1000225001> head;
  u32 required_subgroup_size;
};
struct PipelineShaderStageCreateInfo {
  Head<18> head;
  u32 flags, stage;
  Handle module;
  const char* name;
  const void* specialization_info;
};
struct ComputePipelineCreateInfo {
  Head<29> head;
  u32 flags;
  PipelineShaderStageCreateInfo stage;
  Handle layout, base_pipeline_handle;
  std::int32_t base_pipeline_index;
};
struct DescriptorPoolSize {
  u32 type, descriptor_count;
};
struct DescriptorPoolCreateInfo {
  Head<33> head;
  u32 flags, max_sets, pool_size_count;
  const DescriptorPoolSize* pool_sizes;
};
struct DescriptorSetAllocateInfo {
  Head<34> head;
  Handle descriptor_pool;
  u32 descriptor_set_count;
  const Handle* set_layouts;
};
struct DescriptorBufferInfo {
  Handle buffer;
  u64 offset, range;
};
struct WriteDescriptorSet {
  Head<35> head;
  Handle dst_set;
  u32 dst_binding, dst_array_element, descriptor_count, descriptor_type;
  const void* image_info;
  const DescriptorBufferInfo* buffer_info;
  const Handle* texel_buffer_view;
};

// Commands.

struct CommandPoolCreateInfo {
  Head<39> head;
  u32 flags, queue_family_index;
};
struct CommandBufferAllocateInfo {
  Head<40> head;
  Handle command_pool;
  u32 level, command_buffer_count;
};
struct CommandBufferBeginInfo {
  Head<42> head;
  u32 flags;
  const void* inheritance_info;
};
struct MemoryBarrier {
  Head<46> head;
  u32 src_access_mask, dst_access_mask;
};
struct BufferCopy {
  u64 src_offset, dst_offset, size;
};
struct FenceCreateInfo {
  Head<8> head;
  u32 flags;
};
struct SubmitInfo {
  Head<4> head;
  u32 wait_semaphore_count;
  const Handle* wait_semaphores;
  const u32* wait_dst_stage_mask;
  u32 command_buffer_count;
  const Object* command_buffers;
  u32 signal_semaphore_count;
  const Handle* signal_semaphores;
};

using AnyFunction = void (*)();
/// The third argument of these two is an allocator, and always null.
template <class Info>
using Create = Result (*)(Object, const Info*, const void*, Handle*);
using Destroy = void (*)(Object, Handle, const void*);

struct Api : EntryPoints {
  Api();
  AnyFunction (*get_instance_proc_addr)(Object, const char*) = entry("vkGetInstanceProcAddr");
  AnyFunction (*get_device_proc_addr)(Object, const char*) = entry("vkGetDeviceProcAddr");
  Result (*enumerate_instance_extension_properties)(const char*, u32*, ExtensionProperties*) =
      entry("vkEnumerateInstanceExtensionProperties");
  Result (*create_instance)(const InstanceCreateInfo*, const void*, Object*) = entry("vkCreateInstance");
  Result (*enumerate_physical_devices)(Object, u32*, Object*) = entry("vkEnumeratePhysicalDevices");
  Result (*enumerate_device_extension_properties)(Object, const char*, u32*,
                                                  ExtensionProperties*) = entry("vkEnumerateDeviceExtensionProperties");
  void (*get_properties)(Object, PhysicalDeviceProperties*) = entry("vkGetPhysicalDeviceProperties");
  void (*get_properties2)(Object, PhysicalDeviceProperties2*) = entry("vkGetPhysicalDeviceProperties2");
  void (*get_features2)(Object, PhysicalDeviceFeatures2*) = entry("vkGetPhysicalDeviceFeatures2");
  void (*get_memory_properties)(Object, PhysicalDeviceMemoryProperties*) = entry("vkGetPhysicalDeviceMemoryProperties");
  void (*get_queue_family_properties)(Object, u32*,
                                      QueueFamilyProperties*) = entry("vkGetPhysicalDeviceQueueFamilyProperties");
  Result (*create_device)(Object, const DeviceCreateInfo*, const void*, Object*) = entry("vkCreateDevice");
  void (*get_device_queue)(Object, u32, u32, Object*) = entry("vkGetDeviceQueue");

  Create<BufferCreateInfo> create_buffer = entry("vkCreateBuffer");
  Destroy destroy_buffer = entry("vkDestroyBuffer");
  void (*get_buffer_memory_requirements)(Object, Handle, MemoryRequirements*) = entry("vkGetBufferMemoryRequirements");
  Create<MemoryAllocateInfo> allocate_memory = entry("vkAllocateMemory");
  Destroy free_memory = entry("vkFreeMemory");
  Result (*bind_buffer_memory)(Object, Handle, Handle, u64) = entry("vkBindBufferMemory");
  Result (*map_memory)(Object, Handle, u64, u64, u32, void**) = entry("vkMapMemory");

  Create<ShaderModuleCreateInfo> create_shader_module = entry("vkCreateShaderModule");
  Destroy destroy_shader_module = entry("vkDestroyShaderModule");
  Create<PipelineCacheCreateInfo> create_pipeline_cache = entry("vkCreatePipelineCache");
  Destroy destroy_pipeline_cache = entry("vkDestroyPipelineCache");
  Result (*get_pipeline_cache_data)(Object, Handle, std::size_t*, void*) = entry("vkGetPipelineCacheData");
  Create<DescriptorSetLayoutCreateInfo> create_descriptor_set_layout = entry("vkCreateDescriptorSetLayout");
  Destroy destroy_descriptor_set_layout = entry("vkDestroyDescriptorSetLayout");
  Create<PipelineLayoutCreateInfo> create_pipeline_layout = entry("vkCreatePipelineLayout");
  Destroy destroy_pipeline_layout = entry("vkDestroyPipelineLayout");
  Result (*create_compute_pipelines)(Object, Handle, u32, const ComputePipelineCreateInfo*, const void*,
                                     Handle*) = entry("vkCreateComputePipelines");
  Destroy destroy_pipeline = entry("vkDestroyPipeline");
  Create<DescriptorPoolCreateInfo> create_descriptor_pool = entry("vkCreateDescriptorPool");
  Destroy destroy_descriptor_pool = entry("vkDestroyDescriptorPool");
  Result (*reset_descriptor_pool)(Object, Handle, u32) = entry("vkResetDescriptorPool");
  Result (*allocate_descriptor_sets)(Object, const DescriptorSetAllocateInfo*,
                                     Handle*) = entry("vkAllocateDescriptorSets");
  void (*update_descriptor_sets)(Object, u32, const WriteDescriptorSet*, u32,
                                 const void*) = entry("vkUpdateDescriptorSets");

  Create<CommandPoolCreateInfo> create_command_pool = entry("vkCreateCommandPool");
  Destroy destroy_command_pool = entry("vkDestroyCommandPool");
  Result (*reset_command_pool)(Object, Handle, u32) = entry("vkResetCommandPool");
  Result (*allocate_command_buffers)(Object, const CommandBufferAllocateInfo*,
                                     Object*) = entry("vkAllocateCommandBuffers");
  Result (*begin_command_buffer)(Object, const CommandBufferBeginInfo*) = entry("vkBeginCommandBuffer");
  Result (*end_command_buffer)(Object) = entry("vkEndCommandBuffer");
  void (*bind_pipeline)(Object, u32, Handle) = entry("vkCmdBindPipeline");
  void (*bind_descriptor_sets)(Object, u32, Handle, u32, u32, const Handle*, u32,
                               const u32*) = entry("vkCmdBindDescriptorSets");
  void (*push_constants)(Object, Handle, u32, u32, u32, const void*) = entry("vkCmdPushConstants");
  void (*dispatch)(Object, u32, u32, u32) = entry("vkCmdDispatch");
  void (*copy_buffer)(Object, Handle, Handle, u32, const BufferCopy*) = entry("vkCmdCopyBuffer");
  void (*pipeline_barrier)(Object, u32, u32, u32, u32, const MemoryBarrier*, u32, const void*, u32,
                           const void*) = entry("vkCmdPipelineBarrier");
  Create<FenceCreateInfo> create_fence = entry("vkCreateFence");
  Destroy destroy_fence = entry("vkDestroyFence");
  Result (*reset_fences)(Object, u32, const Handle*) = entry("vkResetFences");
  Result (*get_fence_status)(Object, Handle) = entry("vkGetFenceStatus");
  Result (*wait_for_fences)(Object, u32, const Handle*, u32, u64) = entry("vkWaitForFences");
  Result (*queue_submit)(Object, u32, const SubmitInfo*, Handle) = entry("vkQueueSubmit");
};

// The loader does not export extensions' functions.
using GetPhysicalDeviceCooperativeMatrixPropertiesKHR = Result (*)(Object, u32*, CooperativeMatrixPropertiesKHR*);
using GetBufferDeviceAddressKHR = u64 (*)(Object, const BufferDeviceAddressInfo*);

/// Throws Unsupported if there is no loader.
const Api& api();

/// Throws OutOfMemory or DeviceError. `action` completes "Vulkan could not ...".
void check(Result result, const char* action);

/// A handle that is destroyed with this.
class Owned {
 public:
  Owned() = default;
  Owned(Object device, Handle handle, Destroy destroy) : device_(device), handle_(handle), destroy_(destroy) {}
  template <class Info>
  Owned(Object device, const Info& info, Create<Info> create, Destroy destroy, const char* action)
      : device_(device), destroy_(destroy) {
    check(create(device, &info, nullptr, &handle_), action);
  }
  Owned(Owned&& other) noexcept { *this = std::move(other); }
  Owned& operator=(Owned&& other) noexcept {
    std::swap(device_, other.device_);
    std::swap(handle_, other.handle_);
    std::swap(destroy_, other.destroy_);
    return *this;
  }
  ~Owned() {
    if (handle_ != 0) destroy_(device_, handle_, nullptr);
  }

  const Handle& get() const { return handle_; }

 private:
  Object device_ = nullptr;
  Handle handle_ = 0;
  Destroy destroy_ = nullptr;
};

/// The items of one of Vulkan's lists: `query(&count, items)` is called for the count, then for them.
template <class Item, class Query>
std::vector<Item> enumerate(const Query& query) {
  u32 count = 0;
  query(&count, nullptr);
  std::vector<Item> items(count);
  query(&count, items.data());
  items.resize(count);
  return items;
}

}  // namespace warploom::backends::vulkan
