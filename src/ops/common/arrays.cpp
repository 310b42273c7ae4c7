#include "ops/common/arrays.hpp"

#include <algorithm>
#include <limits>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "runtime/access.hpp"
#include "runtime/index_dtype.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"

namespace warploom::ops {

Device common_device(std::string_view op, ArrayList arrays) {
  OptionalDevice device;
  for (const Array& array : arrays) {
    if (!array.defined()) continue;
    if (!device) device = array.device();
    require(array.device() == *device, "{}: arrays must be on one device; got {} and {}. Move one with .to(device)", op,
            *device, array.device());
  }
  require(device.has_value(), "{}: an Array was used before it was given a value", op);
  return *device;
}

void require_arithmetic(std::string_view op, Device device, DType dtype) {
  require<Unsupported>(!is_float8(dtype), "{}: does not take {}; convert it with astype", op, dtype);
  require<Unsupported>(real_dtype(dtype) != float64 || device.info().capabilities.float64,
                       "{}: {} has no {} arithmetic; convert to {} before moving the data there, or use another device",
                       op, device, dtype, is_complex(dtype) ? complex64 : float32);
}

void require_writable(std::string_view op, const Array& x) {
  require(!runtime::is_read_only(x), "{}: the array to write to is read-only", op);
  require(!runtime::overlaps_itself(x),
          "{}: the elements of the array to write to overlap each other; its shape is {} and its strides {}", op,
          x.shape(), x.strides());
}

DType index_dtype(ArrayList arrays) {
  for (const Array& array : arrays) {
    if (array.defined() && runtime::index_dtype_of(array) == int64) return int64;
  }
  return int32;
}

Array contiguous(const Array& x) { return x.is_contiguous() ? x : copy(x); }

Output::Output(std::string_view op, const Array& out, const Shape& shape, DType dtype, Device device, ArrayList inputs,
               Layout layout)
    : final_(out) {
  bool is_direct = out.defined();
  if (out.defined()) {
    require(out.shape() == shape && out.dtype() == dtype, "{}: out must be {} of shape {}; got {} of shape {}", op,
            dtype, shape, out.dtype(), out.shape());
    require(out.device() == device, "{}: arrays must be on one device; got {} and out on {}", op, device, out.device());
    require_writable(op, out);
    const auto overlaps = [&](const Array& input) { return input.defined() && runtime::may_overlap(input, out); };
    is_direct = std::none_of(inputs.begin(), inputs.end(), overlaps) &&
                (layout == Layout::any || (out.is_contiguous() && runtime::alignment(out) >= 16));
  }
  element_count(op, shape);
  array_ = is_direct ? out : runtime::empty_strided(shape, row_major_strides(shape), dtype, device);
}

Array Output::finish() const {
  // Host code and tensor maps write without saying so.
  runtime::note_write(array_);
  return !final_.defined() || &final_.view() == &array_.view() ? array_ : copy(array_, {.out = final_});
}

}  // namespace warploom::ops
