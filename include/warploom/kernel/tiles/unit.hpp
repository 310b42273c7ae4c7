#pragma once

#include <compare>

#include "warploom/device.hpp"

namespace warploom::kernel::tiles {

/// Names one of a device's matrix units, or its plain multiply-adds, in a form that can be part of a kernel's Spec.
struct Unit {
  /// The threads that share a block of multiply-adds, and the neighbouring rows and columns that each takes of it. A
  /// patch of 4 by 8 reads either operand in one pass over the banks.
  struct Patch {
    int down = 4, across = 8;
    int row_run = 1, column_run = 1;
    auto operator<=>(const Patch&) const = default;
  };

  /// Of the operands.
  DType dtype = float16;
  /// In the device's `matrix_units`; negative for multiply-adds.
  int index = -1;
  /// Set by `with_layouts`.
  const MatrixUnit* learned = nullptr;
  Patch patch{};
  auto operator<=>(const Unit&) const = default;

  /// The fastest for operands of int8, float16, bfloat16, float32 or float64. A matrix unit rounds float32 to tf32, so
  /// that dtype gets one only with `allow_tf32`.
  static Unit best(const DeviceInfo& device, DType dtype, bool allow_tf32 = false);
  /// For any dtype. Their tiles hold its compute dtype.
  static Unit multiply_adds(const DeviceInfo& device, DType dtype);

  /// An opaque unit with its layouts, if the device can be asked for them and they suit Fragments; else this unit as it
  /// is. Its sums then need no shared memory to become a Fragment, nor a Fragment to be multiplied. The first call for
  /// a device and driver runs a small kernel, and waits for it.
  Unit with_layouts(Device device) const;

  bool is_hardware() const { return index >= 0; }
  /// Whether four subgroups can drive it together, straight from shared memory, as with Hopper's wgmma.
  bool has_warpgroups(const DeviceInfo& device) const {
    return is_hardware() && is_half(dtype) && device.capabilities.warpgroup_mma;
  }
  const MatrixUnit& on(const DeviceInfo& device) const;
};

}  // namespace warploom::kernel::tiles
