#include "backends/vulkan/adapter.hpp"

#include <algorithm>
#include <bit>
#include <thread>

#include "backends/mesa.hpp"
#include "backends/pci.hpp"
#include "core/require.hpp"
#include "core/switches.hpp"

namespace warploom::backends::vulkan {
namespace {

std::set<std::string> names_of(const std::vector<ExtensionProperties>& extensions) {
  std::set<std::string> names;
  for (const ExtensionProperties& extension : extensions) names.emplace(extension.extension_name);
  return names;
}

/// Zeros if the device does not have the extension.
template <class Part>
Part read_properties(const Adapter& adapter, const char* extension = nullptr) {
  Part part{};
  if (extension != nullptr && !adapter.extensions.contains(extension)) return part;
  PhysicalDeviceProperties2 all{};
  chain(all, part);
  api().get_properties2(adapter.handle, &all);
  return part;
}

/// The optional features that we use, as the chain with which a device is both asked about them and opened.
struct Features {
  explicit Features(const Adapter& adapter) {
    chain(core, storage_16bit);
    const auto add = [&](const char* extension) {
      if (adapter.extensions.contains(extension)) extensions.push_back(extension);
      return adapter.extensions.contains(extension);
    };
    // MoltenVK requires it.
    add("VK_KHR_portability_subset");
    add("VK_KHR_shader_float_controls");
    if (add("VK_KHR_8bit_storage")) chain(core, storage_8bit);
    if (add("VK_KHR_shader_float16_int8")) chain(core, narrow);
    if (add("VK_KHR_buffer_device_address")) chain(core, addresses);
    if (add("VK_KHR_vulkan_memory_model")) chain(core, memory_model);
    if (add("VK_EXT_subgroup_size_control")) chain(core, subgroups);
    if (adapter.properties.api_version >= api_version_1_2 && add("VK_KHR_workgroup_memory_explicit_layout")) {
      chain(core, shared_layout);
    }
    if (add("VK_KHR_cooperative_matrix")) chain(core, matrices);
    if (add("VK_KHR_shader_bfloat16")) chain(core, brain_floats);
    api().get_features2(adapter.handle, &core);
    // Some of the rest cost time, such as robust buffer access.
    core.features = {.shader_float64 = core.features.shader_float64, .shader_int64 = core.features.shader_int64};
    addresses = {.head = addresses.head, .buffer_device_address = addresses.buffer_device_address};
  }
  Features(const Features&) = delete;
  Features& operator=(const Features&) = delete;

  std::vector<const char*> extensions;
  PhysicalDeviceFeatures2 core{};
  PhysicalDevice8BitStorageFeatures storage_8bit{};
  PhysicalDevice16BitStorageFeatures storage_16bit{};
  PhysicalDeviceShaderFloat16Int8Features narrow{};
  PhysicalDeviceBufferDeviceAddressFeatures addresses{};
  PhysicalDeviceVulkanMemoryModelFeatures memory_model{};
  PhysicalDeviceSubgroupSizeControlFeatures subgroups{};
  PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR shared_layout{};
  PhysicalDeviceCooperativeMatrixFeaturesKHR matrices{};
  PhysicalDeviceShaderBfloat16FeaturesKHR brain_floats{};
};

bool is_baseline() { return is_switched_on("WARPLOOM_VULKAN_BASELINE"); }

/// A queue without graphics if there is one: there, long launches do not hold up the desktop.
std::optional<u32> choose_queue_family(Object physical) {
  const auto families = enumerate<QueueFamilyProperties>(
      [&](u32* count, QueueFamilyProperties* items) { api().get_queue_family_properties(physical, count, items); });
  for (const u32 examined : {queue_compute | queue_graphics, u32{queue_compute}}) {
    for (u32 i = 0; i < families.size(); ++i) {
      if ((families[i].queue_flags & examined) == queue_compute) return i;
    }
  }
  return {};
}

int count_compute_units(const Adapter& adapter) {
  const u32 told =
      read_properties<PhysicalDeviceShaderSMBuiltinsPropertiesNV>(adapter, "VK_NV_shader_sm_builtins").shader_sm_count +
      read_properties<PhysicalDeviceShaderCoreProperties2AMD>(adapter, "VK_AMD_shader_core_properties2")
          .active_compute_unit_count;
  if (told > 0) return static_cast<int>(told);
  if (!adapter.info.is_gpu) return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
  // Too many units costs a little; too few leaves the GPU idle.
  return adapter.properties.device_type == physical_device_type_discrete_gpu ? 64 : 16;
}

void choose_subgroups(Adapter& adapter, const Features& has) {
  constexpr u32 needed = subgroup_feature_basic | subgroup_feature_vote | subgroup_feature_shuffle;
  const auto usual = read_properties<PhysicalDeviceSubgroupProperties>(adapter);
  if ((usual.supported_stages & shader_stage_compute) == 0 || (usual.supported_operations & needed) != needed) return;
  const auto range =
      read_properties<PhysicalDeviceSubgroupSizeControlProperties>(adapter, "VK_EXT_subgroup_size_control");
  DeviceInfo& info = adapter.info;
  adapter.features.full_subgroups = has.subgroups.subgroup_size_control != 0 &&
                                    has.subgroups.compute_full_subgroups != 0 &&
                                    (range.required_subgroup_size_stages & shader_stage_compute) != 0;
  if (adapter.features.full_subgroups) {
    // Intel's threads have half the registers at 32.
    const u32 wanted = adapter.properties.vendor_id == intel ? 16 : 32;
    const u32 width = std::clamp(wanted, range.min_subgroup_size, range.max_subgroup_size);
    info.subgroup_width = static_cast<int>(width);
    info.max_workgroup_size =
        static_cast<int>(std::min<u64>(info.max_workgroup_size, u64{width} * range.max_compute_workgroup_subgroups));
  } else if (adapter.properties.vendor_id == nvidia || range.min_subgroup_size == usual.subgroup_size) {
    // Elsewhere a kernel's subgroups may be narrower than the device says.
    info.subgroup_width = static_cast<int>(usual.subgroup_size);
  }
}

void list_matrix_units(Adapter& adapter, const Features& has) {
  if (has.matrices.cooperative_matrix == 0 || !adapter.features.vulkan_memory_model || !adapter.features.full_subgroups)
    return;
  const auto list = reinterpret_cast<GetPhysicalDeviceCooperativeMatrixPropertiesKHR>(
      api().get_instance_proc_addr(adapter.instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  const auto shapes = enumerate<CooperativeMatrixPropertiesKHR>(
      [&](u32* count, CooperativeMatrixPropertiesKHR* items) { list(adapter.handle, count, items); });
  const struct {
    bool is_present;
    DType dtype;
    u32 operands, sums;
  } types[] = {{adapter.features.float16, float16, component_type_float16, component_type_float32},
               {has.brain_floats.shader_bfloat16_type != 0 && has.brain_floats.shader_bfloat16_cooperative_matrix != 0,
                bfloat16, component_type_bfloat16, component_type_float32},
               {has.narrow.shader_int8 != 0, int8, component_type_sint8, component_type_sint32}};
  DeviceInfo& info = adapter.info;
  const double speedup = !info.is_gpu ? 1 : adapter.properties.vendor_id == nvidia ? 8 : 3;
  for (const auto& [is_present, dtype, operands, sums] : types) {
    for (const CooperativeMatrixPropertiesKHR& shape : shapes) {
      if (!is_present || shape.scope != scope_subgroup || shape.saturating_accumulation != 0 ||
          shape.a_type != operands || shape.b_type != operands || shape.c_type != sums || shape.result_type != sums) {
        continue;
      }
      // Tiles are cut into blocks by powers of two, and the shallowest step of a pipeline is 32 bytes.
      const auto fits = [](u32 extent, u32 most) { return std::has_single_bit(extent) && extent <= most; };
      if (!fits(shape.m_size, 16) || !fits(shape.n_size, 16) || !fits(shape.k_size, 32 / itemsize(dtype))) continue;
      info.matrix_units.push_back({MatrixUnit::Kind::opaque, static_cast<int>(shape.m_size),
                                   static_cast<int>(shape.n_size), static_cast<int>(shape.k_size), dtype,
                                   compute_dtype(dtype), info.subgroup_width, speedup});
    }
  }
  std::ranges::stable_sort(info.matrix_units, std::greater<>(), [](const MatrixUnit& unit) {
    return unit.rows * unit.columns * unit.depth * itemsize(unit.operand_dtype);
  });
}

void choose_features(Adapter& adapter) {
  const Features has(adapter);
  const auto floats = read_properties<PhysicalDeviceFloatControlsProperties>(adapter, "VK_KHR_shader_float_controls");
  const PhysicalDeviceLimits& limits = adapter.properties.limits;
  print::SpirvFeatures& features = adapter.features;
  features = {.version_1_4 = adapter.properties.api_version >= api_version_1_2,
              .int64 = has.core.features.shader_int64 != 0,
              .storage_8bit = has.storage_8bit.storage_buffer_8bit_access != 0,
              .storage_16bit = has.storage_16bit.storage_buffer_16bit_access != 0,
              .float16 = has.narrow.shader_float16 != 0,
              .vulkan_memory_model = has.memory_model.vulkan_memory_model != 0,
              .explicit_shared_layout = has.shared_layout.workgroup_memory_explicit_layout != 0,
              .controls_16 = {floats.shader_signed_zero_inf_nan_preserve_float16 != 0,
                              floats.shader_denorm_preserve_float16 != 0, floats.shader_rounding_mode_rte_float16 != 0},
              .controls_32 = {floats.shader_signed_zero_inf_nan_preserve_float32 != 0,
                              floats.shader_denorm_preserve_float32 != 0, floats.shader_rounding_mode_rte_float32 != 0},
              .controls_64 = {floats.shader_signed_zero_inf_nan_preserve_float64 != 0,
                              floats.shader_denorm_preserve_float64 != 0, floats.shader_rounding_mode_rte_float64 != 0},
              .push_constant_bytes = static_cast<int>(std::min(limits.max_push_constants_size, 4096U))};

  // Only conversions to float16 need to be told how to round. Told for float32 too, NVIDIA's driver keeps subnormals in
  // some instructions and flushes them in others.
  features.controls_32.rounds_to_even &= floats.rounding_mode_independence == shader_float_controls_independence_none;
  features.controls_64.rounds_to_even &= floats.rounding_mode_independence != shader_float_controls_independence_all;

  DeviceInfo& info = adapter.info;
  info.max_shared_bytes = static_cast<int>(limits.max_compute_shared_memory_size);
  info.max_workgroup_size =
      static_cast<int>(std::min(limits.max_compute_work_group_invocations, limits.max_compute_work_group_size[0]));
  info.capabilities.float64 = features.int64 && has.core.features.shader_float64 != 0;
  info.capabilities.pointers =
      has.addresses.buffer_device_address != 0 && features.int64 && features.storage_8bit && features.storage_16bit;
  info.max_buffers = 256;
  info.max_buffer_bytes = info.capabilities.pointers ? adapter.largest_allocation : INT32_MAX;
  info.capabilities.fences = features.vulkan_memory_model;
  choose_subgroups(adapter, has);
  list_matrix_units(adapter, has);
}

/// Without addresses, what a kernel takes must also fit the device's bindings.
void keep_within_bindings(Adapter& adapter) {
  const PhysicalDeviceLimits& limits = adapter.properties.limits;
  DeviceInfo& info = adapter.info;
  info.max_buffers = static_cast<int>(std::min({static_cast<u32>(info.max_buffers), limits.max_per_stage_resources - 1,
                                                limits.max_per_stage_descriptor_storage_buffers}));
  info.max_buffer_bytes = longest_view(std::min<std::int64_t>(info.max_buffer_bytes, limits.max_storage_buffer_range));
}

std::optional<Adapter> describe(Object instance, Object physical) {
  Adapter adapter{instance, physical};
  const PhysicalDeviceProperties& properties = adapter.properties;
  api().get_properties(physical, &adapter.properties);
  const std::optional<u32> family = choose_queue_family(physical);
  if (properties.api_version < api_version_1_1 || !family) return {};
  adapter.queue_family = *family;
  adapter.extensions = names_of(enumerate<ExtensionProperties>([&](u32* count, ExtensionProperties* items) {
    check(api().enumerate_device_extension_properties(physical, nullptr, count, items), "list a device's extensions");
  }));
  api().get_memory_properties(physical, &adapter.memory);

  DeviceInfo& info = adapter.info;
  const auto driver = read_properties<PhysicalDeviceDriverProperties>(adapter, "VK_KHR_driver_properties");
  info.name = properties.device_name;
  info.backend = "vulkan";
  info.driver = fmt::format("Vulkan {}.{} {} {}", properties.api_version >> 22, properties.api_version >> 12 & 0x3ff,
                            driver.driver_name, driver.driver_info);
  info.is_gpu = properties.device_type != physical_device_type_cpu;
  if (adapter.extensions.contains("VK_EXT_pci_bus_info")) {
    const auto slot = read_properties<PhysicalDevicePCIBusInfoPropertiesEXT>(adapter);
    info.pci_address = pci_address(slot.pci_domain, slot.pci_bus, slot.pci_device);
  }
  info.compute_units = count_compute_units(adapter);
  info.max_loop_iterations = driver.driver_id == driver_id_mesa_llvmpipe ? lavapipe_loop_iterations : 0;
  for (const MemoryHeap& heap : std::span(adapter.memory.memory_heaps, adapter.memory.memory_heap_count)) {
    if ((heap.flags & memory_heap_device_local) == 0) continue;
    info.memory_bytes = std::max(info.memory_bytes, static_cast<std::int64_t>(heap.size));
  }
  u64 largest = read_properties<PhysicalDeviceMaintenance3Properties>(adapter).max_memory_allocation_size;
  const u64 buffer =
      read_properties<PhysicalDeviceMaintenance4Properties>(adapter, "VK_KHR_maintenance4").max_buffer_size;
  if (buffer > 0) largest = std::min(largest, buffer);
  // Less what aligning a buffer may take.
  adapter.largest_allocation =
      (static_cast<std::int64_t>(std::min<u64>(largest, info.memory_bytes)) / binding_alignment - 1) *
      binding_alignment;

  if (is_baseline()) {
    info.max_workgroup_size =
        std::min(info.max_workgroup_size, static_cast<int>(properties.limits.max_compute_work_group_invocations));
  } else {
    choose_features(adapter);
  }
  if (!info.capabilities.pointers) keep_within_bindings(adapter);
  return adapter;
}

Object create_instance() {
  silence_mesa_without_desktop();
  // Without it the loader hides drivers that are layered on another API, such as MoltenVK.
  const char* const portability = "VK_KHR_portability_enumeration";
  const bool lists_layered = names_of(enumerate<ExtensionProperties>([](u32* count, ExtensionProperties* items) {
                               api().enumerate_instance_extension_properties(nullptr, count, items);
                             })).contains(portability);
  const ApplicationInfo application{.engine_name = "Warploom",
                                    .api_version = is_baseline() ? api_version_1_1 : api_version_1_3};
  const InstanceCreateInfo request{.flags = lists_layered ? u32{instance_create_enumerate_portability} : 0,
                                   .application_info = &application,
                                   .enabled_extension_count = lists_layered ? 1U : 0,
                                   .enabled_extension_names = &portability};
  Object instance = nullptr;
  const Result result = api().create_instance(&request, nullptr, &instance);
  if (result != error_incompatible_driver) check(result, "start");
  return instance;
}

}  // namespace

std::vector<Adapter> find_adapters() {
  // Like the devices, it lives as long as the process.
  static const Object instance = create_instance();
  std::vector<Adapter> adapters;
  const auto list = [](u32* count, Object* items) {
    if (instance != nullptr) api().enumerate_physical_devices(instance, count, items);
  };
  for (const Object physical : enumerate<Object>(list)) {
    if (std::optional<Adapter> adapter = describe(instance, physical)) adapters.push_back(std::move(*adapter));
  }
  require<Unsupported>(!adapters.empty(),
                       "the Vulkan loader found no device with Vulkan 1.1. Install your GPU's Vulkan driver; on Linux, "
                       "mesa-vulkan-drivers has those for AMD and Intel, and a software one");
  std::ranges::stable_sort(adapters, {}, [](const Adapter& adapter) {
    return adapter.properties.device_type == physical_device_type_discrete_gpu ? 0 : adapter.info.is_gpu ? 1 : 2;
  });
  return adapters;
}

OpenDevice::OpenDevice(const Adapter& physical) : adapter(physical) {
  Features features(adapter);
  const float priority = 0.5F;
  const DeviceQueueCreateInfo queues{
      .queue_family_index = adapter.queue_family, .queue_count = 1, .queue_priorities = &priority};
  DeviceCreateInfo request{.queue_create_info_count = 1, .queue_create_infos = &queues};
  if (is_baseline()) {
    std::erase_if(features.extensions, [](std::string_view name) { return name != "VK_KHR_portability_subset"; });
  } else {
    request.head.next = &features.core;
  }
  request.enabled_extension_count = static_cast<u32>(features.extensions.size());
  request.enabled_extension_names = features.extensions.data();
  check(api().create_device(adapter.handle, &request, nullptr, &handle), "open the device");
  api().get_device_queue(handle, adapter.queue_family, 0, &queue);
  if (!adapter.info.capabilities.pointers) return;
  get_buffer_address =
      reinterpret_cast<GetBufferDeviceAddressKHR>(api().get_device_proc_addr(handle, "vkGetBufferDeviceAddressKHR"));
}

}  // namespace warploom::backends::vulkan
