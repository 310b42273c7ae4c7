#include "ops/common/calls.hpp"
#include "ops/families.hpp"
#include "warploom/attention.hpp"

namespace warploom::ops {
namespace {

using registry::Call;
using registry::Results;

AttentionOptions options_of(const Call& call) {
  AttentionOptions options{.causal = call.boolean("causal"),
                           .mask = call.array("mask"),
                           .window = optional_integer(call, "window"),
                           .lengths = call.array("lengths")};
  if (call.has("scale")) options.scale = call.real("scale");
  return options;
}

Results run_forward(const Call& call) {
  const Array q = call.array("q"), k = call.array("k"), v = call.array("v");
  if (!call.boolean("return_lse")) return {attention(q, k, v, options_of(call))};
  const auto [out, lse] = attention_with_lse(q, k, v, options_of(call));
  return {out, lse};
}

Results run_backward(const Call& call) {
  const auto [dq, dk, dv] = attention_backward(call.array("grad"), call.array("q"), call.array("k"), call.array("v"),
                                               call.array("out"), call.array("lse"), options_of(call));
  return {dq, dk, dv};
}

double operations(const Call& call, const Results& /*results*/) {
  const Array q = call.array("q"), v = call.array("v");
  const double scores = static_cast<double>(q.shape(0) * q.shape(1) * q.shape(2)) * static_cast<double>(v.shape(2));
  return (call.boolean("causal") ? 1 : 2) * scores * static_cast<double>(q.shape(3) + v.shape(3));
}

}  // namespace

void register_attention(runtime::OpTable& table) {
  const std::string options =
      "*, causal: bool = false, scale: float = None, mask: array = None, window: int = None, lengths: array = None";
  const std::string example = "q=2x8x512x64 k=2x8x512x64 v=2x8x512x64";
  table.add({.name = "attention",
             .signature = "q: array, k: array, v: array, " + options + ", return_lse: bool = false",
             .summary =
                 "softmax(scale * q @ k.mT + mask) @ v on [batch, heads, tokens, size]; with return_lse, also the "
                 "log-sum-exp of each query's scores.",
             .run = run_forward,
             .example = example,
             .bound = registry::Bound::compute,
             .operations = operations});
  table.add(
      {.name = "attention_backward",
       .signature = "grad: array, q: array, k: array, v: array, out: array, lse: array, " + options + " -> dq, dk, dv",
       .summary = "The gradients of attention's q, k and v, from that of its result and what it returned.",
       .run = run_backward,
       .example = "grad=2x8x512x64 " + example + " out=2x8x512x64 lse=2x8x512:float32",
       .bound = registry::Bound::compute});
}

}  // namespace warploom::ops
