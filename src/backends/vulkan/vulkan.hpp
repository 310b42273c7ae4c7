#pragma once

#include "runtime/driver.hpp"

// adapter.cpp finds devices and what they have, and vulkan.cpp is their Driver. It records launches and transfers
// (commands.cpp) into batches (queue.cpp). Kernels come from print/spirv.hpp.
namespace warploom::backends::vulkan {

runtime::Drivers discover();

}  // namespace warploom::backends::vulkan
