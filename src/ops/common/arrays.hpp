#pragma once

#include <initializer_list>
#include <string_view>

#include "warploom/array.hpp"

// What most ops do with their arrays before planning. `op` names the caller in error messages, and undefined arrays in
// a list are passed over.
namespace warploom::ops {

using ArrayList = std::initializer_list<Array>;

/// The one device that they all lie on.
Device common_device(std::string_view op, ArrayList arrays);

/// Refuses float64 and complex128 on a device without them, naming the remedy.
void require_arithmetic(std::string_view op, Device device, DType dtype);

/// Refuses an array that is read-only or whose elements overlap each other.
void require_writable(std::string_view op, const Array& x);

/// int32 if every size and offset in these arrays, plus a margin of 2^24 for partial tiles, fits it; else int64.
DType index_dtype(ArrayList arrays);

/// x itself if it is row-major, else a row-major copy.
Array contiguous(const Array& x);

/// Where an op's kernels write: the caller's `out` where that is safe, else a fresh array that `finish` copies to it.
///
///     Output result("softmax", options.out, x.shape(), x.dtype(), device, {x}, Output::Layout::row_major);
///     launch(..., {x, result.array()});
///     return result.finish();
class Output {
 public:
  /// What the kernels can write to. `row_major` is also aligned to 16 bytes.
  enum class Layout : std::uint8_t { any, row_major };

  /// `out`, if defined, must have this shape, dtype and device. It is not written directly if it overlaps an input.
  Output(std::string_view op, const Array& out, const Shape& shape, DType dtype, Device device, ArrayList inputs,
         Layout layout);
  const Array& array() const { return array_; }
  Array finish() const;

 private:
  Array array_;
  Array final_;
};

}  // namespace warploom::ops
