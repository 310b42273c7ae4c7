#pragma once

#include <cstdint>
#include <string_view>

#include "warploom/kernel/collectives.hpp"
#include "warploom/kernel/language.hpp"

// Matrices of vectors, as the search kernels read them.
namespace warploom::ops::search {

using namespace kernel;

enum class Metric : std::uint8_t { l2, sqeuclidean, dot, cosine, hamming };

Metric parse_metric(std::string_view op, std::string_view name);
constexpr bool is_distance(Metric metric) { return metric != Metric::dot && metric != Metric::cosine; }
/// Both Euclidean distances rank alike, and so share their kernels.
constexpr Metric ranking_of(Metric metric) { return metric == Metric::l2 ? Metric::sqeuclidean : metric; }

/// Refuses what is not a matrix of floats or 8-bit integers, or with `or_vector` one vector, that the device can
/// search.
void require_vectors(std::string_view op, std::string_view name, const Array& x, bool or_vector);
void require_dimension(std::string_view op, std::string_view name, const Array& x, std::int64_t dimension);
/// Refuses dtypes that this metric cannot compare exactly at this dimension, or that the device cannot compute with.
void require_comparable(std::string_view op, Device device, Metric metric, DType queries, DType base,
                        std::int64_t dimension);
DType score_dtype(DType queries, DType base);
/// What the terms of a score are added up in: int32, which is exact, if both sides are integers.
DType sum_dtype(Metric metric, DType queries, DType base);
/// Packed bits, [rows, bytes], as [rows, 8 * bytes] zeros and ones, whose squared distances are the Hamming distances.
Array unpack_bits(const Array& packed, DType dtype);
/// A vector as a matrix of one row.
Array as_matrix(const Array& x);
/// A matrix as a batch of one, which is how the main loops take their operands.
Array as_batch(const Array& x);

/// The most rows, this many elements apart, that one kernel can take with int32 offsets.
std::int64_t rows_within_reach(const DeviceInfo& device, std::int64_t stride, DType dtype);

/// How a team of threads reads a row, and so the order of every sum along it. It depends only on the device, the dtype
/// and the dimension.
struct RowWalk {
  DType dtype = float32;
  /// Neighbours that a thread loads at once. It divides the dimension.
  int vector = 1;
  int team = 1;
  /// Rows that a team reads together; no more than it has members.
  int rows = 1;
  /// Of the workgroup, which has no bearing on the sums.
  int threads = 256;
  auto operator<=>(const RowWalk&) const = default;

  static RowWalk of(const Array& x);
  int rows_per_pass() const { return threads / team * rows; }
  /// The starts of this thread's vectors.
  [[nodiscard]] Loop columns(const Expr& dimension) const;
  Exprs load(const Buffer& x, const Expr& offset, DType as) const;
  /// Member i of a team finishes its row i. This picks that from each `values[row * count + position]`.
  Expr own(const Exprs& values, int count = 1, int position = 0) const;
};

/// x, or a row-major copy if vectors of this many elements cannot be loaded from it.
Array walkable(const Array& x, int vector);
/// The stride between rows, as a kernel's argument.
inline std::int64_t row_stride(const Array& x) { return x.shape(0) > 1 ? x.stride(0) : 0; }

}  // namespace warploom::ops::search
