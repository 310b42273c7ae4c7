#include "ops/conv/window.hpp"
#include "ops/families.hpp"
#include "warploom/pool.hpp"

namespace warploom::ops {
namespace {

using registry::Call;
using registry::Results;

template <class Size, class Options>
void add_ops(runtime::OpTable& table, const std::string& name, Array (*forward)(const Array&, Size, const Options&),
             Array (*backward)(const Array&, const Array&, Size, const Options&)) {
  constexpr bool is_max = requires(Options options) { options.dilation; };
  const auto read_arguments = [](const Call& call) {
    std::pair<Size, Options> arguments;
    auto& [kernel_size, options] = arguments;
    windows::read_size(call, "kernel_size", kernel_size);
    if (call.has("stride")) windows::read_size(call, "stride", options.stride.emplace());
    windows::read_size(call, "padding", options.padding);
    options.ceil_mode = call.boolean("ceil_mode");
    if constexpr (is_max) {
      windows::read_size(call, "dilation", options.dilation);
    } else {
      options.count_include_pad = call.boolean("count_include_pad");
    }
    options.out = call.array("out");
    return arguments;
  };
  const std::string signature =
      std::string("x: array, kernel_size: ints, stride: ints = None, padding: ints = 0, ceil_mode: bool = false, ") +
      (is_max ? "dilation: ints = 1" : "count_include_pad: bool = true") + ", *, out: array = None";
  const bool is_2d = windows::spatial_axes<Size> == 2;
  const std::string example = is_2d ? "x=16x64x56x56 kernel_size=2" : "x=16x64x1024 kernel_size=2";

  table.add({.name = name,
             .signature = signature,
             .summary = std::string(is_max ? "The maximum" : "The mean") + " of each window of [batch, channels, " +
                        (is_2d ? "height, width" : "length") + "], as in PyTorch.",
             .run = [=](const Call& call) -> Results {
               const auto [kernel_size, options] = read_arguments(call);
               return {forward(call.array("x"), kernel_size, options)};
             },
             .example = example});
  table.add({.name = name + "_backward",
             .signature = "grad: array, " + signature,
             .summary = "The gradient of " + name + "'s input, from that of its result.",
             .run = [=](const Call& call) -> Results {
               const auto [kernel_size, options] = read_arguments(call);
               return {backward(call.array("grad"), call.array("x"), kernel_size, options)};
             },
             .example = (is_2d ? "grad=16x64x28x28 " : "grad=16x64x512 ") + example});
}

}  // namespace

void register_pool(runtime::OpTable& table) {
  add_ops(table, "max_pool1d", max_pool1d, max_pool1d_backward);
  add_ops(table, "max_pool2d", max_pool2d, max_pool2d_backward);
  add_ops(table, "avg_pool1d", avg_pool1d, avg_pool1d_backward);
  add_ops(table, "avg_pool2d", avg_pool2d, avg_pool2d_backward);
}

}  // namespace warploom::ops
