#include "ops/search/search.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/search/exact/per_query.hpp"
#include "ops/search/filter/filter.hpp"
#include "ops/search/filter/streamed.hpp"
#include "runtime/choice.hpp"
#include "runtime/recording.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/manipulation.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::search {
namespace {

/// The filter takes no packed bits.
bool can_filter(const Scan& scan) { return scan.metric != Metric::hamming && filter_accepts(scan); }

struct Visit {
  const Scan& scan;
  Chunk& chunk;
  /// The chunk's own, or one that lasts for this search.
  std::optional<Sketch>& kept;
  KeptQueries* kept_queries;
  std::int64_t first_query;

  bool sketched() const { return kept.has_value() || chunk.keeps_sketch; }
  bool filters() const { return can_filter(scan) && filter_suits(scan, sketched()); }

  const Sketch& sketch() const {
    if (!kept) {
      // What later searches will use must be right whether or not a recording is replayed.
      std::optional<runtime::PausedRecording> paused;
      if (&kept == &chunk.sketch) paused.emplace();
      if (kept_queries != nullptr && !kept_queries->frame.defined())
        kept_queries->frame = fit_frame(scan.queries, scan.metric);
      kept = sketch_rows(scan.base, scan.metric, kept_queries != nullptr ? kept_queries->frame : Array());
    }
    return *kept;
  }

  /// Undefined unless they are kept.
  QuerySketch queries() const {
    if (kept_queries == nullptr) return {};
    QuerySketch& own = kept_queries->sketches[first_query];
    if (!own.rows.defined()) own = sketch_queries(scan.queries, sketch(), scan.metric);
    return own;
  }
};

constexpr runtime::Variant<Visit> variants[] = {
    {"rerank",
     [](const Visit& visit, const DeviceInfo&) { return can_filter(visit.scan) && rerank_accepts(visit.scan); },
     [](const Visit& visit) { rerank(visit.scan, visit.sketch(), visit.queries()); },
     [](const Visit& visit, const DeviceInfo&) { return rerank_suits(visit.scan, visit.filters()); }},
    {"per_query", [](const Visit& visit, const DeviceInfo&) { return per_query_accepts(visit.scan); },
     [](const Visit& visit) { scan_per_query(visit.scan); },
     [](const Visit& visit, const DeviceInfo&) { return per_query_suits(visit.scan, visit.filters()); }},
    {"in_place", [](const Visit& visit, const DeviceInfo&) { return in_place_accepts(visit.scan); },
     [](const Visit& visit) { filter_in_place_and_scan(visit.scan); },
     [](const Visit& visit, const DeviceInfo&) { return !visit.sketched() && suits_one_pass(visit.scan); }},
    {"streamed",
     [](const Visit& visit, const DeviceInfo&) {
       return itemsize(visit.scan.base.dtype()) > 1 && streamed_accepts(visit.scan);
     },
     [](const Visit& visit) { stream_and_scan(visit.scan); },
     [](const Visit& visit, const DeviceInfo&) { return !visit.sketched() && streamed_suits(visit.scan); }},
    {"filtered", [](const Visit& visit, const DeviceInfo&) { return can_filter(visit.scan); },
     [](const Visit& visit) { filter_and_scan(visit.scan, visit.sketch(), visit.queries()); },
     [](const Visit& visit, const DeviceInfo&) { return visit.filters(); }},
    {"direct", [](const Visit&, const DeviceInfo&) { return true; }, [](const Visit& visit) { scan_all(visit.scan); }}};

/// Gives an entry's score and, if its index is passed too, that index or -1.
template <Metric metric, bool integers>
const ElementFunction& decoder() {
  static const ElementFunction function("knn_results", [](std::span<const Expr> entry) {
    Exprs results{score_of_key(entry[0], metric, integers)};
    if (entry.size() > 1) results.push_back(select(entry[0] == greatest(entry[0].dtype()), -1, entry[1]));
    return results;
  });
  return function;
}

template <bool integers>
const ElementFunction& decoder(Metric metric) {
  if (!is_distance(metric)) return decoder<Metric::dot, integers>();
  return metric == Metric::l2 ? decoder<Metric::l2, integers>() : decoder<Metric::sqeuclidean, integers>();
}

/// Packed bits in the widest elements that their rows divide into.
Array as_words(const Array& packed) {
  if (packed.shape(1) % 4 != 0) return packed;
  const Array dense = walkable(packed, 4);
  return runtime::reinterpret(dense, int32, {dense.shape(0), dense.shape(1) / 4}, {row_stride(dense) / 4, 1});
}

/// The columns of the caller's mask that belong to the chunk, less the rows that have been removed.
Array mask_of(const Chunk& chunk, const Array& mask) {
  const Array present = chunk.present.defined() ? expand_dims(chunk.present) : Array();
  if (!mask.defined()) return present;
  const Array own = chunk.indices.defined() ? take(mask, chunk.indices, {.axis = 1})
                                            : mask.slice(1, chunk.first_index, chunk.first_index + chunk.rows.shape(0));
  return walkable(present.defined() ? logical_and(own, present) : own.to(chunk.rows.device()), 1);
}

}  // namespace

Chunk Chunk::slice(std::int64_t first, std::int64_t last) const {
  const auto part = [&](const Array& x) { return x.defined() ? x.slice(0, first, last) : x; };
  return {part(rows), first_index + first, part(indices), part(present)};
}

std::vector<Chunk> split_into_chunks(const Array& rows, std::int64_t first_index, const DeviceInfo& device) {
  // Rows that take no memory can be more than any search would finish.
  constexpr std::int64_t most_repeats = 1 << 24;
  require(rows.shape(0) <= most_repeats || (rows.shape(1) > 0 && rows.stride(0) != 0),
          "knn: the rows of a base that is broadcast or has no width are all one, and may number up to {}; got {}",
          most_repeats, rows.shape());
  // A row takes no less room than in a sketch, or than its entries do while they are sorted.
  const std::int64_t pitch = std::max({std::abs(row_stride(rows)), round_up(rows.shape(1), 8), std::int64_t{16}});
  const int most =
      static_cast<int>(rows_within_reach(device, pitch, itemsize(rows.dtype()) > 1 ? rows.dtype() : float16));
  const std::int64_t length = runtime::choose("knn.chunk_rows", most, {most, std::min(most, 1000)});
  std::vector<Chunk> chunks;
  for (std::int64_t first = 0; first < rows.shape(0); first += length) {
    chunks.push_back({length >= rows.shape(0) ? rows : rows.slice(0, first, first + length), first_index + first});
  }
  return chunks;
}

void require_k(std::string_view op, std::int64_t k, std::int64_t rows) {
  require(k >= 0 && k <= rows, "{}: k must be from 0 to the number of rows in the base, {}; got {}", op, rows, k);
}

void require_mask(std::string_view op, const Array& queries, const Array& mask, std::int64_t rows) {
  if (!mask.defined()) return;
  require(mask.dtype() == bool_, "{}: mask must be bool; got {}", op, mask.dtype());
  const Shape by_pair{as_matrix(queries).shape(0), rows};
  require(mask.shape() == Shape{rows} || mask.shape() == by_pair, "{}: mask must have the shape [{}] or {}; got {}", op,
          rows, by_pair, mask.shape());
}

Search::Search(const Array& queries, std::int64_t k, Metric metric, const Array& mask, DType base_dtype,
               KeptQueries* kept)
    : queries_(as_matrix(queries)),
      sums_(sum_dtype(metric, queries.dtype(), base_dtype)),
      one_query_(queries.ndim() == 1),
      k_(k),
      metric_(metric),
      mask_(mask.defined() ? as_matrix(mask) : mask),
      kept_(kept) {
  if (metric != Metric::hamming) queries_ = queries_.astype(sums_);
  if (masking_of(mask_) == Masking::by_row) mask_ = mask_.slice(0, 0, 1);
}

Ranking Search::allocate() const {
  return Ranking::allocate({queries_.shape(0), k_}, key_dtype(sums_), int64, queries_.device());
}

Ranking Search::best() const {
  if (best_.keys.defined()) return best_;
  const Ranking none = allocate();
  return {fill(none.keys, greatest(none.keys.dtype())), fill(none.indices, greatest(int64))};
}

void Search::visit(Chunk& chunk) {
  if (queries_.shape(0) == 0 || k_ == 0) return;
  if (!mask_.defined() && !chunk.present.defined()) unmasked_rows_ += chunk.rows.shape(0);
  metric_ == Metric::hamming ? visit_bits(chunk) : visit_rows(chunk, metric_, queries_);
}

void Search::visit_bits(const Chunk& chunk) {
  const DeviceInfo& device = queries_.device().info();
  const std::int64_t rows = chunk.rows.shape(0), bits = 8 * chunk.rows.shape(1);
  // With enough queries, the matrix units repay the unpacking.
  const bool suits = device.capabilities.warp_mma && queries_.shape(0) >= 64 && rows >= 4096 && rows >= 32 * k_ &&
                     k_ <= Shortlist::longest(device) && bits <= 1 << 14;
  if (runtime::choose("knn.unpack", suits, {0, 1}) == 0) {
    Chunk words = chunk.slice(0, rows);
    words.rows = as_words(chunk.rows);
    Array queries = as_words(queries_).astype(int32);
    return visit_rows(words, Metric::hamming, queries);
  }
  Array queries = unpack_bits(queries_, int32);
  const std::int64_t length = rows_within_reach(device, 4 * std::max<std::int64_t>(bits, 16), uint8);
  for (std::int64_t first = 0; first < rows; first += length) {
    Chunk piece = chunk.slice(first, first + length);
    piece.rows = unpack_bits(piece.rows, uint8);
    visit_rows(piece, Metric::sqeuclidean, queries);
  }
}

void Search::visit_rows(Chunk& chunk, Metric metric, Array& queries) {
  const std::int64_t rows = chunk.rows.shape(0);
  const Device device = queries.device();
  const int vector = RowWalk::of(chunk.rows).vector;
  const Array base = walkable(chunk.rows, vector);
  queries = walkable(queries, vector);
  std::optional<Sketch> passing_sketch;
  std::optional<Sketch>& sketch = chunk.keeps_sketch ? chunk.sketch : passing_sketch;

  const bool by_pair = masking_of(mask_) == Masking::by_pair;
  const std::int64_t batch =
      std::min({rows_within_reach(device.info(), row_stride(queries), queries.dtype()),
                rows_within_reach(device.info(), 2 * k_, int64),
                rows_within_reach(device.info(), by_pair ? std::max(std::abs(mask_.stride(0)), rows) : 1, bool_)});
  const Ranking earlier = best_;
  const Ranking merged = allocate();
  const Ranking found = earlier.keys.defined() ? allocate() : merged;
  for (std::int64_t first = 0; first < queries.shape(0); first += batch) {
    Scan scan =
        Scan{metric, queries, base, {}, chunk.indices.defined() ? 0 : chunk.first_index, found}.batch(first, batch);
    scan.mask = mask_of(chunk, by_pair ? mask_.slice(0, first, first + batch) : mask_);
    runtime::dispatch("knn", device, variants, Visit{scan, chunk, sketch, kept_, first});
    // Entries that only fill the list may have any index.
    if (chunk.indices.defined()) take(chunk.indices, clip(scan.best.indices, 0, rows - 1), {.out = scan.best.indices});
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
  const Array indices = shaped(entries.indices);
  std::vector<Operand> operands{shaped(entries.keys)};
  // In full lists the indices are right as they are.
  if (unmasked_rows_ < k_) operands.emplace_back(indices);
  const ElementFunction& decode = sums_ == int32 ? decoder<true>(metric_) : decoder<false>(metric_);
  const std::vector<Array> results = map_all("knn", decode.traced(queries_.device(), operands), operands);
  return {results[0], results.size() > 1 ? results[1] : indices};
}

}  // namespace warploom::ops::search
