#pragma once

#include <string>

#include "ir/ir.hpp"
#include "warploom/device.hpp"

namespace warploom::print {

/// Metal Shading Language 2.3, or 3.1 for products of bfloat16.
std::string metal_source(const ir::Kernel& kernel, const DeviceInfo& device);
/// An Apple GPU.
DeviceInfo describe_metal(std::string_view architecture);

}  // namespace warploom::print
