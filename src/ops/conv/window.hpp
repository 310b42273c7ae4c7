#pragma once

#include <string_view>

#include "ops/common/arrays.hpp"
#include "warploom/conv.hpp"
#include "warploom/registry.hpp"

// The geometry of sliding windows, which convolution and pooling share. Inside, everything has two spatial axes: a 1-D
// signal is an image of one row.
namespace warploom::ops::windows {

/// On each axis, tap t of result i lies at i * stride - padding + t * dilation.
struct Window {
  Size2d size = 1;
  Size2d stride = 1;
  /// Before the image. Only a caller's must not be negative.
  Size2d padding = 0;
  Size2d dilation = 1;
  auto operator<=>(const Window&) const = default;

  std::int64_t taps() const { return size.height * size.width; }
  /// From the first tap to the last.
  std::int64_t reach(int axis) const { return (size[axis] - 1) * dilation[axis] + 1; }
  /// From the first tap of the first result to the last of the last.
  std::int64_t span(int axis, std::int64_t results) const { return (results - 1) * stride[axis] + reach(axis); }
};

/// The lengths of the last two axes.
inline Size2d extent(const Array& x) { return {x.shape(-2), x.shape(-1)}; }

/// Whether the neighbours in memory of [..., channels, height, width] lie along the channels.
bool is_channels_last(const Array& x);
/// A dense [..., channels, height, width] in either order.
Array empty_images(const Shape& shape, bool channels_last, DType dtype, Device device);

/// A caller's option on both axes: for a signal, the height gets `neutral`.
inline Size2d on_both_axes(std::int64_t size, std::int64_t neutral) { return {neutral, size}; }
inline Size2d on_both_axes(Size2d size, std::int64_t /*neutral*/) { return size; }

template <class Size>
inline constexpr int spatial_axes = std::is_same_v<Size, Size2d> ? 2 : 1;

/// An option as the registry holds it.
inline Dims as_ints(std::int64_t size) { return {size}; }
inline Dims as_ints(Size2d size) { return {size.height, size.width}; }

/// Reads an argument of kind `ints` that has one number, or one for each axis.
void read_size(const registry::Call& call, std::string_view name, std::int64_t& size);
void read_size(const registry::Call& call, std::string_view name, Size2d& size);

/// Translates between a caller's shapes and [batch, channels, height, width], and checks what windows have in common.
class Form {
 public:
  /// `input` is the shape of the forward op's input, and `name` what the caller calls it.
  Form(std::string_view op, int spatial_axes, std::string_view name, const Shape& input);

  const Shape& input() const { return input_; }
  Shape callers_shape(Shape images) const;
  Array as_images(const Array& x) const;

  /// The result's height and width. Refuses a window that is malformed or does not fit.
  Size2d result_extent(const Window& window, bool ceil_mode = false) const;
  /// The same, after giving the window the padding with which the result is as large as the input.
  Size2d pad_to_same(Window& window) const;
  /// The height and width of a transposed convolution's result.
  Size2d transposed_extent(const Window& window, Size2d output_padding) const;
  void require_gradient_of(const Array& grad, const Shape& result) const;
  /// The promoted dtype, which must be real and floating.
  DType floating_dtype(ArrayList arrays) const;
  /// A caller's `out`, or a fresh array in that order.
  Output output(const Array& out, const Shape& images, bool channels_last, DType dtype, ArrayList inputs) const;

 private:
  Dims shown(Size2d size) const;
  void require_well_formed(const Window& window) const;

  std::string_view op_;
  int spatial_axes_;
  bool batched_;
  Shape input_;
};

}  // namespace warploom::ops::windows
