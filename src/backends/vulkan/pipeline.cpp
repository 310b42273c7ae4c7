#include "backends/vulkan/pipeline.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "print/printer.hpp"
#include "runtime/disk_cache.hpp"

namespace warploom::backends::vulkan {
namespace {

void lay_out(Object device, Pipeline& pipeline) {
  const print::SpirvInterface& interface = pipeline.interface;
  std::vector<DescriptorSetLayoutBinding> bindings;
  if (!interface.is_pushed) bindings.push_back({0, descriptor_type_uniform_buffer, 1, shader_stage_compute});
  for (const print::SpirvInterface::Slot& slot : interface.slots) {
    if (slot.binding < 0) continue;
    bindings.push_back({static_cast<u32>(slot.binding), descriptor_type_storage_buffer, 1, shader_stage_compute});
  }
  if (!bindings.empty()) {
    const DescriptorSetLayoutCreateInfo set{.binding_count = static_cast<u32>(bindings.size()),
                                            .bindings = bindings.data()};
    pipeline.set_layout =
        Owned(device, set, api().create_descriptor_set_layout, api().destroy_descriptor_set_layout, "lay out bindings");
  }
  const PushConstantRange pushed{shader_stage_compute, 0, static_cast<u32>(interface.block_bytes)};
  const PipelineLayoutCreateInfo layout{.set_layout_count = bindings.empty() ? 0 : 1U,
                                        .set_layouts = &pipeline.set_layout.get(),
                                        .push_constant_range_count = interface.is_pushed ? 1U : 0,
                                        .push_constant_ranges = &pushed};
  pipeline.layout =
      Owned(device, layout, api().create_pipeline_layout, api().destroy_pipeline_layout, "lay out a kernel");
}

/// Makes the pipeline through a cache of its own that starts as `stored`, and returns that cache.
Owned build(const OpenDevice& device, const ir::Kernel& kernel, std::span<const u32> code, std::string_view stored,
            Pipeline& pipeline) {
  const Adapter& adapter = device.adapter;
  const ShaderModuleCreateInfo words{.code_size = code.size_bytes(), .code = code.data()};
  const Owned module(device.handle, words, api().create_shader_module, api().destroy_shader_module, "read a kernel");
  const PipelineCacheCreateInfo contents{.initial_data_size = stored.size(), .initial_data = stored.data()};
  Owned cache(device.handle, contents, api().create_pipeline_cache, api().destroy_pipeline_cache, "make a cache");

  const std::string name = print::entry_point(kernel);
  ComputePipelineCreateInfo request{
      .stage = {.stage = shader_stage_compute, .module = module.get(), .name = name.c_str()},
      .layout = pipeline.layout.get()};
  PipelineShaderStageRequiredSubgroupSizeCreateInfo width{.required_subgroup_size =
                                                              static_cast<u32>(adapter.info.subgroup_width)};
  if (pipeline.interface.uses_subgroups && adapter.features.full_subgroups) chain(request.stage, width);
  if (pipeline.interface.fills_subgroups) request.stage.flags = pipeline_shader_stage_create_require_full_subgroups;
  Handle made = 0;
  const Result result = api().create_compute_pipelines(device.handle, cache.get(), 1, &request, nullptr, &made);
  if (result == error_out_of_host_memory || result == error_out_of_device_memory || result == error_device_lost) {
    check(result, "compile a kernel");
  }
  if (result != success) {
    throw CompileError(kernel.name, fmt::format("the Vulkan driver refused it with error {}, and gives no log", result),
                       print::spirv_assembly(kernel, adapter.info, adapter.features));
  }
  pipeline.handle = Owned(device.handle, made, api().destroy_pipeline);
  return cache;
}

std::string contents_of(Object device, const Owned& cache) {
  std::size_t size = 0;
  check(api().get_pipeline_cache_data(device, cache.get(), &size, nullptr), "read a cache");
  std::string data(size, '\0');
  check(api().get_pipeline_cache_data(device, cache.get(), &size, data.data()), "read a cache");
  data.resize(size);
  return data;
}

}  // namespace

Pipeline::Pipeline(const OpenDevice& device, const ir::Kernel& kernel)
    : interface(kernel, device.adapter.info, device.adapter.features),
      work(kernel),
      follows_pointers(std::ranges::count(kernel.memories, ir::Space::pointer, &ir::Memory::space) > 0) {
  for (const ir::Parameter& parameter : kernel.parameters) {
    accesses.push_back(
        {itemsize(parameter.dtype), parameter.memory != ir::none && kernel.memories[parameter.memory].writable});
  }
  lay_out(device.handle, *this);

  const Adapter& adapter = device.adapter;
  const std::vector<u32> code = print::spirv_binary(kernel, adapter.info, adapter.features);
  const std::string_view code_bytes(reinterpret_cast<const char*>(code.data()), code.size() * sizeof(u32));
  const std::string_view compiler(adapter.properties.pipeline_cache_uuid,
                                  sizeof adapter.properties.pipeline_cache_uuid);
  const std::string stored =
      runtime::cached_binary({code_bytes, adapter.info.name, adapter.info.driver, compiler},
                             [&] { return contents_of(device.handle, build(device, kernel, code, {}, *this)); });
  if (handle.get() == 0) build(device, kernel, code, stored, *this);
}

}  // namespace warploom::backends::vulkan
