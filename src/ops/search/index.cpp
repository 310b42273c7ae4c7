#include <mutex>

#include "core/require.hpp"
#include "ops/common/arrays.hpp"
#include "ops/search/search.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/recording.hpp"
#include "warploom/copy.hpp"
#include "warploom/manipulation.hpp"

namespace warploom::search {

using namespace ops::search;

struct Index::State {
  State(const Array& base, const IndexOptions& options)
      : metric_name(options.metric),
        metric(parse_metric("Index", options.metric)),
        group(options.group),
        device(options.device.value_or(base.device())),
        dtype(base.dtype()),
        dimension(base.shape(1)) {}

  void append(const Array& rows);

  const std::string metric_name;
  const Metric metric;
  const dist::Group group;
  const Device device;
  const DType dtype;
  const std::int64_t dimension;

  std::mutex mutex;
  std::int64_t size = 0;
  /// Calls to `append` so far. The shares rotate with it, so that single rows spread over the ranks too.
  std::int64_t additions = 0;
  std::vector<Chunk> chunks;
};

namespace {

/// Joins the last chunks while they are of like length, so that many small additions leave few chunks, and each row is
/// copied a logarithmic number of times. Chunks that are long already stay as they are.
void join_short_chunks(std::vector<Chunk>& chunks, const DeviceInfo& device) {
  const std::int64_t most_bytes = std::min<std::int64_t>(device.max_buffer_bytes / 16, 256 << 20);
  while (chunks.size() >= 2) {
    const Chunk& last = chunks.back();
    Chunk& before = chunks[chunks.size() - 2];
    if (before.first_index + before.rows.shape(0) != last.first_index) return;
    if (before.rows.shape(0) > 2 * last.rows.shape(0) || before.rows.nbytes() + last.rows.nbytes() > most_bytes) return;
    before = {concat({before.rows, last.rows}), before.first_index};
    chunks.pop_back();
  }
}

/// Runs the checks, and with several ranks also compares what they return.
void check_together(const dist::Group& group, std::string_view op, const std::function<void()>& check,
                    const std::function<std::string()>& describe) {
  if (group.size() == 1) return check();
  group.require_agreement(op, [&] {
    check();
    return describe();
  });
}

}  // namespace

void Index::State::append(const Array& rows) {
  const std::int64_t ranks = group.size(), share = (group.rank() + additions) % ranks;
  const std::int64_t first = rows.shape(0) * share / ranks, last = rows.shape(0) * (share + 1) / ranks;
  std::vector<Chunk> grown = chunks;
  for (Chunk& chunk : split_into_chunks(rows.slice(0, first, last), size + first, device.info())) {
    // A view of one share would keep all of them alive, and callers refill the arrays that they add.
    chunk.rows = (ranks > 1 || additions > 0) && rows.device() == device ? copy(chunk.rows) : chunk.rows.to(device);
    chunk.rows = walkable(chunk.rows, RowWalk::of(chunk.rows).vector);
    grown.push_back(chunk);
  }
  if (additions > 0) join_short_chunks(grown, device.info());

  // The copies are kept while they fit in an eighth of the device's memory.
  std::int64_t copy_bytes = 0;
  for (Chunk& chunk : grown) {
    if (!sketches_in_place(chunk.rows)) copy_bytes += 2 * chunk.rows.size();
    chunk.keeps_sketch = is_floating(dtype) && (device.info().memory_bytes == 0 || copy_bytes <= device.info().memory_bytes / 8);
  }
  chunks = std::move(grown);
  size += rows.shape(0);
  ++additions;
}

Index::Index(const Array& base, const IndexOptions& options) {
  const auto check = [&] {
    // It measures its rows once, and a replay could change them.
    runtime::refuse_while_recording("make an Index, though it can call knn");
    require_vectors("Index", "base", base, false);
    state_ = std::make_shared<State>(base, options);
    ops::require_arithmetic("Index", state_->device, base.dtype());
  };
  check_together(options.group, "Index", check,
                 [&] { return fmt::format("{} {} by {}", base.dtype(), base.shape(), options.metric); });
  state_->append(base);
}

void Index::add(const Array& rows) {
  const auto check = [&] {
    runtime::refuse_while_recording("add to an Index");
    require_vectors("Index.add", "rows", rows, true);
    require_dimension("Index.add", "rows", rows, dimension());
    require(rows.dtype() == dtype(), "Index.add: rows must have the base's dtype, {}; got {}", dtype(), rows.dtype());
  };
  const std::lock_guard lock(state_->mutex);
  check_together(state_->group, "Index.add", check, [&] { return to_string(rows.shape()); });
  state_->append(as_matrix(rows));
}

Neighbors Index::search(const Array& queries, std::int64_t k, const SearchOptions& options) const {
  constexpr std::string_view op = "Index.search";
  const runtime::OpEntry entry(op);
  const auto check = [&] {
    require_vectors(op, "queries", queries, true);
    require_dimension(op, "queries", queries, dimension());
    require_k(op, k, state_->size);
    require_mask(op, queries, options.mask, state_->size);
    const Device given = ops::common_device(op, {queries, options.mask});
    require(given == device(), "{}: the index is on {}, but the queries are on {}; move them with to()", op, device(),
            given);
    require_comparable(op, device(), state_->metric, queries.dtype(), dtype(), dimension());
  };
  const std::lock_guard lock(state_->mutex);
  check_together(state_->group, op, check,
                 [&] { return fmt::format("{} {} with k = {}", queries.dtype(), queries.shape(), k); });

  Search search(queries, k, state_->metric, options.mask, dtype());
  for (Chunk& chunk : state_->chunks) search.visit(chunk);
  search.merge_across(state_->group);
  return search.result();
}

std::int64_t Index::size() const {
  const std::lock_guard lock(state_->mutex);
  return state_->size;
}

std::int64_t Index::dimension() const { return state_->dimension; }
const std::string& Index::metric() const { return state_->metric_name; }
DType Index::dtype() const { return state_->dtype; }
Device Index::device() const { return state_->device; }

}  // namespace warploom::search
