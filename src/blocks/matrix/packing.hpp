#pragma once

#include "warploom/kernel/matrix/strided.hpp"

// Copies of operands in the forms that tensor cores take. An operand is an Array of four axes, [outer batch, inner
// batch, lines, k]. A copy has length 1 on each batch axis where the operand is broadcast.
namespace warploom::kernel::matrix {

/// Whether x is dense along that axis, and its address and other strides are positive multiples of 16 bytes, but for
/// batch strides of 0.
bool is_packed(const Array& x, Along along);

/// A view of x with length 1 on the batch axes whose stride is 0.
Array without_broadcast(const Array& x);

/// The axis along which x is cheapest to read.
Along nearest_axis(const Array& x);

/// Describes x with vectors of this many elements or of one, so that few kernels serve all shapes.
MatrixSpec whole_vectors_or_none(const Array& x, int vector);

struct Packing {
  Along along = Along::k;
  /// Splits each float32 into three bfloat16 of falling size, whose sum it is. They are interleaved with the outer
  /// batch: plane p of batch i is at 3 * i + p. The sum is exact down to 2^-110, and NaN for what rounds to infinity.
  bool split = false;
  /// A complex operand becomes a real one with two k for each, the real and the imaginary part. Along lines they are
  /// two lines. If it is `expanded` it also has two lines for each, along either axis: their products with a complex
  /// operand that is not expanded are the real and the imaginary part of the complex product.
  bool expanded = false;
  /// Copies it even if it is packed already, and lengthens its rows with zeros to a multiple of 32 bytes.
  bool padded = false;
  auto operator<=>(const Packing&) const = default;
};

inline constexpr int split_planes = 3;

/// x in that form, and packed: x itself or a view of it where that will do.
Array pack(const Array& x, const Packing& packing);

}  // namespace warploom::kernel::matrix
