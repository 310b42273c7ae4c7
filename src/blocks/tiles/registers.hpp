#pragma once

#include "warploom/kernel/tiles/unit.hpp"

namespace warploom::kernel::tiles {

/// Whether a plan should give each thread few sums. Software drivers and the interpreter take seconds to compile many.
/// An opaque unit that is no faster than multiply-adds, such as Apple's, gains nothing from a large tile, and Apple's
/// threads have only 128 registers.
inline bool wants_few_sums(const DeviceInfo& device, Unit unit) {
  const MatrixUnit& hardware = unit.on(device);
  return !device.is_gpu || (hardware.kind == MatrixUnit::Kind::opaque && hardware.speedup <= 1);
}

}  // namespace warploom::kernel::tiles
