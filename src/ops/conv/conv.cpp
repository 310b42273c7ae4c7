#include "warploom/conv.hpp"

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/conv/convolution.hpp"
#include "ops/matmul/ending.hpp"
#include "runtime/op_entry.hpp"
#include "warploom/copy.hpp"

#include "warploom/views.hpp"

namespace warploom {
namespace {

using ops::conv::Convolution;
using ops::conv::split_groups;
using ops::windows::as_ints;
using ops::windows::extent;
using ops::windows::Form;
using ops::windows::is_channels_last;
using ops::windows::on_both_axes;
using ops::windows::Window;

Convolution problem_of(const Form& form, std::int64_t groups, const Array& x, const Array& w, const Array& y,
                       const Window& window, Precision precision) {
  return {split_groups(form.as_images(x), 1, groups), split_groups(form.as_images(w), 0, groups),
          split_groups(form.as_images(y), 1, groups), window, precision};
}

void require_few_weights(std::string_view op, const Shape& w) {
  require<Unsupported>(element_count(op, w) <= 1 << 30, "{}: the filters may have 2^30 elements in all; got {}", op, w);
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
    require_few_weights(op, w);
    const std::int64_t channels = form.input()[1];
    require(groups >= 1 && channels % groups == 0 && w[0] % groups == 0,
            "{}: groups must divide the {} channels and the {} filters; got {}", op, channels, w[0], groups);
    require(w[1] == channels / groups,
            "{}: {} is {} and {} is {}; with groups={}, each filter must have {} channels, not {}", op, x_name, x,
            w_name, w, groups, channels / groups, w[1]);

    window = {{axes == 1 ? 1 : w[2], w.back()},
              on_both_axes(options.stride, 1),
              on_both_axes(options.padding.size, 0),
              on_both_axes(options.dilation, 1)};
    const Size2d lengths = options.padding.is_same ? form.pad_to_same(window) : form.result_extent(window);
    result = {form.input()[0], w[0], lengths.height, lengths.width};
  }

  Convolution problem(const Array& x, const Array& w, const Array& y) const {
    return problem_of(form, groups, x, w, y, window, precision);
  }

  Form form;
  std::int64_t groups;
  Precision precision;
  Window window;
  Shape result;
};

registry::Value name_of(Precision precision) { return std::string(precision == Precision::tf32 ? "tf32" : "highest"); }

template <class Size>
registry::Value name_or_sizes(const ConvPadding<Size>& padding) {
  return padding.is_same ? std::string("same") : runtime::to_value(as_ints(padding.size));
}

template <class Third, class Options>
runtime::OpEntry enter(std::string_view op, const Array& first, const Array& second, const Third& third,
                       const Options& options) {
  return runtime::OpEntry(op, first, second, third, as_ints(options.stride), name_or_sizes(options.padding),
                          as_ints(options.dilation), options.groups, name_of(options.precision), options.out);
}

void require_bias(std::string_view op, const Array& bias, std::int64_t filters) {
  if (!bias.defined()) return;
  require(bias.shape() == Shape{filters}, "{}: bias must be [{}], a value for each filter; got {}", op, filters,
          bias.shape());
}

template <class Size>
Array forward(std::string_view op, const Array& x, const Array& w, const ConvOptions<Size>& options) {
  const Array& bias = options.bias;
  const bool has_ending = options.epilogue.defined() || options.activation != Activation::none;
  const runtime::OpEntry entry = enter(has_ending ? "conv with epilogue" : op, x, w, bias, options);
  if (entry) return entry.result();
  const Geometry geometry(op, x.shape(), w.shape(), options);
  const Form& form = geometry.form;
  const DType dtype = form.floating_dtype({x, w, bias});
  require_bias(op, bias, w.shape(0));
  const bool channels_last = is_channels_last(form.as_images(x));
  const ops::Output y = form.output(options.out, geometry.result, channels_last, dtype, {x, w, bias});
  Convolution problem = geometry.problem(x.astype(dtype), w.astype(dtype), y.array());
  if (bias.defined()) problem.bias = split_groups(bias.astype(dtype), 0, geometry.groups);
  if (has_ending || !options.extra.empty()) {
    const ops::Ending ending{options.activation, options.epilogue, options.extra};
    problem.ending =
        ops::trace_ending(op, ending, problem.sum_dtype(), y.array(), options.out).viewed([&](const Array& extra) {
          const Array grouped = split_groups(form.as_images(extra), 1, geometry.groups);
          if (ops::conv::pixel_matrices(grouped).defined()) return grouped;
          return copy(grouped, {ops::windows::empty_images(grouped.shape(), true, extra.dtype(), extra.device())});
        });
  }
  ops::conv::convolve(problem);
  return y.finish();
}

template <class Size>
Array transposed(std::string_view op, const Array& x, const Array& w, const ConvTransposeOptions<Size>& options) {
  const Array& bias = options.bias;
  const std::int64_t groups = options.groups;
  const runtime::OpEntry entry(op, x, w, bias, as_ints(options.stride), as_ints(options.padding),
                               as_ints(options.output_padding), groups, as_ints(options.dilation),
                               name_of(options.precision), options.out);
  if (entry) return entry.result();
  constexpr int axes = ops::windows::spatial_axes<Size>;
  const Form form(op, axes, "x", x.shape());
  const std::int64_t channels = form.input()[1];
  require(w.ndim() == axes + 2 && w.shape(0) == channels, "{}: w must be [{} channels, filters / groups, {}]; got {}",
          op, channels, axes == 1 ? "taps" : "height, width", w.shape());
  require(groups >= 1 && groups <= std::max<std::int64_t>(channels, 1) && channels % groups == 0,
          "{}: groups must divide the {} channels; got {}", op, channels, groups);
  require_few_weights(op, w.shape());
  const std::int64_t filters = w.shape(1) * groups;
  require_bias(op, bias, filters);
  const Window window{extent(form.as_images(w)), on_both_axes(options.stride, 1), on_both_axes(options.padding, 0),
                      on_both_axes(options.dilation, 1)};
  const Size2d lengths = form.transposed_extent(window, on_both_axes(options.output_padding, 0));
  const DType dtype = form.floating_dtype({x, w, bias});
  const ops::Output y = form.output(options.out, {form.input()[0], filters, lengths.height, lengths.width},
                                    is_channels_last(form.as_images(x)), dtype, {x, w, bias});
  Convolution problem =
      problem_of(form, groups, y.array(), w.astype(dtype), x.astype(dtype), window, options.precision);
  if (bias.defined()) problem.bias = split_groups(bias.astype(dtype), 0, groups);
  ops::conv::input_gradient(problem);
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

Array conv_transpose1d(const Array& x, const Array& w, const ConvTranspose1dOptions& options) {
  return transposed("conv_transpose1d", x, w, options);
}

Array conv_transpose2d(const Array& x, const Array& w, const ConvTranspose2dOptions& options) {
  return transposed("conv_transpose2d", x, w, options);
}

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
