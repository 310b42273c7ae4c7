#include "ops/families.hpp"
#include "warploom/normalization.hpp"

namespace warploom::ops {
namespace {

using registry::Call;
using registry::Results;

Results run_layer_norm(const Call& call) {
  return {layer_norm(call.array("x"), {call.array("weight"), call.array("bias"), call.real("eps"), call.array("out")})};
}

Results run_rms_norm(const Call& call) {
  return {rms_norm(call.array("x"), {call.array("weight"), call.real("eps"), call.array("out")})};
}

Results run_layer_norm_backward(const Call& call) {
  const auto [x, weight, bias] = layer_norm_backward(call.array("grad"), call.array("x"),
                                                     {call.array("weight"), call.array("bias"), call.real("eps")});
  return {x, weight, bias};
}

Results run_rms_norm_backward(const Call& call) {
  const NormGradients of =
      rms_norm_backward(call.array("grad"), call.array("x"), {call.array("weight"), call.real("eps")});
  return {of.x, of.weight};
}

}  // namespace

void register_normalization(runtime::OpTable& table) {
  const std::string layer = "x: array, weight: array = None, bias: array = None, eps: float = 1e-5";
  const std::string rms = "x: array, weight: array = None, eps: float = 1e-6";
  table.add({.name = "layer_norm",
             .signature = layer + ", *, out: array = None",
             .summary = "(x - mean(x)) / sqrt(var(x) + eps) * weight + bias, over the last axis.",
             .run = run_layer_norm,
             .example = "x=4096x4096 weight=4096 bias=4096"});
  table.add({.name = "rms_norm",
             .signature = rms + ", *, out: array = None",
             .summary = "x / sqrt(mean(x * x) + eps) * weight, over the last axis.",
             .run = run_rms_norm,
             .example = "x=4096x4096 weight=4096"});
  table.add({.name = "layer_norm_backward",
             .signature = "grad: array, " + layer + " -> dx, dweight, dbias",
             .summary = "The gradients of layer_norm's arrays, from that of its result; None for one not given.",
             .run = run_layer_norm_backward,
             .example = "grad=4096x4096 x=4096x4096 weight=4096 bias=4096"});
  table.add({.name = "rms_norm_backward",
             .signature = "grad: array, " + rms + " -> dx, dweight",
             .summary = "The gradients of rms_norm's arrays, from that of its result; None for a weight not given.",
             .run = run_rms_norm_backward,
             .example = "grad=4096x4096 x=4096x4096 weight=4096"});
}

}  // namespace warploom::ops
