#include "ops/families.hpp"
#include "ops/matmul/ending.hpp"
#include "warploom/matmul.hpp"

namespace warploom::ops {
namespace {

using registry::Bound;
using registry::Call;
using registry::Results;

Precision precision_of(const Call& call) { return parse_precision(call.op().name(), call.string("precision")); }

double count_operations(const Call& call, const Results& results) {
  const double terms = static_cast<double>(results[0].size()) * static_cast<double>(call.array("a").shape(-1));
  return terms * (is_complex(results[0].dtype()) ? 8 : 2);
}

}  // namespace

Results call_gemm(const Call& call, const Ending& ending) {
  const Activation activation =
      call.has("activation") ? parse_activation("gemm", call.string("activation")) : Activation::none;
  return {gemm(call.array("a"), call.array("b"),
               {.c = call.array("c"),
                .alpha = call.number("alpha"),
                .beta = call.number("beta"),
                .bias = call.array("bias"),
                .activation = activation,
                .out_dtype = call.dtype("out_dtype"),
                .precision = precision_of(call),
                .out = call.array("out"),
                .epilogue = ending.epilogue,
                .extra = ending.extra})};
}

void register_matmul(runtime::OpTable& table) {
  table.add(
      {.name = "matmul",
       .signature = "a: array, b: array, *, precision: str = \"highest\", out: array = None",
       .summary = "The matrix product, with leading axes broadcast. precision=\"tf32\" trades accuracy for speed.",
       .run = [](const Call& call) -> Results {
         return {matmul(call.array("a"), call.array("b"), {precision_of(call), call.array("out")})};
       },
       .example = "a=1024x1024 b=1024x1024",
       .bound = Bound::compute,
       .operations = count_operations});
  table.add({.name = "gemm",
             .signature =
                 "a: array, b: array, c: array = None, alpha: number = 1, beta: number = 1, bias: array = None, "
                 "activation: str = None, out_dtype: dtype = None, *, precision: str = \"highest\", "
                 "out: array = None",
             .summary = "activation(alpha * a @ b + beta * c + bias), rounded once. c is not read if beta is 0.",
             .run = [](const Call& call) { return call_gemm(call, {}); },
             .example = "a=1024x1024 b=1024x1024 bias=1024",
             .bound = Bound::compute,
             .operations = count_operations});
  table.add(
      {.name = "gemv",
       .signature = "a: array, x: array, y: array = None, alpha: number = 1, beta: number = 1, *, out: array = None",
       .summary = "alpha * a @ x + beta * y, for a matrix and a vector or batches of them.",
       .run = [](const Call& call) -> Results {
         return {gemv(call.array("a"), call.array("x"),
                      {call.array("y"), call.number("alpha"), call.number("beta"), call.array("out")})};
       },
       .example = "a=4096x4096 x=4096"});
  table.add(
      {.name = "dot",
       .signature = "a: array, b: array, *, out: array = None",
       .summary = "The sum of the products of two vectors. Neither is conjugated.",
       .run = [](const Call& call) -> Results { return {dot(call.array("a"), call.array("b"), {call.array("out")})}; },
       .example = "a=1048576 b=1048576"});
  table.add({.name = "vecdot",
             .signature = "a: array, b: array, *, axis: int = -1, out: array = None",
             .summary = "The sum of conj(a) * b along an axis, with the other axes broadcast.",
             .run = [](const Call& call) -> Results {
               return {vecdot(call.array("a"), call.array("b"), {call.small_integer("axis"), call.array("out")})};
             },
             .example = "a=4096x256 b=4096x256"});
}

}  // namespace warploom::ops
