#include "backends/webgpu/webgpu.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>

#include "backends/bindings.hpp"
#include "backends/mesa.hpp"
#include "backends/pci.hpp"
#include "backends/webgpu/queue.hpp"
#include "core/require.hpp"
#include "core/switches.hpp"
#include "print/printer.hpp"
#include "print/wgsl.hpp"

namespace warploom::backends::webgpu {
namespace {

using runtime::Allocation;
using runtime::BoundArgument;

/// An adapter, and what we ask of it.
struct Adapter {
  OwnedAdapter handle;
  WGPULimits limits{};
  std::vector<Code> features;
  DeviceInfo info;
  print::WgslOptions options;
  Code type = 0;

  bool enable(Code feature) {
    if (!api().adapter_has_feature(handle.get(), feature)) return false;
    features.push_back(feature);
    return true;
  }
};

/// WebGPU does not tell the subgroup width, and on most GPUs it varies by kernel. These two drivers' is fixed.
int subgroup_width(std::uint32_t vendor, const std::string& name) {
  if (vendor == nvidia) return 32;
  if (!name.starts_with("llvmpipe")) return 0;
  return name.ends_with("256 bits)") ? 8 : name.ends_with("128 bits)") ? 4 : 0;
}

Adapter describe(WGPUAdapter handle) {
  Adapter adapter{OwnedAdapter(handle)};
  DeviceInfo& info = adapter.info;
  WGPUAdapterInfo about{};
  api().adapter_get_info(handle, &about);
  const bool is_vulkan = about.backendType == WGPUBackendType_Vulkan;
  const bool is_metal = about.backendType == WGPUBackendType_Metal;
  const std::uint32_t vendor = about.vendorID;
  // Mesa's drivers run on NVIDIA's cards too.
  const bool has_nvidias_driver = to_string(about.vendor) == "NVIDIA";
  adapter.type = about.adapterType;
  info.name = to_string(about.device);
  info.backend = "webgpu";
  const char* system = is_vulkan ? "Vulkan" : is_metal ? "Metal" : "DirectX 12";
  info.driver =
      in_browser ? "the browser's WebGPU" : fmt::format("wgpu on {} {}", system, to_string(about.description));
  api().adapter_info_free_members(about);

  const bool is_lavapipe = info.name.starts_with("llvmpipe");
  info.is_gpu = adapter.type != WGPUAdapterType_CPU;
  info.max_loop_iterations = is_lavapipe ? lavapipe_loop_iterations : 0;
  // WebGPU tells neither this nor the memory's size. Too many units costs a little; too few leaves the GPU idle.
  info.compute_units = adapter.type == WGPUAdapterType_DiscreteGPU ? 128 : info.is_gpu ? 32 : 4;

  const WGPULimits& limits = adapter.limits;
  api().adapter_get_limits(handle, &adapter.limits);
  if (!is_switched_on("WARPLOOM_WEBGPU_BASELINE")) {
    const auto at_most = [](std::uint64_t limit, std::uint64_t cap) { return static_cast<int>(std::min(limit, cap)); };
    info.max_buffer_bytes = at_most(limits.maxStorageBufferBindingSize, 0x7fffffff);
    // Of Metal's 31 slots, one takes our uniform block, and one the lengths that wgpu checks indices against.
    info.max_buffers = at_most(limits.maxStorageBuffersPerShaderStage, is_metal ? 29 : 256);
    info.max_workgroup_size = at_most(limits.maxComputeInvocationsPerWorkgroup, limits.maxComputeWorkgroupSizeX);
    info.max_shared_bytes = static_cast<int>(limits.maxComputeWorkgroupStorageSize);
    info.capabilities.float64 =
        adapter.enable(WGPUNativeFeature_ShaderInt64) && adapter.enable(WGPUNativeFeature_ShaderF64);
    if (is_vulkan && adapter.enable(WGPUNativeFeature_Subgroup))
      info.subgroup_width = subgroup_width(vendor, info.name);
    adapter.options = {.exact_halves = is_vulkan && (has_nvidias_driver || is_lavapipe),
                       .component_stores = is_vulkan,
                       .overlapping_bindings = !in_browser,
                       .trusts_uniformity = is_vulkan};
  }
  info.max_buffer_bytes = longest_view(info.max_buffer_bytes);
  return adapter;
}

/// Stores one byte, which WebGPU's own transfers cannot.
ir::Kernel store_byte_kernel() {
  ir::Kernel kernel{.name = "store_byte", .workgroup_size = 1};
  kernel.memories = {{.dtype = uint8, .name = "out"}};
  kernel.parameters = {{.kind = ir::Parameter::Kind::buffer, .dtype = uint8, .name = "out", .memory = 0},
                       {.name = "value"}};
  const ir::Id index = kernel.add_value(int32);
  const ir::Id value = kernel.add_value(int32);
  kernel.blocks[0] = {{.op = ir::Op::constant, .results = {index}},
                      {.op = ir::Op::parameter, .results = {value}, .target = 1},
                      {.op = ir::Op::store, .operands = {index, value}, .target = 0}};
  return kernel;
}

/// How a launch binds one of its arrays. It may not bind one buffer both read-only and writable, even in different
/// ranges, so an input in an output's buffer is declared writable. In a browser, writable ranges may not overlap
/// either, so those that do share the binding of the first.
struct Role {
  bool is_writable = false;
  /// The position of the array whose binding serves it.
  std::size_t owner = 0;

  auto operator<=>(const Role&) const = default;
};

/// A kernel has a pipeline for each list of roles that it meets.
struct WebGpuProgram final : runtime::Program {
  WebGpuProgram(const ir::Kernel& code, const Adapter& adapter)
      : kernel(code), layout(code, adapter.info, adapter.options) {
    for (const print::WgslArray& array : layout.arrays) {
      for (std::size_t i = 0; i < kernel.parameters.size(); ++i) {
        if (kernel.parameters[i].memory == array.memory) bindings.push_back({i, array.memory});
      }
    }
  }

  struct Binding {
    std::size_t parameter;
    ir::Id memory;
  };
  ir::Kernel kernel;
  print::WgslLayout layout;
  std::vector<Binding> bindings;
  std::map<std::vector<Role>, Pipeline> pipelines;
};

class WebGpuDriver final : public runtime::Driver {
 public:
  explicit WebGpuDriver(Adapter adapter) : adapter_(std::move(adapter)), store_byte_(store_byte_kernel(), adapter_) {}

  const DeviceInfo& info() const override { return adapter_.info; }

  Allocation allocate(std::int64_t bytes) override {
    require<OutOfMemory>(static_cast<std::uint64_t>(bytes) <= adapter_.limits.maxBufferSize,
                         "webgpu: {} bytes do not fit in one buffer; the maxBufferSize of {} is {}", bytes, info().name,
                         adapter_.limits.maxBufferSize);
    const std::lock_guard lock(mutex_);
    constexpr Flags usage = WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst;
    return {queue().create_buffer(std::max(bytes, binding_alignment), usage).release(), bytes};
  }

  void release(const Allocation& allocation) noexcept override {
    const std::lock_guard lock(mutex_);
    queue_->release_buffer(buffer(allocation));
  }

  void upload(const Allocation& to, std::int64_t offset, std::span<const std::byte> source) override {
    const std::lock_guard lock(mutex_);
    for (std::int64_t done = 0; done < std::ssize(source);) {
      const std::int64_t at = offset + done;
      const std::int64_t in_words = at % 4 == 0 ? (std::ssize(source) - done) / 4 * 4 : 0;
      if (in_words > 0) {
        queue().write(buffer(to), at, source.subspan(done, in_words));
      } else {
        const BoundArgument arguments[] = {{&to, at, at, at + 1},
                                           {.bits = std::to_integer<std::uint64_t>(source[done])}};
        dispatch(store_byte_, 1, arguments);
      }
      done += std::max<std::int64_t>(in_words, 1);
    }
  }

  void download(const Allocation& from, std::int64_t offset, std::span<std::byte> destination) override {
    const std::lock_guard lock(mutex_);
    queue().read(buffer(from), offset, destination);
  }

  std::string source(const ir::Kernel& kernel) const override {
    return print::wgsl_source(kernel, info(), adapter_.options);
  }

  std::unique_ptr<runtime::Program> compile(const ir::Kernel& kernel) override {
    return std::make_unique<WebGpuProgram>(kernel, adapter_);
  }

  void launch(runtime::Program& program, std::int64_t workgroups, std::span<const BoundArgument> arguments) override {
    const std::lock_guard lock(mutex_);
    dispatch(static_cast<WebGpuProgram&>(program), workgroups, arguments);
  }

  void synchronize() override {
    const std::lock_guard lock(mutex_);
    if (queue_) queue_->wait();
  }

  std::function<bool()> fence() override {
    const std::lock_guard lock(mutex_);
    return [this, submission = queue().submit()] {
      const std::lock_guard inner_lock(mutex_);
      return queue_->has_finished(submission);
    };
  }

 private:
  static WGPUBuffer buffer(const Allocation& allocation) { return static_cast<WGPUBuffer>(allocation.handle); }

  Queue& queue() {
    if (!queue_) queue_.emplace(adapter_.handle.get(), adapter_.limits, adapter_.features, info().is_gpu);
    return *queue_;
  }

  Pipeline build(const WebGpuProgram& program, const std::vector<Role>& roles) {
    ir::Kernel kernel = program.kernel;
    std::vector<WGPUBindGroupLayoutEntry> entries;
    const auto add_entry = [&](Code type) {
      const auto binding = static_cast<std::uint32_t>(entries.size());
      entries.push_back({.binding = binding, .visibility = WGPUShaderStage_Compute, .buffer = {.type = type}});
    };
    add_entry(WGPUBufferBindingType_Uniform);
    entries[0].buffer.hasDynamicOffset = true;
    print::SharedBindings shared;
    for (std::size_t i = 0; i < roles.size(); ++i) {
      kernel.memories[program.bindings[i].memory].writable = roles[i].is_writable;
      if (roles[i].owner == i) {
        add_entry(roles[i].is_writable ? WGPUBufferBindingType_Storage : WGPUBufferBindingType_ReadOnlyStorage);
      } else {
        shared.emplace(program.bindings[i].memory, program.bindings[roles[i].owner].memory);
      }
    }
    const std::string code = print::wgsl_source(kernel, info(), adapter_.options, shared);
    const auto check = [&] {
      if (std::string log = queue().take_error(); !log.empty()) throw CompileError(kernel.name, std::move(log), code);
    };

    WGPUDevice device = queue().device();
    const WGPUShaderSourceWGSL wgsl{{.sType = WGPUSType_ShaderSourceWGSL}, string_view(code)};
    const WGPUShaderModuleDescriptor shader{.nextInChain = &wgsl.chain};
    const Owned<WGPUShaderModule, &Api::shader_module_release> module(api().create_shader_module(device, &shader));
    check();

    Pipeline pipeline{.serial = ++pipelines_built_};
    const WGPUBindGroupLayoutDescriptor group{.entryCount = entries.size(), .entries = entries.data()};
    WGPUBindGroupLayout bindings = api().create_bind_group_layout(device, &group);
    pipeline.bindings.reset(bindings);
    const WGPUPipelineLayoutDescriptor groups{.bindGroupLayoutCount = 1, .bindGroupLayouts = &bindings};
    const Owned<WGPUPipelineLayout, &Api::pipeline_layout_release> layout(
        api().create_pipeline_layout(device, &groups));
    const std::string name = print::entry_point(kernel);
    const WGPUComputePipelineDescriptor descriptor{
        .layout = layout.get(), .compute = {.module = module.get(), .entryPoint = string_view(name)}};
    pipeline.handle.reset(api().create_compute_pipeline(device, &descriptor));
    check();
    return pipeline;
  }

  /// Sets `roles_` and `windows_`. A window that is shared grows to cover all of its arrays.
  void choose_bindings(const WebGpuProgram& program, std::span<const BoundArgument> arguments) {
    const std::vector<WebGpuProgram::Binding>& bindings = program.bindings;
    const auto share_buffer = [&](const WebGpuProgram::Binding& a, const WebGpuProgram::Binding& b) {
      return arguments[a.parameter].allocation->handle == arguments[b.parameter].allocation->handle;
    };
    roles_.clear();
    windows_.clear();
    for (const WebGpuProgram::Binding& binding : bindings) {
      const auto writes_it = [&](const WebGpuProgram::Binding& other) {
        return program.kernel.memories[other.memory].writable && share_buffer(binding, other);
      };
      roles_.push_back({std::ranges::any_of(bindings, writes_it), roles_.size()});
      windows_.push_back(window_of(arguments[binding.parameter]));
    }
    if (adapter_.options.overlapping_bindings || program.kernel.hand_written) return;

    for (std::size_t i = 0; i < bindings.size(); ++i) {
      for (std::size_t k = 0; k < i && roles_[i].is_writable; ++k) {
        const std::size_t first = std::min(roles_[i].owner, roles_[k].owner);
        const std::size_t second = std::max(roles_[i].owner, roles_[k].owner);
        const Window a = windows_[first], b = windows_[second];
        if (!share_buffer(bindings[i], bindings[k]) || a.end <= b.start || b.end <= a.start) continue;
        windows_[first] = {std::min(a.start, b.start), std::max(a.end, b.end)};
        require<Unsupported>(
            windows_[first].end - windows_[first].start <= info().max_buffer_bytes + 2 * binding_alignment,
            "kernel {}: its overlapping arrays together span more than the {} bytes that {} can bind",
            program.kernel.name, info().max_buffer_bytes, info().name);
        for (Role& role : roles_) role.owner = role.owner == second ? first : role.owner;
      }
    }
  }

  void fill_uniforms(const WebGpuProgram& program, std::int64_t workgroups, std::span<const BoundArgument> arguments) {
    uniforms_.assign(program.layout.block_bytes, std::byte{0});
    std::memcpy(uniforms_.data(), &workgroups, 4);
    const auto place = [&](std::size_t parameter) { return &uniforms_[program.layout.positions[parameter]]; };
    const auto size = [&](std::size_t parameter) { return itemsize(program.kernel.parameters[parameter].dtype); };
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (arguments[i].allocation == nullptr) std::memcpy(place(i), &arguments[i].bits, size(i));
    }
    for (std::size_t k = 0; k < roles_.size(); ++k) {
      const std::size_t i = program.bindings[k].parameter;
      const std::int64_t elements = (arguments[i].offset - windows_[roles_[k].owner].start) / size(i);
      std::memcpy(place(i), &elements, 4);
    }
  }

  void dispatch(WebGpuProgram& program, std::int64_t workgroups, std::span<const BoundArgument> arguments) {
    choose_bindings(program, arguments);
    entries_.resize(1);
    for (std::size_t i = 0; i < roles_.size(); ++i) {
      if (roles_[i].owner != i) continue;
      entries_.push_back({.binding = static_cast<std::uint32_t>(entries_.size()),
                          .buffer = buffer(*arguments[program.bindings[i].parameter].allocation),
                          .offset = static_cast<std::uint64_t>(windows_[i].start),
                          .size = static_cast<std::uint64_t>(windows_[i].end - windows_[i].start)});
    }
    auto found = program.pipelines.find(roles_);
    if (found == program.pipelines.end()) found = program.pipelines.emplace(roles_, build(program, roles_)).first;
    fill_uniforms(program, workgroups, arguments);
    queue().dispatch(found->second, entries_, uniforms_, workgroups);
  }

  Adapter adapter_;
  std::mutex mutex_;
  std::optional<Queue> queue_;
  WebGpuProgram store_byte_;
  std::uint64_t pipelines_built_ = 0;
  // Kept between launches for their capacity.
  std::vector<WGPUBindGroupEntry> entries_;
  std::vector<Role> roles_;
  std::vector<Window> windows_;
  std::vector<std::byte> uniforms_;
};

}  // namespace

runtime::Drivers discover() {
  silence_mesa_without_desktop();
  // Leaving out OpenGL keeps adapters from being listed twice. Any flag turns off wgpu's default ones, for debugging.
  const WGPUInstanceExtras extras{.chain = {.sType = WGPUSType_InstanceExtras},
                                  .backends = WGPUInstanceBackend_Primary,
                                  .flags = WGPUInstanceFlag_DiscardHalLabels};
  const WGPUInstanceDescriptor descriptor{.nextInChain = &extras.chain};
  // Like the devices, it lives as long as the process.
  static WGPUInstance instance = api().create_instance(&descriptor);
  std::vector<WGPUAdapter> handles(api().enumerate_adapters(instance, nullptr, nullptr));
  require<Unsupported>(!handles.empty(),
                       "wgpu found no adapter. On Linux, install the Vulkan loader (libvulkan1) and your GPU's Vulkan "
                       "driver; mesa-vulkan-drivers has those for AMD and Intel, and a software one");
  api().enumerate_adapters(instance, nullptr, handles.data());

  std::vector<Adapter> adapters;
  for (WGPUAdapter handle : handles) adapters.push_back(describe(handle));
  // Discrete, integrated, then software.
  std::stable_sort(adapters.begin(), adapters.end(), [](const Adapter& a, const Adapter& b) {
    return a.info.is_gpu != b.info.is_gpu ? a.info.is_gpu : a.type < b.type;
  });
  runtime::Drivers drivers;
  for (Adapter& adapter : adapters) drivers.push_back(std::make_unique<WebGpuDriver>(std::move(adapter)));
  return drivers;
}

}  // namespace warploom::backends::webgpu
