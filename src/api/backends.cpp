#include "api/backends.hpp"

#include <algorithm>

#include "backends/cpu/cpu.hpp"
#include "backends/cuda/cuda.hpp"
#include "backends/hip/hip.hpp"
#include "backends/metal/metal.hpp"
#include "backends/opencl/opencl.hpp"
#include "backends/vulkan/vulkan.hpp"
#include "backends/webgpu/webgpu.hpp"
#include "print/cuda.hpp"
#include "print/hip.hpp"
#include "print/metal.hpp"
#include "print/opencl.hpp"
#include "print/spirv.hpp"
#include "print/wgsl.hpp"

namespace warploom::api {

std::span<const runtime::Backend> fastest_backends_first() {
  static constexpr runtime::Backend list[] = {
      {"cuda", backends::cuda::discover},     {"hip", backends::hip::discover},
      {"metal", backends::metal::discover},   {"vulkan", backends::vulkan::discover},
      {"opencl", backends::opencl::discover}, {"webgpu", backends::webgpu::discover},
      {"cpu", backends::cpu::discover},
  };
  return list;
}

std::span<const runtime::Backend> backends() {
#ifdef __linux__
  // A SourceKernel is tied to its back end, so a machine keeps the default GPU that 0.1, which had no vulkan, gave it.
  static const auto& list = *new std::vector([] {
    std::vector all(fastest_backends_first().begin(), fastest_backends_first().end());
    std::stable_partition(all.begin(), all.end() - 1, [](const auto& backend) { return backend.name != "vulkan"; });
    return all;
  }());
  return list;
#else
  return fastest_backends_first();
#endif
}

bool has_run_on_hardware(const runtime::Backend& backend) { return backend.name != "hip" && backend.name != "metal"; }

std::span<const runtime::SourceTarget> source_targets() {
  static constexpr runtime::SourceTarget list[] = {
      {"cuda", backends::cuda::describe, print::cuda_source, backends::cuda::compile_offline},
      {"hip", backends::hip::describe, print::hip_source, backends::hip::compile_offline},
      {"opencl", print::describe_opencl, print::opencl_source, nullptr},
      {"wgsl", print::describe_wgsl, print::baseline_wgsl_source, nullptr},
      {"metal", print::describe_metal, print::metal_source, nullptr},
      {"vulkan", print::describe_vulkan, print::vulkan_source, nullptr},
  };
  return list;
}

}  // namespace warploom::api
