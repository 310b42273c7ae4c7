#include "runtime/view.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/overflow.hpp"
#include "core/require.hpp"
#include "core/shape.hpp"
#include "runtime/access.hpp"
#include "runtime/context.hpp"
#include "runtime/recording.hpp"

namespace warploom {
namespace runtime {
namespace {

/// Sets size, begin and end from the rest.
void measure(View& view) {
  require(view.strides.size() == view.shape.size(), "shape {} needs one stride for each axis; got {}", view.shape,
          view.strides);
  view.size = element_count("array", view.shape);
  view.begin = view.end = view.offset;
  if (view.size == 0) return;
  view.end += itemsize(view.dtype);
  for (int axis = 0; axis < view.shape.size(); ++axis) {
    std::int64_t reach = view.strides[axis];
    std::int64_t& edge = view.strides[axis] < 0 ? view.begin : view.end;
    const bool fits = try_multiply(reach, (view.shape[axis] - 1) * itemsize(view.dtype)) && try_add(edge, reach);
    require(fits, "shape {} with strides {} overflows", view.shape, view.strides);
  }
}

std::shared_ptr<View> make_view(Context& context, DType dtype, const Shape& shape, const Strides& strides,
                                std::int64_t offset) {
  auto view = std::make_shared<View>(View{nullptr, &context, dtype, shape, strides, 0, offset});
  measure(*view);
  return view;
}

/// Where the storage starts, on a scale that holds for every array of its device.
std::intptr_t base_address(const View& view) {
  return view.context->info().capabilities.pointers ? reinterpret_cast<std::intptr_t>(view.storage->allocation().handle)
                                                    : 0;
}

/// In a capture, a temporary may take the memory of an earlier one.
Array allocate(const Shape& shape, const Strides& strides, DType dtype, Device device, bool is_temporary) {
  Context& context = device.context();
  std::shared_ptr<View> view = make_view(context, dtype, shape, strides, 0);
  Recording* const recording = Recording::current();
  view->storage = recording != nullptr && is_temporary ? recording->allocate(context, view->end)
                                                       : std::make_shared<Storage>(context, view->end);
  if (recording != nullptr) {
    view->storage->unwritten_bytes = view->end;
    // This also keeps it: handed out again, the memory could be given values that a replay would overwrite.
    recording->add_allocation(view->storage);
  }
  return Array(std::move(view));
}

}  // namespace

Array empty_strided(const Shape& shape, const Strides& strides, DType dtype, Device device) {
  return allocate(shape, strides, dtype, device, true);
}

Array as_strided(const Array& x, const Shape& shape, const Strides& strides, std::int64_t offset) {
  return reinterpret(x, x.dtype(), shape, strides, offset * itemsize(x.dtype()));
}

Array reinterpret(const Array& x, DType dtype, const Shape& shape, const Strides& strides, std::int64_t byte_offset) {
  const View& source = x.view();
  std::shared_ptr<View> view = make_view(*source.context, dtype, shape, strides, source.offset + byte_offset);
  if (view->size == 0) view->offset = view->begin = view->end = 0;
  require(view->begin >= 0 && view->end <= source.storage->allocation().bytes,
          "a view of shape {} with strides {} reaches outside its array", shape, strides);
  view->storage = source.storage;
  return Array(std::move(view));
}

std::optional<Strides> reshaped_strides(const Array& x, const Shape& shape) {
  Strides strides = row_major_strides(shape);
  if (x.size() <= 1) return strides;
  // From the last axis, hand each run of axes that are contiguous with each other to the new axes that cover it.
  int from = x.ndim() - 1;
  std::int64_t left = 1;
  std::int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    while (left % shape[axis] != 0) {
      while (x.shape()[from] == 1) --from;
      if (left == 1) stride = x.strides()[from];
      if (x.strides()[from] != stride * left) return std::nullopt;
      left *= x.shape()[from--];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return strides;
}

int alignment(const Array& x) {
  const std::intptr_t address = (base_address(x.view()) + x.view().offset) | 256;
  return static_cast<int>(address & -address);
}

bool may_overlap(const Array& a, const Array& b) {
  const View& x = a.view();
  const View& y = b.view();
  if (x.context != y.context || x.size == 0 || y.size == 0) return false;
  // Two storages may have borrowed one of the driver's buffers.
  const bool share_buffer = x.storage->allocation().handle == y.storage->allocation().handle;
  if (!share_buffer && !x.context->info().capabilities.pointers) return false;
  const std::intptr_t gap = base_address(y) - base_address(x);
  return x.begin < y.end + gap && y.begin + gap < x.end;
}

bool same_elements(const Array& a, const Array& b) {
  const View& x = a.view();
  const View& y = b.view();
  if (!may_overlap(a, b) || base_address(x) + x.offset != base_address(y) + y.offset) return false;
  if (itemsize(x.dtype) != itemsize(y.dtype) || x.shape != y.shape) return false;
  for (int axis = 0; axis < x.shape.size(); ++axis) {
    if (x.shape[axis] > 1 && x.strides[axis] != y.strides[axis]) return false;
  }
  return true;
}

bool overlaps_itself(const Array& x) {
  const View& view = x.view();
  if (view.size <= 1) return false;
  // Safe if each axis steps over all that the axes with smaller steps reach.
  for (int axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] == 1) continue;
    const std::int64_t step = std::abs(view.strides[axis]);
    std::int64_t reach = 0;
    for (int other = 0; other < view.shape.size(); ++other) {
      const std::int64_t other_step = std::abs(view.strides[other]);
      if (other != axis && other_step <= step) reach += other_step * (view.shape[other] - 1);
    }
    if (reach >= step) return true;
  }
  return false;
}

bool is_read_only(const Array& x) { return x.view().storage->is_read_only(); }

void upload(const Array& destination, std::span<const std::byte> bytes) {
  const View& view = destination.view();
  ensure(destination.is_contiguous() && std::ssize(bytes) == destination.nbytes(),
         "upload takes a whole contiguous array");
  if (bytes.empty()) return;
  note_use(*view.storage, true);
  view.context->driver().upload(view.storage->allocation(), view.offset, bytes);
  view.storage->unwritten_bytes = 0;
  if (Recording* recording = Recording::current()) recording->add_upload(destination, bytes);
}

void download(const Array& source, std::span<std::byte> bytes) {
  const View& view = source.view();
  ensure(source.is_contiguous() && std::ssize(bytes) == source.nbytes(), "download takes a whole contiguous array");
  if (bytes.empty()) return;
  refuse_while_recording("read an array, since its kernels have not run");
  note_read(source);
  view.context->driver().download(view.storage->allocation(), view.offset, bytes);
  view.context->after_wait();
}

}  // namespace runtime

const runtime::View& Array::view() const {
  require(view_ != nullptr, "an Array was used before it was given a value");
  return *view_;
}

const Shape& Array::shape() const { return view().shape; }
std::int64_t Array::shape(int axis) const { return shape()[normalize_axis("shape", axis, ndim())]; }
const Strides& Array::strides() const { return view().strides; }
std::int64_t Array::stride(int axis) const { return strides()[normalize_axis("stride", axis, ndim())]; }
std::int64_t Array::size() const { return view().size; }
DType Array::dtype() const { return view().dtype; }
Device Array::device() const { return Device(*view().context); }

bool Array::is_contiguous() const {
  const runtime::View& v = view();
  std::int64_t expected = 1;
  for (int axis = v.shape.size() - 1; axis >= 0 && v.size > 0; --axis) {
    if (v.shape[axis] != 1 && v.strides[axis] != expected) return false;
    expected *= v.shape[axis];
  }
  return true;
}

void* Array::data_ptr() const {
  require<Unsupported>(device().info().capabilities.pointers, "data_ptr: arrays on {} have no address", device());
  return static_cast<std::byte*>(view().storage->allocation().handle) + view().offset;
}

Array empty(const Shape& shape, const CreationOptions& options) {
  element_count("empty", shape);
  // What is put in it may have to last between replays.
  return runtime::allocate(shape, row_major_strides(shape), options.dtype.value_or(default_dtype()),
                           options.device ? *options.device : default_device(), false);
}

Array from_pointer(void* pointer, const Shape& shape, DType dtype, Device device, BorrowOptions options) {
  require<Unsupported>(device.info().capabilities.pointers, "from_pointer: arrays on {} have no address", device);
  const bool is_empty = element_count("from_pointer", shape) == 0;
  require(pointer != nullptr || is_empty, "from_pointer: the pointer is null, and shape {} is not empty", shape);
  // A GPU moves a complex number in one access, whereas NumPy aligns it only as its parts.
  const int needed = itemsize(device.info().capabilities.host_memory ? real_dtype(dtype) : dtype);
  require(reinterpret_cast<std::uintptr_t>(pointer) % needed == 0 || is_empty,
          "from_pointer: {} data must be aligned to {} bytes; got {}", dtype, needed,
          static_cast<const void*>(pointer));
  auto view = runtime::make_view(device.context(), dtype, shape, options.strides.value_or(row_major_strides(shape)), 0);
  const runtime::Allocation whole{static_cast<std::byte*>(pointer) + view->begin, view->end - view->begin};
  view->offset = -view->begin;
  view->begin = 0;
  view->end = whole.bytes;
  view->storage =
      std::make_shared<runtime::Storage>(device.context(), whole, std::move(options.deleter), options.read_only);
  return Array(std::move(view));
}

}  // namespace warploom
