#pragma once

#include "runtime/driver.hpp"

namespace warploom::runtime {

/// Stands in for a vendor's driver in a forked child, where that one would hang for want of its threads. It refuses
/// all work, and says why.
std::unique_ptr<Driver> make_forked_driver(const std::string& device, const DeviceInfo& info);

}  // namespace warploom::runtime
