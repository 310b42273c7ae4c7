#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "warploom/array.hpp"

// What lies behind an Array, for ops and the faces.
namespace warploom::runtime {

class Storage;

struct View {
  std::shared_ptr<Storage> storage;
  Context* context = nullptr;
  DType dtype = float32;
  Shape shape;
  Strides strides;
  std::int64_t size = 0;
  // In bytes from the start of the storage: the first element, and the range [begin, end) that holds them all.
  std::int64_t offset = 0;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// A fresh array whose non-negative strides are given.
/// For an op's result, which it writes whole: in a capture, it may take the memory of an earlier one.
Array empty_strided(const Shape& shape, const Strides& strides, DType dtype, Device device);

/// Another view of x's storage, starting `offset` elements from x's first. Refuses one that leaves the storage.
Array as_strided(const Array& x, const Shape& shape, const Strides& strides, std::int64_t offset = 0);
/// As `as_strided`, with another dtype, in whose elements the strides count.
Array reinterpret(const Array& x, DType dtype, const Shape& shape, const Strides& strides,
                  std::int64_t byte_offset = 0);
/// The strides with which x reads as `shape` in row-major order, if any do.
std::optional<Strides> reshaped_strides(const Array& x, const Shape& shape);

/// The greatest power of two, up to 256, that divides the first element's address.
int alignment(const Array& x);
/// Whether their byte ranges meet, also where they borrow the same memory separately.
bool may_overlap(const Array& a, const Array& b);
/// Whether they are the same elements in the same order, of the same size.
bool same_elements(const Array& a, const Array& b);
/// Whether two indices may name one element, as in a broadcast or a sliding window.
bool overlaps_itself(const Array& x);
bool is_read_only(const Array& x);

/// For a contiguous array. Ordered like a launch; the bytes may be reused at once.
void upload(const Array& destination, std::span<const std::byte> bytes);
/// For a contiguous array. Waits.
void download(const Array& source, std::span<std::byte> bytes);

/// A one-element int32 array. If a kernel stores 1 there, the next wait on the device throws InvalidArgument(message).
Array fault_flag(Device device, std::string_view message);

}  // namespace warploom::runtime
