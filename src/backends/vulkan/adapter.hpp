#pragma once

#include <optional>
#include <set>

#include "backends/bindings.hpp"
#include "backends/vulkan/api.hpp"
#include "print/spirv.hpp"

namespace warploom::backends::vulkan {

/// A physical device, and what we use of it.
struct Adapter {
  Object instance = nullptr;
  Object handle = nullptr;
  PhysicalDeviceProperties properties{};
  PhysicalDeviceMemoryProperties memory{};
  std::set<std::string> extensions;
  u32 queue_family = 0;
  std::int64_t largest_allocation = 0;
  DeviceInfo info;
  print::SpirvFeatures features;
};

/// Discrete GPUs, integrated ones, then software. Throws Unsupported if none has Vulkan 1.1 and a compute queue.
std::vector<Adapter> find_adapters();

/// An opened adapter. Like a Device, it lives as long as the process.
struct OpenDevice {
  explicit OpenDevice(const Adapter& physical);

  const Adapter& adapter;
  Object handle = nullptr;
  Object queue = nullptr;
  /// Null without `pointers`.
  GetBufferDeviceAddressKHR get_buffer_address = nullptr;
};

}  // namespace warploom::backends::vulkan
