#pragma once

#include <algorithm>
#include <functional>
#include <string_view>

#include "blocks/matrix/epilogue.hpp"
#include "warploom/matmul.hpp"

// The one problem to which matmul, gemm, gemv, dot and vecdot come down, and the variants that solve it.
namespace warploom::ops::products {

using kernel::matrix::Finish;

/// out[row, column] = finish(sum over k of a[row, k] * b[column, k]), for a batch. Every array has two batch axes in
/// front, of the same lengths, and `out` is not empty and overlaps no input, unless it is `finish.c` itself.
struct Product {
  Array a;
  Array b;
  Array out;
  Finish finish{};
  Precision precision = Precision::highest;
  bool conjugate_a = false;

  /// That of both operands, unless they are reals of different widths.
  DType dtype() const { return promote_types(a.dtype(), b.dtype()); }
  bool is_mixed() const { return a.dtype() != b.dtype(); }
  /// With copies of the operands that have another dtype than this one.
  Product converted(DType dtype) const;
  DType sum_dtype() const { return compute_dtype(dtype()); }
  Device device() const { return out.device(); }
  std::int64_t batches() const { return out.shape(0) * out.shape(1); }
  std::int64_t m() const { return out.shape(2); }
  std::int64_t n() const { return out.shape(3); }
  std::int64_t k() const { return a.shape(3); }

  /// The same result, computed as b * a.
  Product transposed() const;
  /// The part that lies in [start, stop) on one of the result's axes.
  Product sliced(int axis, std::int64_t start, std::int64_t stop) const;
  DType index_dtype() const;
  /// In the columns and k of real matrices: twice as many for a complex product that runs on tensor cores.
  kernel::matrix::GridSizes grid_sizes(bool as_real = false) const;
  /// Whether an operand's copy in the product's dtype would be read so few times that it takes most of the time.
  bool copy_dominates() const {
    return is_mixed() && std::min(m(), n()) <= 32 && (m() < n() ? b : a).dtype() != dtype();
  }
  /// The most parts into which k may be split, so that their sums take no more memory than the operands.
  std::int64_t most_parts() const;
};

/// Chooses a variant and runs it. Here the arrays may have any number of batch axes, and `out` may be empty.
void multiply(const Product& product);

/// The checks and views of `gemm`, for an op whose b, [n, anything], only `multiply` can read. It gets a as one matrix,
/// and a row-major result.
Array gemm_with(std::string_view op, const Array& a, const Array& b, const GemmOptions& options,
                const std::function<void(const Product&)>& multiply);

/// Whether its arrays lie in the host's memory, and the processor has vector instructions that we use.
bool has_host_vectors(const DeviceInfo& device);
/// For host code that multiplies one matrix. `work` gets a and the result as row-major float32, with nothing to finish.
void run_on_host(const Product& product, std::string_view name, const std::function<void(const Product&)>& work);

/// For a kernel that splits k. `launch` gets the product to compute: with several parts, its `out` has one matrix for
/// each (see TileGrid::destination) and there is nothing to finish; they are then added up in a fixed order.
void run_in_parts(const Product& product, int parts, const std::function<void(const Product&)>& launch);
/// Room for those sums, and the launch that makes the result of them.
Array allocate_parts(const Product& product, int parts);
void add_parts(const Product& product, const Array& parts);

/// A count of parts that is near `wanted`, unless another is forced.
int choose_parts(std::int64_t steps, std::int64_t wanted, std::int64_t fewest = 1);

// Variants, from the most specialised.

/// Vector code for a few rows times a 16-bit matrix, on cpu.
bool host_accepts(const Product& product, const DeviceInfo& device);
bool host_suits(const Product& product, const DeviceInfo& device);
void run_host(const Product& product);

/// OpenBLAS, on cpu.
bool blas_accepts(const Product& product, const DeviceInfo& device);
bool blas_suits(const Product& product, const DeviceInfo& device);
void run_blas(const Product& product);

/// Streams the long operand once, for a result with few rows or columns.
bool thin_accepts(const Product& product, const DeviceInfo& device);
bool thin_suits(const Product& product, const DeviceInfo& device);
void run_thin(const Product& product);

/// wgmma and TMA.
bool hopper_accepts(const Product& product, const DeviceInfo& device);
bool hopper_suits(const Product& product, const DeviceInfo& device);
void run_hopper(const Product& product);

/// Any matrix unit, through the tile layer. From sm_80 on it also has the name "ampere".
bool mma_accepts(const Product& product, const DeviceInfo& device);
bool ampere_accepts(const Product& product, const DeviceInfo& device);
bool mma_suits(const Product& product, const DeviceInfo& device);
void run_mma(const Product& product);

bool portable_accepts(const Product& product, const DeviceInfo& device);
void run_portable(const Product& product);

}  // namespace warploom::ops::products
