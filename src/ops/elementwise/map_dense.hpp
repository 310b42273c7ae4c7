#pragma once

#include <mutex>
#include <vector>

#include "ops/elementwise/map_plan.hpp"

namespace warploom::ops {

/// The short way for the commonest call: aligned, row-major arrays of one shape. Its plan depends on dtypes alone, so
/// its kernel is remembered, and a small call costs little more than the driver's launch.
class DenseMaps {
 public:
  /// As `map`; or does nothing and returns no array, if the call is of another kind.
  Array try_map(const ElementFunction& function, std::span<const Operand> inputs, const Array& out);

 private:
  struct Entry {
    Device device;
    /// A byte for each operand.
    std::uint64_t types;
    DType result_dtype;
    Tiling tiling;
    /// The device's cache owns it, and may let it go.
    std::weak_ptr<const runtime::CompiledKernel> kernel;
  };
  struct Found {
    DType result_dtype;
    DenseKernel kernel;
  };

  Found find(const ElementFunction& function, std::span<const Operand> inputs, Device device);

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace warploom::ops
