#pragma once

#include <fmt/core.h>

#include <string>

namespace warploom::backends {

/// For DeviceInfo::pci_address.
inline std::string pci_address(unsigned domain, unsigned bus, unsigned device) {
  return fmt::format("{:04x}:{:02x}:{:02x}", domain, bus, device);
}

}  // namespace warploom::backends
