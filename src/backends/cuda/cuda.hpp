#pragma once

#include "runtime/driver.hpp"

namespace warploom::backends::cuda {

runtime::Drivers discover();

/// A typical device of an architecture such as "sm_80"; an H100 if that is empty.
DeviceInfo describe(std::string_view architecture);
/// Returns the log of NVRTC and ptxas, with each kernel's registers and spills.
std::string compile_offline(const std::string& source, const DeviceInfo& device);

}  // namespace warploom::backends::cuda
