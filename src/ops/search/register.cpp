#include "ops/families.hpp"
#include "warploom/search.hpp"

namespace warploom::ops {
namespace {

using registry::Call;
using registry::Results;

Results run_topk(const Call& call) {
  const auto [values, indices] =
      topk(call.array("x"), call.integer("k"), {call.small_integer("axis"), call.boolean("largest")});
  return {values, indices};
}

Results run_knn(const Call& call) {
  const auto [scores, indices] = warploom::search::knn(call.array("queries"), call.array("base"), call.integer("k"),
                                                       {call.string("metric"), call.array("mask")});
  return {scores, indices};
}

Results run_pairwise(const Call& call) {
  return {warploom::search::pairwise(call.array("queries"), call.array("base"),
                                     {call.string("metric"), call.array("out")})};
}

double count_operations(const Call& call, const Results& /*results*/) {
  return 2 * static_cast<double>(call.array("queries").size()) * static_cast<double>(call.array("base").shape(0));
}

}  // namespace

void register_search(runtime::OpTable& table) {
  table.add({.name = "topk",
             .signature = "x: array, k: int, axis: int = -1, largest: bool = True -> values, indices",
             .summary = "The k largest or smallest values along an axis, best first, and their indices.",
             .run = run_topk,
             .example = "x=1024x32000 k=50"});
  table.add(
      {.name = "search.knn",
       .signature = "queries: array, base: array, k: int, metric: str = 'l2', *, mask: array = None -> scores, indices",
       .summary = "Each query's k nearest rows of the base, exactly, by l2, sqeuclidean, dot, cosine or hamming.",
       .run = run_knn,
       .example = "queries=256x384 base=65536x384 k=10",
       .bound = registry::Bound::compute,
       .operations = count_operations});
  table.add({.name = "search.pairwise",
             .signature = "queries: array, base: array, metric: str = 'l2', *, out: array = None",
             .summary = "The score of every query against every row of the base.",
             .run = run_pairwise,
             .example = "queries=4096x128 base=4096x128",
             .bound = registry::Bound::balanced,
             .operations = count_operations});
  table.add(
      {.name = "search.norms",
       .signature = "rows: array, *, out: array = None",
       .summary = "The length of each row, in float32 or float64.",
       .run =
           [](const Call& call) { return Results{warploom::search::norms(call.array("rows"), {call.array("out")})}; },
       .example = "rows=65536x384"});
}

}  // namespace warploom::ops
