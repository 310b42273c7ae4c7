#pragma once

#include "core/shape.hpp"
#include "ops/common/layout.hpp"
#include "ops/elementwise/map.hpp"

namespace warploom::runtime {
struct CompiledKernel;
}

namespace warploom::ops {

/// A checked, non-empty elementwise call whose outputs do not overlap its inputs harmfully.
struct MapProblem {
  std::string_view op;
  Device device;
  const kernel::Function& function;
  std::span<const Operand> inputs;
  /// The outputs, then the arrays among the inputs.
  std::vector<Array> arrays;
  /// Of `arrays`, merged, in the first output's memory order.
  Layout layout;
  DType index_dtype = int32;

  int output_count() const { return static_cast<int>(function.result_types().size()); }
  std::vector<DType> dtypes() const;
};

/// Declares the parameters that every elementwise kernel starts with, and applies the function.
class MapOperands {
 public:
  /// `dtypes` are those of MapProblem's arrays.
  MapOperands(const kernel::Function& function, const std::vector<DType>& dtypes);
  static kernel::Arguments arguments(const MapProblem& problem);

  int output_count() const { return static_cast<int>(function_.result_types().size()); }
  const kernel::Buffer& buffer(int array) const { return buffers_[array]; }

  /// `elements[array]` holds some elements of each input; fills in as many of each output.
  void compute(std::vector<kernel::Exprs>& elements, int count) const;

 private:
  const kernel::Function& function_;
  std::vector<kernel::Buffer> buffers_;
  /// One for each argument of the function; undefined for arrays.
  kernel::Exprs numbers_;
};

/// Elements that a thread should move at a time, if alignment allows.
int preferred_width(const DeviceInfo& device, std::span<const DType> dtypes);
/// Whether every position names the same element.
bool is_still(const Strides& strides);
/// Whether `width` elements along `axis` of an array can always be moved in one access.
bool allows_vectors(const MapProblem& problem, int array, int axis, int width);

/// Whether compilers would take seconds over several copies of it, so that a kernel should have just one.
inline bool is_long(const kernel::Function& function) { return function.instruction_count() > 1000; }

void launch_streaming(const MapProblem& problem);

/// How the streaming kernel covers its elements: whole tiles first, and then one element for each thread.
struct Tiling {
  int threads;
  int tile;
  std::int64_t whole_tiles(std::int64_t length) const { return length / tile; }
  std::int64_t workgroups(std::int64_t length) const { return length / tile + ceil_div(length % tile, threads); }
};

/// The streaming kernel for aligned, row-major arrays of one shape. It takes the arrays, the numbers, the length and
/// the count of whole tiles.
struct DenseKernel {
  std::shared_ptr<const runtime::CompiledKernel> compiled;
  Tiling tiling;
};
DenseKernel dense_kernel(std::string_view op, Device device, const kernel::Function& function,
                         const std::vector<DType>& dtypes);

bool fits_slabs(const MapProblem& problem, const DeviceInfo& device);
void launch_slabs(const MapProblem& problem);

/// The axis along which some input is contiguous while the output is not, or -1.
int transposed_axis(const MapProblem& problem);
bool fits_tiles(const MapProblem& problem, const DeviceInfo& device);
void launch_tiled(const MapProblem& problem);

/// For any number of arrays. Its scratch, of `packed_bytes`, must fit one binding and have int32 indices.
void launch_packed(const MapProblem& problem);
std::int64_t packed_bytes(const MapProblem& problem);

}  // namespace warploom::ops
