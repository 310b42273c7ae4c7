#pragma once

#include <string>

#include "ir/ir.hpp"
#include "warploom/device.hpp"

namespace warploom::print {

/// HIP C++ for hipRTC. With hipcc, include <hip/hip_runtime.h> first.
std::string hip_source(const ir::Kernel& kernel, const DeviceInfo& device);

}  // namespace warploom::print
