#pragma once

#include "runtime/driver.hpp"

namespace warploom::backends::hip {

runtime::Drivers discover();

/// A typical device of an architecture such as "gfx90a"; gfx942 if that is empty.
DeviceInfo describe(std::string_view architecture);
/// Returns hipRTC's log.
std::string compile_offline(const std::string& source, const DeviceInfo& device);

}  // namespace warploom::backends::hip
