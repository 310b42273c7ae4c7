#include "core/require.hpp"
#include "ops/conv/window.hpp"
#include "ops/families.hpp"
#include "ops/matmul/ending.hpp"

namespace warploom::ops {
namespace {

using registry::Call;
using registry::Results;

template <class Options>
Options options_of(const Call& call) {
  Options options;
  windows::read_size(call, "stride", options.stride);
  if (const auto* word = std::get_if<std::string>(&call.value("padding"))) {
    require(*word == "same" || *word == "valid", R"({}: padding must be numbers, "same" or "valid"; got "{}")",
            call.op().name(), *word);
    options.padding.is_same = *word == "same";
  } else {
    windows::read_size(call, "padding", options.padding.size);
  }
  windows::read_size(call, "dilation", options.dilation);
  options.groups = call.integer("groups");
  options.precision = parse_precision(call.op().name(), call.string("precision"));
  options.out = call.array("out");
  return options;
}

template <class Size>
Results call_forward(Array (*forward)(const Array&, const Array&, const ConvOptions<Size>&), const Call& call,
                     const Ending& ending) {
  auto options = options_of<ConvOptions<Size>>(call);
  options.bias = call.array("bias");
  options.activation = ending.activation;
  options.epilogue = ending.epilogue;
  options.extra = ending.extra;
  return {forward(call.array("x"), call.array("w"), options)};
}

/// Each element of the forward result is a sum over one filter.
double operations(const Array& y, const Array& w) {
  return w.size() == 0
             ? 0
             : 2 * static_cast<double>(y.size()) * static_cast<double>(w.size()) / static_cast<double>(w.shape(0));
}

template <class Size>
using Gradient = Array (*)(const Array&, const Array&, const Shape&, const ConvBackwardOptions<Size>&);

/// Shapes for the examples.
struct Example {
  std::string x, w, y;
};

template <class Size>
void add_ops(runtime::OpTable& table, const std::string& name, const std::string& shapes, const Example& example,
             Array (*forward)(const Array&, const Array&, const ConvOptions<Size>&), Gradient<Size> backward_input,
             Gradient<Size> backward_weight) {
  const std::string keywords =
      "stride: ints = 1, padding: ints | str = 0, dilation: ints = 1, groups: int = 1, *, precision: str = "
      "\"highest\", "
      "out: array = None";
  table.add(
      {.name = name,
       .signature = "x: array, w: array, bias: array = None, " + keywords,
       .summary = "The convolution, as in PyTorch, of " + shapes + ".",
       .run = [forward](const Call& call) { return call_forward(forward, call, {}); },
       .example = "x=" + example.x + " w=" + example.w,
       .bound = registry::Bound::compute,
       .operations = [](const Call& call, const Results& results) { return operations(results[0], call.array("w")); }});

  const auto add_gradient = [&](const std::string& of, const std::string& other, const std::string& other_shape,
                                std::string own_shape, Gradient<Size> gradient) {
    for (char& letter : own_shape) letter = letter == 'x' ? ',' : letter;
    table.add({.name = name + "_backward_" + of,
               .signature = "grad: array, " + other + ": array, " + of + "_shape: ints, " + keywords,
               .summary = "The gradient of " + name + "'s " + of + ", from that of its result.",
               .run = [gradient, other, shape = of + "_shape"](const Call& call) -> Results {
                 return {gradient(call.array("grad"), call.array(other), call.dims(shape),
                                  options_of<ConvBackwardOptions<Size>>(call))};
               },
               .example = "grad=" + example.y + " " + other + "=" + other_shape + " " + of + "_shape=" + own_shape,
               .bound = registry::Bound::compute,
               .operations =
                   [](const Call& call, const Results& results) {
                     const bool of_input = call.op().name().ends_with("input");
                     return operations(call.array("grad"), of_input ? call.array("w") : results[0]);
                   }});
  };
  add_gradient("input", "w", example.w, example.x, backward_input);
  add_gradient("weight", "x", example.x, example.w, backward_weight);
}

template <class Size>
void add_transposed(runtime::OpTable& table, const std::string& name, const std::string& shapes,
                    const std::string& example,
                    Array (*op)(const Array&, const Array&, const ConvTransposeOptions<Size>&)) {
  const auto run = [op](const Call& call) -> Results {
    ConvTransposeOptions<Size> options{.bias = call.array("bias"),
                                       .groups = call.integer("groups"),
                                       .precision = parse_precision(call.op().name(), call.string("precision")),
                                       .out = call.array("out")};
    windows::read_size(call, "stride", options.stride);
    windows::read_size(call, "padding", options.padding);
    windows::read_size(call, "output_padding", options.output_padding);
    windows::read_size(call, "dilation", options.dilation);
    return {op(call.array("x"), call.array("w"), options)};
  };
  table.add(
      {.name = name,
       .signature =
           "x: array, w: array, bias: array = None, stride: ints = 1, padding: ints = 0, output_padding: ints = 0, "
           "groups: int = 1, dilation: ints = 1, *, precision: str = \"highest\", out: array = None",
       .summary = "The transposed convolution, as in PyTorch, of " + shapes + ".",
       .run = run,
       .example = example + " stride=2 padding=1",
       .bound = registry::Bound::compute,
       .operations = [](const Call& call, const Results& /*results*/) {
         return operations(call.array("x"), call.array("w"));
       }});
}

}  // namespace

Results call_convolution(const Call& call, const Ending& ending) {
  return call.op().name() == "conv1d" ? call_forward(conv1d, call, ending) : call_forward(conv2d, call, ending);
}

void register_conv(runtime::OpTable& table) {
  add_transposed(table, "conv_transpose1d", "[batch, channels, length] with [channels, filters / groups, taps]",
                 "x=16x64x512 w=64x64x4", conv_transpose1d);
  add_transposed(table, "conv_transpose2d",
                 "[batch, channels, height, width] with [channels, filters / groups, height, width]",
                 "x=16x64x16x16 w=64x64x4x4", conv_transpose2d);
  add_ops(table, "conv1d", "[batch, channels, length] with [filters, channels / groups, taps]",
          {"16x64x1024", "64x64x5", "16x64x1020"}, conv1d, conv1d_backward_input, conv1d_backward_weight);
  add_ops(table, "conv2d", "[batch, channels, height, width] with [filters, channels / groups, height, width]",
          {"16x64x34x34", "64x64x3x3", "16x64x32x32"}, conv2d, conv2d_backward_input, conv2d_backward_weight);
}

}  // namespace warploom::ops
