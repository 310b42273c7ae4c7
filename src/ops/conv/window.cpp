#include "ops/conv/window.hpp"

#include <cstdlib>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "runtime/view.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::windows {
namespace {

/// Of a window's reach, stride and padding, so that kernels can add them to positions in int32.
constexpr std::int64_t longest_option = std::int64_t{1} << 28;

Strides image_strides(const Shape& shape, bool channels_last) {
  Strides strides = row_major_strides(shape);
  if (!channels_last) return strides;
  const int channels = shape.size() - 3;
  strides[channels] = 1;
  strides[channels + 1] = shape[channels] * shape.back();
  strides[channels + 2] = shape[channels];
  return strides;
}

}  // namespace

bool is_channels_last(const Array& x) {
  if (extent(x) == Size2d(1) || x.shape(-3) == 1 || x.stride(-3) == 0) return false;
  return std::abs(x.stride(-3)) < std::abs(x.stride(x.shape(-1) > 1 ? -1 : -2));
}

Array empty_images(const Shape& shape, bool channels_last, DType dtype, Device device) {
  return runtime::empty_strided(shape, image_strides(shape, channels_last), dtype, device);
}

void read_size(const registry::Call& call, std::string_view name, std::int64_t& size) {
  const std::vector<std::int64_t>& numbers = call.ints(name);
  require(numbers.size() == 1, "{}: {} must be one number; got {}", call.op().name(), name, numbers.size());
  size = numbers[0];
}

void read_size(const registry::Call& call, std::string_view name, Size2d& size) {
  const std::vector<std::int64_t>& numbers = call.ints(name);
  require(numbers.size() == 1 || numbers.size() == 2, "{}: {} must be one number or two; got {}", call.op().name(),
          name, numbers.size());
  size = {numbers.front(), numbers.back()};
}

Form::Form(std::string_view op, int spatial_axes, std::string_view name, const Shape& input)
    : op_(op), spatial_axes_(spatial_axes), batched_(input.size() == spatial_axes + 2), input_(input) {
  require(batched_ || input.size() == spatial_axes + 1,
          "{}: {} must be [batch, channels, {}], with or without the batch; got {}", op, name,
          spatial_axes == 1 ? "length" : "height, width", input);
  element_count(op, input);
  if (!batched_) input_.insert(0, 1);
  if (spatial_axes == 1) input_.insert(2, 1);
}

Shape Form::callers_shape(Shape images) const {
  if (spatial_axes_ == 1) images.erase(2);
  if (!batched_) images.erase(0);
  return images;
}

Array Form::as_images(const Array& x) const {
  const Array rows = spatial_axes_ == 1 ? expand_dims(x, -2) : x;
  return rows.ndim() == 4 ? rows : expand_dims(rows, 0);
}

Dims Form::shown(Size2d size) const { return spatial_axes_ == 1 ? Dims{size.width} : Dims{size.height, size.width}; }

void Form::require_well_formed(const Window& window) const {
  const auto require_range = [&](std::string_view name, Size2d size, std::int64_t least) {
    require(std::min(size.height, size.width) >= least && std::max(size.height, size.width) <= longest_option,
            "{}: {} must be from {} to 2^28; got {}", op_, name, least, shown(size));
  };
  require_range("the window's size", window.size, 1);
  require_range("stride", window.stride, 1);
  require_range("padding", window.padding, 0);
  require_range("dilation", window.dilation, 1);
  require_range("the dilated window's size", {window.reach(0), window.reach(1)}, 1);
}

Size2d Form::pad_to_same(Window& window) const {
  require_well_formed(window);
  require(window.stride == Size2d(1), "{}: padding=\"same\" needs a stride of 1; got {}", op_, shown(window.stride));
  const Size2d image{input_[2], input_[3]};
  require(image.height > 0 && image.width > 0, "{}: the input may not be empty; got {}", op_, shown(image));
  window.padding = {(window.reach(0) - 1) / 2, (window.reach(1) - 1) / 2};
  return image;
}

Size2d Form::result_extent(const Window& window, bool ceil_mode) const {
  require_well_formed(window);
  const Size2d image{input_[2], input_[3]};
  Size2d result;
  for (int axis = 0; axis < 2; ++axis) {
    const std::int64_t stride = window.stride[axis];
    const std::int64_t room =
        image[axis] + 2 * window.padding[axis] - window.reach(axis) + (ceil_mode ? stride - 1 : 0);
    require(room >= 0 && image[axis] > 0,
            "{}: the window must fit in the padded input, and that may not be empty; got a window of {} with dilation "
            "{}, and an input of {} with padding {}",
            op_, shown(window.size), shown(window.dilation), shown(image), shown(window.padding));
    result[axis] = room / stride + 1;
    if (ceil_mode && (result[axis] - 1) * stride >= image[axis] + window.padding[axis]) --result[axis];
  }
  return result;
}

Size2d Form::transposed_extent(const Window& window, Size2d output_padding) const {
  require_well_formed(window);
  const Size2d image{input_[2], input_[3]};
  Size2d result;
  for (int axis = 0; axis < 2; ++axis) {
    require(
        output_padding[axis] >= 0 && output_padding[axis] < std::max(window.stride[axis], window.dilation[axis]),
        "{}: output_padding must be from 0 to under the stride or the dilation; got {}, with stride {} and dilation {}",
        op_, shown(output_padding), shown(window.stride), shown(window.dilation));
    require(image[axis] > 0 && image[axis] <= (std::int64_t{1} << 62) / window.stride[axis],
            "{}: the input's lengths times the stride must be from 1 to 2^62; got {} and {}", op_, shown(image),
            shown(window.stride));
    result[axis] = window.span(axis, image[axis]) - 2 * window.padding[axis] + output_padding[axis];
    require(result[axis] > 0, "{}: padding {} leaves nothing of the result, for an input of {} and a window of {}", op_,
            shown(window.padding), shown(image), shown(window.size));
  }
  return result;
}

void Form::require_gradient_of(const Array& grad, const Shape& result) const {
  require(grad.shape() == callers_shape(result), "{}: grad must have the forward result's shape, {}; got {}", op_,
          callers_shape(result), grad.shape());
}

DType Form::floating_dtype(ArrayList arrays) const {
  DType dtype = arrays.begin()->dtype();
  for (const Array& x : arrays) {
    if (x.defined()) dtype = promote_types(dtype, x.dtype());
  }
  require<Unsupported>(is_floating(dtype), "{}: needs a real floating dtype; got {}. Convert with .astype(float32)",
                       op_, dtype);
  require_arithmetic(op_, common_device(op_, arrays), dtype);
  return dtype;
}

Output Form::output(const Array& out, const Shape& images, bool channels_last, DType dtype, ArrayList inputs) const {
  const Device device = inputs.begin()->device();
  const Shape shape = callers_shape(images);
  element_count(op_, shape);
  if (out.defined()) return {op_, out, shape, dtype, device, inputs, Output::Layout::any};
  const Array fresh = runtime::empty_strided(shape, callers_shape(image_strides(images, channels_last)), dtype, device);
  return {op_, fresh, shape, dtype, device, {}, Output::Layout::any};
}

}  // namespace warploom::ops::windows
