#include "ops/common/calls.hpp"
#include "ops/families.hpp"
#include "warploom/indexing.hpp"
#include "warploom/sort.hpp"

namespace warploom::ops {
namespace {

using registry::Call;
using registry::Results;

void register_unique(runtime::OpTable& table) {
  const auto add = [&](const char* name, const std::string& results, const std::string& summary,
                       Unique (*op)(const Array&)) {
    table.add({.name = name,
               .signature = "x: array" + results,
               .summary = summary + " Waits for the device.",
               .run =
                   [op](const Call& call) {
                     const Unique unique = op(call.array("x"));
                     Results found{unique.values, unique.indices, unique.inverse_indices, unique.counts};
                     std::erase_if(found, [](const Array& result) { return !result.defined(); });
                     return found;
                   },
               .example = "x=262144:int32"});
  };
  add("unique_values", "", "The distinct values, ascending.", [](const Array& x) { return Unique{unique_values(x)}; });
  add("unique_counts", " -> values, counts", "The distinct values, and how often each occurs.", unique_counts);
  add("unique_inverse", " -> values, inverse_indices", "The distinct values, and each element's position among them.",
      unique_inverse);
  add("unique_all", " -> values, indices, inverse_indices, counts",
      "The distinct values, where each first occurs, each element's position among them, and their counts.",
      unique_all);
}

}  // namespace

void register_sort(runtime::OpTable& table) {
  const auto add_sort = [&](const char* name, Array (*op)(const Array&, const SortOptions&), const char* summary) {
    table.add({.name = name,
               .signature = "x: array, axis: int = -1, descending: bool = False, stable: bool = True",
               .summary = summary,
               .run =
                   [op](const Call& call) {
                     return Results{op(call.array("x"), {call.small_integer("axis"), call.boolean("descending"),
                                                         call.boolean("stable")})};
                   },
               .example = "x=256x4096"});
  };
  add_sort("sort", sort, "The values in order along an axis. NaN counts as the greatest.");
  add_sort("argsort", argsort, "The positions that sort x along an axis. Equal values keep their order.");
  register_unique(table);
  table.add({.name = "searchsorted",
             .signature = R"(x1: array, x2: array, side: str = "left", sorter: array = None)",
             .summary = "Where each element of x2 would go in the ascending 1-D array x1: before or after its equals.",
             .run =
                 [](const Call& call) {
                   return Results{
                       searchsorted(call.array("x1"), call.array("x2"), {call.string("side"), call.array("sorter")})};
                 },
             .example = "x1=4096 x2=262144"});
  table.add({.name = "index_add",
             .signature = "x: array, indices: array, values: operand, axis: int = 0, *, out: array = None",
             .summary = "x, with values added to the elements that take would read. Repeats bit for bit.",
             .run =
                 [](const Call& call) {
                   const Operand values = operand_of(call.value("values"));
                   return Results{index_add(call.array("x"), call.array("indices"), values,
                                            {call.small_integer("axis"), call.array("out")})};
                 },
             .example = "x=1024x256 indices=4096:int64 values=4096x256"});
  table.add({.name = "bincount",
             .signature = "x: array, weights: array = None, minlength: int = 0",
             .summary = "How often each of 0, 1, ... max(x) occurs, or the sum of its weights. Waits for the device.",
             .run =
                 [](const Call& call) {
                   return Results{bincount(call.array("x"), {call.array("weights"), call.integer("minlength")})};
                 },
             .example = "x=1048576:int32"});
}

}  // namespace warploom::ops
