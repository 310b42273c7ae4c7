#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

namespace warploom::backends {

/// The vendor ids that drivers report.
enum Vendor : std::uint16_t { nvidia = 0x10de, intel = 0x8086 };

/// For DeviceInfo::pci_address.
inline std::string pci_address(unsigned domain, unsigned bus, unsigned device) {
  return fmt::format("{:04x}:{:02x}:{:02x}", domain, bus, device);
}

}  // namespace warploom::backends
