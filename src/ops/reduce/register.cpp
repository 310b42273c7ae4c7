#include "ops/common/calls.hpp"
#include "ops/families.hpp"
#include "warploom/standard_math.hpp"

namespace warploom::ops {
namespace {

using registry::Call;
using registry::Results;

constexpr const char* square = "x=4096x4096";

}  // namespace

void register_reduce(runtime::OpTable& table) {
  const auto add = [&](const char* name, const std::string& keyword, const char* summary,
                       std::function<Array(const Call&)> run, const char* example = square) {
    table.add({.name = name,
               .signature = "x: array, axis: ints = None, keepdims: bool = False, " + keyword + "*, out: array = None",
               .summary = summary,
               .run = [run = std::move(run)](const Call& call) { return Results{run(call)}; },
               .example = example});
  };
  const auto add_plain = [&](const char* name, Array (*op)(const Array&, const ReduceOptions&), const char* summary,
                             const char* example = square) {
    add(
        name, "", summary,
        [op](const Call& call) {
          return op(call.array("x"), {reduced_axes(call), call.boolean("keepdims"), call.array("out")});
        },
        example);
  };
  const auto add_spread = [&](const char* name, Array (*op)(const Array&, const VarianceOptions&),
                              const char* summary) {
    add(name, "correction: float = 0, ", summary, [op](const Call& call) {
      return op(call.array("x"),
                {reduced_axes(call), call.boolean("keepdims"), call.real("correction"), call.array("out")});
    });
  };

  add_plain("sum", sum, "The sum along the given axes, or all; int64 for bools and integers.");
  add_plain("prod", prod, "The product along the given axes, or all; int64 for bools and integers.",
            "x=65536x8 axis=1");
  add_plain("count_nonzero", count_nonzero, "How many elements along the given axes, or all, are not zero.");
  add_plain("mean", mean, "The mean along the given axes, or all.");
  add_plain("min", min, "The least element along the given axes, or all; NaN if any is.");
  add_plain("max", max, "The greatest element along the given axes, or all; NaN if any is.");
  add_plain("argmin", argmin, "The position of the first NaN, or else of the first least element.");
  add_plain("argmax", argmax, "The position of the first NaN, or else of the first greatest element.");
  add_plain("any", any, "Whether any element along the given axes, or all, is not zero.");
  add_plain("all", all, "Whether no element along the given axes, or all, is zero.");
  add_plain("logsumexp", logsumexp, "log(sum(exp(x))), without overflow.");
  add_spread("var", var, "The variance, with the count less correction as divisor.");
  add_spread("std", std, "The standard deviation, with the count less correction as divisor.");
  add("norm", "ord: float = 2, ", "The vector norm of order 1, 2 or inf, without overflow.", [](const Call& call) {
    return norm(call.array("x"), {reduced_axes(call), call.boolean("keepdims"), call.real("ord"), call.array("out")});
  });
}

}  // namespace warploom::ops
