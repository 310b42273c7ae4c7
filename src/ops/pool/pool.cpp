#include "warploom/pool.hpp"

#include "core/require.hpp"
#include "ops/pool/pooling.hpp"
#include "runtime/op_entry.hpp"

namespace warploom {
namespace {

using namespace ops::windows;
using ops::pool::Statistic;

/// The checked shapes and options of a pooling, or of its gradient.
struct Geometry {
  template <class Size, class Options>
  Geometry(std::string_view op, const Array& x, Size kernel_size, const Options& options)
      : form(op, spatial_axes<Size>, "x", x.shape()),
        window{on_both_axes(kernel_size, 1), on_both_axes(options.stride.value_or(kernel_size), 1),
               on_both_axes(options.padding, 0)} {
    if constexpr (requires { options.dilation; }) {
      window.dilation = on_both_axes(options.dilation, 1);
    } else {
      statistic = options.count_include_pad ? Statistic::mean_with_padding : Statistic::mean;
    }
    const Size2d extent = form.result_extent(window, options.ceil_mode);
    for (int axis = 0; axis < 2; ++axis) {
      require(window.padding[axis] <= window.size[axis] / 2,
              "{}: padding may be at most half the kernel's size; got {} for a size of {}", op, window.padding[axis],
              window.size[axis]);
    }
    require<Unsupported>(window.taps() < 1 << 30, "{}: a window must have under 2^30 taps; got {}", op, window.taps());
    result = {form.input()[0], form.input()[1], extent.height, extent.width};
  }

  Form form;
  Window window;
  Statistic statistic = Statistic::maximum;
  Shape result;
};

template <class Size, class Options, class... Arrays>
runtime::OpEntry enter(std::string_view op, Size kernel_size, const Options& options, const Arrays&... arrays) {
  const auto with = [&](const auto& last_option) {
    const std::optional<Dims> stride = options.stride ? std::optional(as_ints(*options.stride)) : std::nullopt;
    return runtime::OpEntry(op, arrays..., as_ints(kernel_size), stride, as_ints(options.padding), options.ceil_mode,
                            last_option, options.out);
  };
  if constexpr (requires { options.dilation; }) {
    return with(as_ints(options.dilation));
  } else {
    return with(options.count_include_pad);
  }
}

template <class Size, class Options>
Array forward(std::string_view op, const Array& x, Size kernel_size, const Options& options) {
  const runtime::OpEntry entry = enter(op, kernel_size, options, x);
  if (entry) return entry.result();
  const Geometry geometry(op, x, kernel_size, options);
  const Form& form = geometry.form;
  const Array images = form.as_images(x);
  const ops::Output y =
      form.output(options.out, geometry.result, is_channels_last(images), form.floating_dtype({x}), {x});
  if (x.size() > 0) ops::pool::pool({geometry.statistic, geometry.window, images, form.as_images(y.array())});
  return y.finish();
}

template <class Size, class Options>
Array backward(std::string_view op, const Array& grad, const Array& x, Size kernel_size, const Options& options) {
  const runtime::OpEntry entry = enter(op, kernel_size, options, grad, x);
  if (entry) return entry.result();
  const Geometry geometry(op, x, kernel_size, options);
  const Form& form = geometry.form;
  form.require_gradient_of(grad, geometry.result);
  form.floating_dtype({x});
  const DType dtype = form.floating_dtype({grad, x});
  const Array images = form.as_images(x);
  const bool channels_last = is_channels_last(images);
  const ops::Output x_grad = form.output(options.out, form.input(), channels_last, dtype, {grad});
  if (x.size() == 0) return x_grad.finish();

  Array winners;
  if (geometry.statistic == Statistic::maximum) {
    winners = empty_images(geometry.result, channels_last, geometry.window.taps() < 256 ? uint8 : int32, x.device());
    ops::pool::pool({Statistic::winner, geometry.window, images, winners});
  }
  ops::pool::spread_gradient({geometry.statistic, geometry.window, form.as_images(x_grad.array()),
                              form.as_images(grad.astype(dtype)), winners});
  return x_grad.finish();
}

}  // namespace

Array max_pool1d(const Array& x, std::int64_t kernel_size, const MaxPool1dOptions& options) {
  return forward("max_pool1d", x, kernel_size, options);
}

Array max_pool1d_backward(const Array& grad, const Array& x, std::int64_t kernel_size,
                          const MaxPool1dOptions& options) {
  return backward("max_pool1d_backward", grad, x, kernel_size, options);
}

Array max_pool2d(const Array& x, Size2d kernel_size, const MaxPool2dOptions& options) {
  return forward("max_pool2d", x, kernel_size, options);
}

Array max_pool2d_backward(const Array& grad, const Array& x, Size2d kernel_size, const MaxPool2dOptions& options) {
  return backward("max_pool2d_backward", grad, x, kernel_size, options);
}

Array avg_pool1d(const Array& x, std::int64_t kernel_size, const AvgPool1dOptions& options) {
  return forward("avg_pool1d", x, kernel_size, options);
}

Array avg_pool1d_backward(const Array& grad, const Array& x, std::int64_t kernel_size,
                          const AvgPool1dOptions& options) {
  return backward("avg_pool1d_backward", grad, x, kernel_size, options);
}

Array avg_pool2d(const Array& x, Size2d kernel_size, const AvgPool2dOptions& options) {
  return forward("avg_pool2d", x, kernel_size, options);
}

Array avg_pool2d_backward(const Array& grad, const Array& x, Size2d kernel_size, const AvgPool2dOptions& options) {
  return backward("avg_pool2d_backward", grad, x, kernel_size, options);
}

}  // namespace warploom
