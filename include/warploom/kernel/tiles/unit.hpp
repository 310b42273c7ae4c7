#pragma once

#include <compare>

#include "warploom/device.hpp"

namespace warploom::kernel::tiles {

/// Names one of a device's matrix units, or its plain multiply-adds, in a form that can be part of a kernel's Spec.
struct Unit {
  /// Of the operands.
  DType dtype = float16;
  /// In the device's `matrix_units`; negative for multiply-adds.
  int index = -1;
  auto operator<=>(const Unit&) const = default;

  /// The fastest for operands of int8, float16, bfloat16, float32 or float64. A matrix unit rounds float32 to tf32, so
  /// that dtype gets one only with `allow_tf32`.
  static Unit best(const DeviceInfo& device, DType dtype, bool allow_tf32 = false);

  bool is_hardware() const { return index >= 0; }
  /// Whether four subgroups can drive it together, straight from shared memory, as with Hopper's wgmma.
  bool has_warpgroups(const DeviceInfo& device) const {
    return is_hardware() && is_half(dtype) && device.capabilities.warpgroup_mma;
  }
  const MatrixUnit& on(const DeviceInfo& device) const;
};

}  // namespace warploom::kernel::tiles
