#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/ir.hpp"
#include "warploom/device.hpp"

// Writes a kernel as SPIR-V for Vulkan. In spirv/, kernel.cpp lays out control flow, values.cpp, memory.cpp and
// variables.cpp spell instructions, and module.cpp encodes them.
namespace warploom::print {

/// The execution modes to ask for, for floats of one width.
struct FloatControls {
  bool keeps_special_values = false;
  bool keeps_subnormals = false;
  bool rounds_to_even = false;
};

/// What a device has beyond Vulkan 1.1's minimum and beyond its DeviceInfo, whose `pointers` means buffer addresses.
struct SpirvFeatures {
  bool version_1_4 = false;
  bool int64 = false;
  bool storage_8bit = false;
  bool storage_16bit = false;
  bool float16 = false;
  bool vulkan_memory_model = false;
  /// Shared arrays can be given offsets, and so be read in several widths.
  bool explicit_shared_layout = false;
  /// A pipeline can ask that all its subgroups be full, and of DeviceInfo's width.
  bool full_subgroups = false;
  FloatControls controls_16, controls_32, controls_64;
  int push_constant_bytes = 128;
};

/// How a kernel takes its arguments: in one block, which starts with the header below. An array is there as its address
/// or, without addresses, as the uint32 offset of its first element in a storage buffer binding.
struct SpirvInterface {
  struct Header {
    /// A long launch is several dispatches.
    std::uint32_t first_group;
    std::uint32_t group_count;
    /// A number that the compiler cannot know.
    std::uint32_t zero;
  };
  struct Slot {
    int position;
    DType dtype;
    /// Of an array without an address; else -1.
    int binding;
  };

  SpirvInterface(const ir::Kernel& kernel, const DeviceInfo& device, const SpirvFeatures& features);

  /// One for each parameter.
  std::vector<Slot> slots;
  int block_bytes = 0;
  /// The block is a uniform buffer at binding 0 if it is too large for push constants.
  bool is_pushed = true;
  /// The pipeline must ask for DeviceInfo's subgroup width, where it can.
  bool uses_subgroups = false;
  /// And for full subgroups.
  bool fills_subgroups = false;
};

/// Its entry point is `entry_point(kernel)`.
std::vector<std::uint32_t> spirv_binary(const ir::Kernel& kernel, const DeviceInfo& device,
                                        const SpirvFeatures& features);
/// The same module, as text that spirv-as reads.
std::string spirv_assembly(const ir::Kernel& kernel, const DeviceInfo& device, const SpirvFeatures& features);

/// The offline target: "typical", a recent NVIDIA GPU, by default; or "baseline", the least that Vulkan 1.1 allows.
DeviceInfo describe_vulkan(std::string_view architecture);
std::string vulkan_source(const ir::Kernel& kernel, const DeviceInfo& device);

}  // namespace warploom::print
