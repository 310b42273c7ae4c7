// What an Array does that needs a kernel or the default device.
#include "warploom/array.hpp"

#include <algorithm>

#include "core/element.hpp"
#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/views.hpp"

namespace warploom {

Array empty_like(const Array& x, const CreationOptions& options) {
  return empty(x.shape(), {options.dtype.value_or(x.dtype()), options.device.value_or(x.device())});
}

Array reshape(const Array& x, const Shape& shape) {
  Shape resolved = shape;
  std::int64_t* unknown = std::find(resolved.begin(), resolved.end(), -1);
  require(std::count(shape.begin(), shape.end(), -1) <= 1, "reshape: only one length may be -1; got {}", shape);
  if (unknown != resolved.end()) {
    *unknown = 1;
    const std::int64_t known = element_count("reshape", resolved);
    require(known != 0, "reshape: the -1 in {} could be any length", shape);
    *unknown = x.size() / known;
  }
  require(element_count("reshape", resolved) == x.size(),
          "reshape: shape {} has {} elements, which do not fill shape {}", x.shape(), x.size(), shape);
  if (const std::optional<Strides> strides = runtime::reshaped_strides(x, resolved))
    return runtime::as_strided(x, resolved, *strides);
  return runtime::as_strided(copy(x), resolved, row_major_strides(resolved));
}

Array Array::from_bytes(std::span<const std::byte> bytes, const Shape& shape, DType dtype, OptionalDevice device) {
  const std::int64_t needed = element_count("Array", shape) * itemsize(dtype);
  require(std::ssize(bytes) == needed, "Array: shape {} of {} takes {} bytes; got {}", shape, dtype, needed,
          bytes.size());
  Array array = empty(shape, {dtype, device});
  runtime::upload(array, bytes);
  return array;
}

void Array::assign(const Array& source) const { copy(source, {.out = *this}); }

void Array::assign(Scalar value) const { fill(*this, value); }

Array Array::astype(DType to) const {
  return to == dtype() ? *this : copy(*this, {.out = empty_like(*this, {.dtype = to})});
}

Array Array::to(Device target) const {
  if (target == device()) return *this;
  const Array source = ops::contiguous(*this);
  Array moved = empty_like(source, {.device = target});
  // In pieces, so that the host never holds a second copy of a large array.
  constexpr std::int64_t piece = std::int64_t{64} << 20;
  std::vector<std::byte> host;
  for (std::int64_t start = 0; start < nbytes(); start += piece) {
    host.resize(std::min(piece, nbytes() - start));
    runtime::download(runtime::reinterpret(source, uint8, {std::ssize(host)}, {1}, start), host);
    runtime::upload(runtime::reinterpret(moved, uint8, {std::ssize(host)}, {1}, start), host);
  }
  return moved;
}

void Array::copy_to_host(std::span<std::byte> destination) const {
  require(std::ssize(destination) == nbytes(), "copy_to_host: shape {} of {} takes {} bytes; got {}", shape(), dtype(),
          nbytes(), destination.size());
  runtime::download(ops::contiguous(*this), destination);
}

Scalar Array::item() const {
  require(size() == 1, "item: the array must have one element; got shape {}", shape());
  std::byte element[16];
  copy_to_host(std::span(element, itemsize(dtype())));
  return read_element(element, dtype());
}

}  // namespace warploom
