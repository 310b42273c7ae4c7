#include "core/require.hpp"
#include "ops/common/arrays.hpp"
#include "ops/search/search.hpp"
#include "runtime/op_entry.hpp"
#include "warploom/copy.hpp"

namespace warploom::search {

using namespace ops::search;

Neighbors knn(const Array& queries, const Array& base, std::int64_t k, const KnnOptions& options) {
  const runtime::OpEntry entry("search.knn", queries, base, k, options.metric, options.mask);
  if (entry) return {entry.result(0), entry.result(1)};
  const Metric metric = parse_metric("knn", options.metric);
  require_vectors("knn", "queries", queries, true);
  require_vectors("knn", "base", base, false);
  require_dimension("knn", "queries", queries, base.shape(1));
  require_k("knn", k, base.shape(0));
  require_mask("knn", queries, options.mask, base.shape(0));
  const Device device = ops::common_device("knn", {queries, base, options.mask});
  require_comparable("knn", device, metric, queries.dtype(), base.dtype(), base.shape(1));

  Search search(queries, k, metric, options.mask, base.dtype());
  for (Chunk& chunk : split_into_chunks(base, 0, device.info())) search.visit(chunk);
  return search.result();
}

struct StreamingSearch::State {
  Array queries;
  std::int64_t k;
  Metric metric;
  Array mask;
  std::int64_t rows = 0;
  /// These two are set by the first rows.
  DType dtype = float32;
  std::optional<Search> search{};
};

StreamingSearch::StreamingSearch(const Array& queries, std::int64_t k, const KnnOptions& options)
    : state_(std::make_shared<State>(State{queries, k, parse_metric("knn", options.metric), options.mask})) {
  require_vectors("knn", "queries", queries, true);
  require(k >= 0, "knn: k must not be negative; got {}", k);
  if (options.mask.defined()) {
    const std::int64_t rows = options.mask.ndim() > 0 ? options.mask.shape(-1) : k;
    require_k("knn", k, rows);
    require_mask("knn", queries, options.mask, rows);
  }
}

void StreamingSearch::feed(const Array& rows) {
  const runtime::OpEntry entry("search.feed");
  State& state = *state_;
  require_vectors("knn", "base", rows, false);
  require_dimension("knn", "queries", state.queries, rows.shape(1));
  const Device device = ops::common_device("knn", {state.queries, rows});
  require_comparable("knn", device, state.metric, state.queries.dtype(), rows.dtype(), rows.shape(1));
  require(!state.search || rows.dtype() == state.dtype, "knn: the base began as {}; got rows of {}", state.dtype,
          rows.dtype());
  const std::int64_t total = state.rows + rows.shape(0);
  if (state.mask.defined()) {
    require(total <= state.mask.shape(-1), "knn: mask covers {} rows; got {}", state.mask.shape(-1), total);
  }

  state.dtype = rows.dtype();
  Search search = state.search ? *state.search : Search(state.queries, state.k, state.metric, state.mask, state.dtype);
  for (Chunk& chunk : split_into_chunks(rows, state.rows, device.info())) search.visit(chunk);
  state.search = search;
  state.rows = total;
}

Neighbors StreamingSearch::result() const {
  const State& state = *state_;
  require_k("knn", state.k, state.rows);
  require_mask("knn", state.queries, state.mask, state.rows);
  if (!state.search) return Search(state.queries, 0, state.metric, {}, state.dtype).result();
  const auto [scores, indices] = state.search->result();
  return {scores, copy(indices)};
}

}  // namespace warploom::search
