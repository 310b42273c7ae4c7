// A range search is a few searches with a growing k: a query goes on while its kth result is still in range. So it has
// the filter's speed, and the same scores.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/require.hpp"
#include "ops/search/index/state.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/recording.hpp"
#include "warploom/manipulation.hpp"

namespace warploom::search {
namespace {

using namespace ops::search;

constexpr std::int64_t first_k = 16, growth = 8;
/// Of one search, which bounds the scratch memory.
constexpr std::int64_t most_results = 1 << 21;

/// The results of the queries that are done, in whatever order they finish.
class Hits {
 public:
  explicit Hits(std::int64_t queries) : starts_(queries), counts_(queries) {}

  void set(std::int64_t query, std::span<const double> scores, std::span<const std::int64_t> ids) {
    starts_[query] = std::ssize(ids_);
    counts_[query] = std::ssize(ids);
    scores_.insert(scores_.end(), scores.begin(), scores.end());
    ids_.insert(ids_.end(), ids.begin(), ids.end());
  }

  Ranges in_order(DType dtype, Device device) const {
    std::vector<double> scores;
    Numbers offsets{0}, ids;
    for (std::size_t query = 0; query < starts_.size(); ++query) {
      std::copy_n(scores_.begin() + starts_[query], counts_[query], std::back_inserter(scores));
      std::copy_n(ids_.begin() + starts_[query], counts_[query], std::back_inserter(ids));
      offsets.push_back(std::ssize(ids));
    }
    return {Array(offsets, device), Array(scores, "cpu").astype(dtype).to(device), Array(ids, device)};
  }

 private:
  Numbers starts_, counts_, ids_;
  std::vector<double> scores_;
};

}  // namespace

Ranges Index::range_search(const Array& queries, double radius, const RangeOptions& options) const {
  constexpr std::string_view op = "Index.range_search";
  const runtime::OpEntry entry(op);
  const std::lock_guard lock(state_->mutex);
  const Array& mask = options.mask;
  state_->require_request(op, queries, mask, [&] {
    runtime::refuse_while_recording("search a range, since the number of results depends on the data");
    require(!std::isnan(radius), "{}: radius must be a number; got NaN", op);
    return fmt::format("radius = {}\n", radius);
  });
  const Array matrix = as_matrix(queries);
  const bool distance = is_distance(state_->metric);
  const auto in_range = [&](double score) { return distance ? score < radius : score > radius; };

  Hits hits(matrix.shape(0));
  Numbers pending(state_->size == 0 ? 0 : matrix.shape(0));
  std::iota(pending.begin(), pending.end(), 0);
  for (std::int64_t wanted = first_k; !pending.empty(); wanted *= growth) {
    const std::int64_t k = std::min(wanted, state_->size), batch = std::max<std::int64_t>(most_results / k, 1);
    Numbers unfinished;
    for (std::int64_t first = 0; first < std::ssize(pending); first += batch) {
      const std::span some = std::span(pending).subspan(first, std::min(batch, std::ssize(pending) - first));
      const auto chosen = [&](const Array& x) {
        const bool in_a_row = some.back() - some.front() + 1 == std::ssize(some);
        return in_a_row ? x.slice(0, some.front(), some.back() + 1) : take(x, Array(some, device()), {.axis = 0});
      };
      const Neighbors found =
          state_->search(chosen(matrix), k, mask.defined() && mask.ndim() == 2 ? chosen(mask) : mask);
      const std::vector<double> scores = found.scores.to("cpu").to_vector<double>();
      const Numbers ids = found.indices.to_vector<std::int64_t>();
      for (std::int64_t i = 0; i < std::ssize(some); ++i) {
        const std::span own = std::span(scores).subspan(i * k, k);
        const std::int64_t count = std::ranges::partition_point(own, in_range) - own.begin();
        if (count == k && k < state_->size) {
          unfinished.push_back(some[i]);
        } else {
          hits.set(some[i], own.first(count), std::span(ids).subspan(i * k, count));
        }
      }
    }
    pending = std::move(unfinished);
  }
  return hits.in_order(score_dtype(queries.dtype(), dtype()), device());
}

}  // namespace warploom::search
