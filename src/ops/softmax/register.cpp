#include "ops/common/calls.hpp"
#include "ops/families.hpp"
#include "warploom/softmax.hpp"

namespace warploom::ops {
namespace {

using registry::Call;
using registry::Results;

SoftmaxOptions options_of(const Call& call) { return {call.small_integer("axis"), call.array("out")}; }

Results run_cross_entropy(const Call& call) {
  const CrossEntropyOptions options{call.string("reduction"), call.integer("ignore_index"), optional_axis(call)};
  const auto [loss, grad] = cross_entropy(call.array("logits"), call.array("labels"), options);
  return {loss, grad};
}

}  // namespace

void register_softmax(runtime::OpTable& table) {
  table.add({.name = "softmax",
             .signature = "x: array, axis: int = -1, *, out: array = None",
             .summary = "exp(x) / sum(exp(x)) along an axis, without overflow.",
             .run = [](const Call& call) { return Results{softmax(call.array("x"), options_of(call))}; },
             .example = "x=4096x4096"});
  table.add({.name = "log_softmax",
             .signature = "x: array, axis: int = -1, *, out: array = None",
             .summary = "x - logsumexp(x) along an axis.",
             .run = [](const Call& call) { return Results{log_softmax(call.array("x"), options_of(call))}; },
             .example = "x=4096x4096"});
  table.add({.name = "softmax_backward",
             .signature = "grad: array, y: array, axis: int = -1, *, out: array = None",
             .summary = "The gradient of softmax's input, from its output y and y's gradient.",
             .run =
                 [](const Call& call) {
                   return Results{softmax_backward(call.array("grad"), call.array("y"), options_of(call))};
                 },
             .example = "grad=4096x4096 y=4096x4096"});
  table.add({.name = "cross_entropy",
             .signature = "logits: array, labels: array, reduction: str = 'mean', ignore_index: int = -100, "
                          "axis: int = None -> loss, grad",
             .summary = "The cross-entropy loss of integer labels, and its gradient with respect to the logits.",
             .run = run_cross_entropy,
             .example = "logits=4096x1000 labels=4096:int32"});
}

}  // namespace warploom::ops
