#include "warploom/conv.hpp"

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/conv/convolution.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/view.hpp"
#include "warploom/views.hpp"

namespace warploom {
namespace {

using ops::conv::Convolution;
using ops::windows::as_ints;
using ops::windows::Form;
using ops::windows::is_channels_last;
using ops::windows::on_both_axes;
using ops::windows::Window;

/// A view with the groups in front, taken out of this axis.
Array split_groups(const Array& x, int axis, std::int64_t groups) {
  Shape shape = x.shape();
  Strides strides = x.strides();
  shape[axis] /= groups;
  strides.insert(0, shape[axis] * strides[axis]);
  shape.insert(0, groups);
  return runtime::as_strided(x, shape, strides);
}

/// The checked shapes and options of a convolution, whichever of its three arrays is to be computed.
struct Geometry {
  template <class Options>
  Geometry(std::string_view op, const Shape& x, const Shape& w, const Options& options, std::string_view x_name = "x",
           std::string_view w_name = "w")
      : form(op, ops::windows::spatial_axes<decltype(options.stride)>, x_name, x),
        groups(options.groups),
        precision(options.precision) {
    constexpr int axes = ops::windows::spatial_axes<decltype(options.stride)>;
    require(w.size() == axes + 2, "{}: {} must be [filters, channels / groups, {}]; got {}", op, w_name,
            axes == 1 ? "taps" : "height, width", w);
    const std::int64_t elements = element_count(op, w);
    const std::int64_t channels = form.input()[1];
    require(groups >= 1 && channels % groups == 0 && w[0] % groups == 0,
            "{}: groups must divide the {} channels and the {} filters; got {}", op, channels, w[0], groups);
    require(w[1] == channels / groups,
            "{}: {} is {} and {} is {}; with groups={}, each filter must have {} channels, not {}", op, x_name, x,
            w_name, w, groups, channels / groups, w[1]);
    require<Unsupported>(elements <= 1 << 30, "{}: the filters may have 2^30 elements in all; got {}", op, w);

    window = {{axes == 1 ? 1 : w[2], w.back()},
              on_both_axes(options.stride, 1),
              on_both_axes(options.padding.size, 0),
              on_both_axes(options.dilation, 1)};
    const Size2d extent = options.padding.is_same ? form.pad_to_same(window) : form.result_extent(window);
    result = {form.input()[0], w[0], extent.height, extent.width};
  }

  Convolution problem(const Array& x, const Array& w, const Array& y) const {
    return {split_groups(form.as_images(x), 1, groups), split_groups(form.as_images(w), 0, groups),
            split_groups(form.as_images(y), 1, groups), window, precision};
  }

  Form form;
  std::int64_t groups;
  Precision precision;
  Window window;
  Shape result;
};

template <class Third, class Options>
runtime::OpEntry enter(std::string_view op, const Array& first, const Array& second, const Third& third,
                       const Options& options) {
  return runtime::OpEntry(op, [&] {
    using runtime::to_value;
    return runtime::Values{
        to_value(first),
        to_value(second),
        to_value(third),
        to_value(as_ints(options.stride)),
        options.padding.is_same ? to_value(std::string_view("same")) : to_value(as_ints(options.padding.size)),
        to_value(as_ints(options.dilation)),
        to_value(options.groups),
        to_value(std::string_view(options.precision == Precision::tf32 ? "tf32" : "highest")),
        to_value(options.out)};
  });
}

template <class Size>
Array forward(std::string_view op, const Array& x, const Array& w, const ConvOptions<Size>& options) {
  const Array& bias = options.bias;
  const runtime::OpEntry entry = enter(op, x, w, bias, options);
  if (entry) return entry.result();
  const Geometry geometry(op, x.shape(), w.shape(), options);
  const Form& form = geometry.form;
  const DType dtype = form.floating_dtype({x, w, bias});
  if (bias.defined()) {
    require(bias.shape() == Shape{w.shape(0)}, "{}: bias must be [{}], a value for each filter; got {}", op, w.shape(0),
            bias.shape());
  }
  const bool channels_last = is_channels_last(form.as_images(x));
  const ops::Output y = form.output(options.out, geometry.result, channels_last, dtype, {x, w, bias});
  Convolution problem = geometry.problem(x.astype(dtype), w.astype(dtype), y.array());
  if (bias.defined()) problem.bias = split_groups(bias.astype(dtype), 0, geometry.groups);
  ops::conv::convolve(problem);
  return y.finish();
}

template <class Size>
Array backward_input(std::string_view op, const Array& grad, const Array& w, const Shape& input_shape,
                     const ConvBackwardOptions<Size>& options) {
  const runtime::OpEntry entry = enter(op, grad, w, input_shape, options);
  if (entry) return entry.result();
  const Geometry geometry(op, input_shape, w.shape(), options, "input_shape");
  const Form& form = geometry.form;
  form.require_gradient_of(grad, geometry.result);
  const DType dtype = form.floating_dtype({grad, w});
  const ops::Output x =
      form.output(options.out, form.input(), is_channels_last(form.as_images(grad)), dtype, {grad, w});
  ops::conv::input_gradient(geometry.problem(x.array(), w.astype(dtype), grad.astype(dtype)));
  return x.finish();
}

template <class Size>
Array backward_weight(std::string_view op, const Array& grad, const Array& x, const Shape& weight_shape,
                      const ConvBackwardOptions<Size>& options) {
  const runtime::OpEntry entry = enter(op, grad, x, weight_shape, options);
  if (entry) return entry.result();
  const Geometry geometry(op, x.shape(), weight_shape, options, "x", "weight_shape");
  geometry.form.require_gradient_of(grad, geometry.result);
  const DType dtype = geometry.form.floating_dtype({grad, x});
  const Form form(op, ops::windows::spatial_axes<Size>, "weight_shape", weight_shape);
  const ops::Output w =
      form.output(options.out, form.input(), is_channels_last(form.as_images(grad)), dtype, {grad, x});
  ops::conv::weight_gradient(geometry.problem(x.astype(dtype), w.array(), grad.astype(dtype)));
  return w.finish();
}

}  // namespace

Array conv1d(const Array& x, const Array& w, const Conv1dOptions& options) { return forward("conv1d", x, w, options); }

Array conv2d(const Array& x, const Array& w, const Conv2dOptions& options) { return forward("conv2d", x, w, options); }

Array conv1d_backward_input(const Array& grad, const Array& w, const Shape& input_shape,
                            const Conv1dBackwardOptions& options) {
  return backward_input("conv1d_backward_input", grad, w, input_shape, options);
}

Array conv2d_backward_input(const Array& grad, const Array& w, const Shape& input_shape,
                            const Conv2dBackwardOptions& options) {
  return backward_input("conv2d_backward_input", grad, w, input_shape, options);
}

Array conv1d_backward_weight(const Array& grad, const Array& x, const Shape& weight_shape,
                             const Conv1dBackwardOptions& options) {
  return backward_weight("conv1d_backward_weight", grad, x, weight_shape, options);
}

Array conv2d_backward_weight(const Array& grad, const Array& x, const Shape& weight_shape,
                             const Conv2dBackwardOptions& options) {
  return backward_weight("conv2d_backward_weight", grad, x, weight_shape, options);
}

}  // namespace warploom
