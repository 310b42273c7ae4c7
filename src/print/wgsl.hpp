#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/ir.hpp"
#include "warploom/device.hpp"

namespace warploom::print {

/// What an adapter does beyond WGSL's promises. The defaults rely on nothing. A device with `float64` has i64 too.
struct WgslOptions {
  /// pack2x16float rounds to even and overflows to infinity, and neither it nor its inverse flushes subnormals.
  bool exact_halves = false;
  /// A store to one component of a vector leaves the others to other threads.
  bool component_stores = false;
  /// One range of a buffer may be bound twice for writing.
  bool overlapping_bindings = false;
  /// A barrier may depend on a value that the compiler cannot prove to be uniform.
  bool trusts_uniformity = false;
};

/// The buffers that are reached through an earlier one's binding, and for each, that one. Without
/// `overlapping_bindings`, this is how a launch writes to a range that it also has under another name.
using SharedBindings = std::map<ir::Id, ir::Id>;

/// One WGSL array over a kernel's memory. Narrow elements and int64 are seen as uint32 words.
struct WgslArray {
  ir::Id memory = ir::none;
  DType scalar = uint32;
  /// Above 1, the array holds vectors.
  int lanes = 1;
  bool atomic = false;
  /// If set, the array is that memory's, and has no binding of its own.
  ir::Id shared_with = ir::none;
};

/// The scalar through which WGSL reaches a memory of this dtype, unless it shares a binding with another dtype.
inline DType word_dtype(DType stored) { return itemsize(stored) < 4 || stored == int64 ? uint32 : stored; }

/// How a kernel's arguments reach its WGSL: binding 0 is a uniform block, and the arrays over buffers follow in order.
///
/// WGSL cannot reinterpret memory, so a buffer that needs both vectors and atomics is bound twice, or without
/// `overlapping_bindings` gives up the vectors. One that the kernel never touches is not bound.
struct WgslLayout {
  WgslLayout(const ir::Kernel& kernel, const DeviceInfo& device, const WgslOptions& options,
             const SharedBindings& shared = {});

  /// Over buffers, shared and local memory. Of a memory's two, the one of vectors is first.
  std::vector<WgslArray> arrays;

  // The uniform block starts with the uint32 count of workgroups, and a uint32 zero.
  /// For each parameter, the byte position of a scalar's bits, or of a buffer's uint32 offset in elements.
  std::vector<int> positions;
  int block_bytes = 0;
};

std::string wgsl_source(const ir::Kernel& kernel, const DeviceInfo& device, const WgslOptions& options,
                        const SharedBindings& shared = {});
inline std::string baseline_wgsl_source(const ir::Kernel& kernel, const DeviceInfo& device) {
  return wgsl_source(kernel, device, {});
}
/// A device with no more than WebGPU promises.
DeviceInfo describe_wgsl(std::string_view architecture);

/// The definition of a function that printed kernels may call, and an empty string for any other name.
std::string_view wgsl_function(std::string_view name);

}  // namespace warploom::print
