#include "ops/search/search.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/search/filter.hpp"
#include "ops/search/score.hpp"
#include "ops/search/streamed.hpp"
#include "runtime/choice.hpp"
#include "runtime/recording.hpp"
#include "warploom/copy.hpp"
#include "warploom/manipulation.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::search {
namespace {

struct Visit {
  const Scan& scan;
  Chunk& chunk;
  /// The chunk's own, or one that lasts for this search.
  std::optional<Sketch>& sketch;

  bool sketched() const { return sketch.has_value() || chunk.keeps_sketch; }
};

constexpr runtime::Variant<Visit> variants[] = {
    {"in_place", [](const Visit& visit, const DeviceInfo&) { return in_place_accepts(visit.scan); },
     [](const Visit& visit) { filter_in_place_and_scan(visit.scan); },
     [](const Visit& visit, const DeviceInfo&) { return !visit.sketched() && suits_one_pass(visit.scan); }},
    {"streamed", [](const Visit& visit, const DeviceInfo&) { return streamed_accepts(visit.scan); },
     [](const Visit& visit) { stream_and_scan(visit.scan); },
     [](const Visit& visit, const DeviceInfo&) { return !visit.sketched() && streamed_suits(visit.scan); }},
    {"filtered", [](const Visit& visit, const DeviceInfo&) { return filter_accepts(visit.scan); },
     [](const Visit& visit) {
       if (!visit.sketch) {
         // What later searches will use must be right whether or not a recording is replayed.
         std::optional<runtime::PausedRecording> paused;
         if (&visit.sketch == &visit.chunk.sketch) paused.emplace();
         visit.sketch = sketch_rows(visit.scan.base, visit.scan.metric);
       }
       filter_and_scan(visit.scan, *visit.sketch);
     },
     [](const Visit& visit, const DeviceInfo&) { return filter_suits(visit.scan, visit.sketched()); }},
    {"direct", [](const Visit&, const DeviceInfo&) { return true; }, [](const Visit& visit) { scan_all(visit.scan); }}};

template <Metric metric>
const ElementFunction& decoder() {
  static const ElementFunction function("knn_results", [](std::span<const Expr> entry) {
    return Exprs{score_of_key(entry[0], metric), select(entry[0] == greatest(entry[0].dtype()), -1, entry[1])};
  });
  return function;
}

const ElementFunction& decoder(Metric metric) {
  if (!is_distance(metric)) return decoder<Metric::dot>();
  return metric == Metric::l2 ? decoder<Metric::l2>() : decoder<Metric::sqeuclidean>();
}

}  // namespace

std::vector<Chunk> split_into_chunks(const Array& rows, std::int64_t first_index, const DeviceInfo& device) {
  // Rows that take no memory can be more than any search would finish.
  constexpr std::int64_t most_repeats = 1 << 24;
  require(rows.shape(0) <= most_repeats || (rows.shape(1) > 0 && rows.stride(0) != 0),
          "knn: the rows of a base that is broadcast or has no width are all one, and may number up to {}; got {}",
          most_repeats, rows.shape());
  // A row takes no less room than in a sketch, or than its entries do while they are sorted.
  const std::int64_t pitch = std::max({std::abs(row_stride(rows)), round_up(rows.shape(1), 8), std::int64_t{16}});
  const int most = static_cast<int>(rows_within_reach(device, pitch, rows.dtype()));
  const std::int64_t length = runtime::choose("knn.chunk_rows", most, {most, std::min(most, 1000)});
  std::vector<Chunk> chunks;
  for (std::int64_t first = 0; first < rows.shape(0); first += length) {
    chunks.push_back({length >= rows.shape(0) ? rows : rows.slice(0, first, first + length), first_index + first});
  }
  return chunks;
}

void require_request(std::string_view op, const Array& queries, std::int64_t k, const Array& mask, std::int64_t rows) {
  require(k >= 0 && k <= rows, "{}: k must be from 0 to the number of rows in the base, {}; got {}", op, rows, k);
  if (!mask.defined()) return;
  require(mask.dtype() == bool_, "{}: mask must be bool; got {}", op, mask.dtype());
  const Shape by_pair{as_matrix(queries).shape(0), rows};
  require(mask.shape() == Shape{rows} || mask.shape() == by_pair, "{}: mask must have the shape [{}] or {}; got {}", op,
          rows, by_pair, mask.shape());
}

Search::Search(const Array& queries, std::int64_t k, Metric metric, const Array& mask, DType base_dtype)
    : queries_(as_matrix(queries).astype(score_dtype(queries.dtype(), base_dtype))),
      one_query_(queries.ndim() == 1),
      k_(k),
      metric_(metric),
      mask_(mask.defined() ? as_matrix(mask) : mask) {
  if (masking_of(mask_) == Masking::by_row) mask_ = mask_.slice(0, 0, 1);
}

Ranking Search::allocate() const {
  return Ranking::allocate({queries_.shape(0), k_}, key_dtype(queries_.dtype()), int64, queries_.device());
}

Ranking Search::best() const {
  if (best_.keys.defined()) return best_;
  const Ranking none = allocate();
  return {fill(none.keys, greatest(none.keys.dtype())), fill(none.indices, greatest(int64))};
}

void Search::visit(Chunk& chunk) {
  const std::int64_t query_count = queries_.shape(0), rows = chunk.rows.shape(0);
  if (query_count == 0 || k_ == 0) return;
  const Device device = queries_.device();
  const int vector = RowWalk::of(chunk.rows).vector;
  const Array base = walkable(chunk.rows, vector);
  queries_ = walkable(queries_, vector);
  std::optional<Sketch> passing_sketch;
  std::optional<Sketch>& sketch = chunk.keeps_sketch ? chunk.sketch : passing_sketch;

  const Array mask = mask_.defined() ? mask_.slice(1, chunk.first_index, chunk.first_index + rows) : mask_;
  const std::int64_t batch = std::min(
      {rows_within_reach(device.info(), row_stride(queries_), queries_.dtype()),
       rows_within_reach(device.info(), 2 * k_, int64),
       rows_within_reach(device.info(),
                         masking_of(mask) == Masking::by_pair ? std::max(std::abs(mask.stride(0)), rows) : 1, bool_)});
  const Ranking earlier = best_;
  const Ranking merged = allocate();
  const Ranking found = earlier.keys.defined() ? allocate() : merged;
  for (std::int64_t first = 0; first < query_count; first += batch) {
    Scan scan = Scan{metric_, queries_, base, mask, chunk.first_index, found}.batch(first, batch);
    if (mask.defined()) scan.mask = walkable(scan.mask.to(device), 1);
    runtime::dispatch("knn", device, variants, Visit{scan, chunk, sketch});
    if (!earlier.keys.defined()) continue;
    const Ranking own = earlier.rows(first, batch);
    merge_runs({stack({own.keys, scan.best.keys}, {1}), stack({own.indices, scan.best.indices}, {1})},
               merged.rows(first, batch));
  }
  best_ = merged;
}

void Search::merge_across(const dist::Group& group) {
  if (group.size() == 1 || queries_.shape(0) == 0 || k_ == 0) return;
  const auto gather = [&](const Array& x) { return contiguous(moveaxis(group.all_gather(x), 0, 1)); };
  const Ranking own = best();
  const Ranking runs{gather(own.keys), gather(own.indices)};
  best_ = allocate();
  merge_runs(runs, best_);
}

warploom::search::Neighbors Search::result() const {
  const Ranking entries = best();
  const auto shaped = [&](const Array& x) { return one_query_ ? x.select(0, 0) : x; };
  const Operand operands[] = {shaped(entries.keys), shaped(entries.indices)};
  const std::vector<Array> results = map_all("knn", decoder(metric_).traced(queries_.device(), operands), operands);
  return {results[0], results[1]};
}

}  // namespace warploom::ops::search
