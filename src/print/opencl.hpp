#pragma once

#include <string>

#include "ir/ir.hpp"
#include "warploom/device.hpp"

namespace warploom::print {

/// OpenCL C 1.2. Each array is two arguments, a buffer and a byte offset, and a last argument is a uint zero.
/// Subgroup ops are NVIDIA's inline PTX, so only its devices may have a `subgroup_width`.
std::string opencl_source(const ir::Kernel& kernel, const DeviceInfo& device);
/// A modest GPU.
DeviceInfo describe_opencl(std::string_view architecture);

}  // namespace warploom::print
