#include "ops/search/index/shard.hpp"

#include <algorithm>
#include <map>

#include "warploom/copy.hpp"
#include "warploom/creation.hpp"
#include "warploom/manipulation.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::search {
namespace {

bool should_join(const Segment& before, const Segment& after) {
  const Array& rows = before.rows();
  const std::int64_t most_bytes = std::min<std::int64_t>(rows.device().info().max_buffer_bytes / 16, 256 << 20);
  const std::int64_t row_bytes = std::max<std::int64_t>(rows.shape(1), 16) * itemsize(rows.dtype());
  return before.size() <= 2 * after.size() && (before.size() + after.size()) * row_bytes <= most_bytes;
}

}  // namespace

std::vector<Segment> Shard::prepare(const Array& rows, const Labels& labels, std::int64_t first, std::int64_t last,
                                    bool shares) const {
  std::vector<Segment> segments;
  for (const Chunk& chunk : split_into_chunks(rows.slice(0, first, last), first, device_.info())) {
    const Array own = !shares && rows.device() == device_ ? copy(chunk.rows) : chunk.rows.to(device_);
    segments.emplace_back(walkable(own, RowWalk::of(own).vector),
                          labels.slice(chunk.first_index, chunk.first_index + own.shape(0)));
  }
  return segments;
}

void Shard::append(std::vector<Segment> segments) {
  for (Segment& segment : segments) {
    const Labels& labels = segment.labels();
    for (std::int64_t row = 0; row < std::ssize(labels.ids); ++row) {
      if (labels.ids[row] != labels.serial(row)) serials_.emplace(labels.ids[row], labels.serial(row));
    }
    segments_.push_back(std::move(segment));
  }
  plan_sketches();
}

std::optional<Shard::Place> Shard::find(std::int64_t id) const {
  const auto known = serials_.find(id);
  const std::int64_t serial = known != serials_.end() ? known->second : id;
  const auto next =
      std::ranges::upper_bound(segments_, serial, {}, [](const Segment& s) { return s.labels().first_serial; });
  if (next == segments_.begin()) return std::nullopt;
  const std::size_t segment = next - segments_.begin() - 1;
  const std::optional<std::int64_t> row = segments_[segment].find(serial);
  if (!row || segments_[segment].labels().id(*row) != id) return std::nullopt;
  return Place{segment, *row};
}

void Shard::remove(const Numbers& ids) {
  std::map<std::size_t, Numbers> rows;
  for (const std::int64_t id : ids) {
    if (const std::optional<Place> place = find(id)) rows[place->segment].push_back(place->row);
  }
  for (const auto& [segment, own] : rows) segments_[segment].remove(own);
  for (const std::int64_t id : ids) serials_.erase(id);
  if (4 * serials_.size() < serials_.bucket_count()) serials_.rehash(0);
  std::erase_if(segments_, [](const Segment& segment) { return segment.size() == 0; });
}

void Shard::replace(std::size_t first, std::size_t count) {
  segments_[first] = Segment::compacted(std::span(segments_).subspan(first, count));
  const auto start = segments_.begin() + static_cast<std::ptrdiff_t>(first);
  segments_.erase(start + 1, start + static_cast<std::ptrdiff_t>(count));
}

void Shard::tidy() {
  try {
    for (std::size_t i = 0; i < segments_.size(); ++i) {
      for (; i > 0 && should_join(segments_[i - 1], segments_[i]); --i) replace(i - 1, 2);
      if (4 * segments_[i].size() <= 3 * segments_[i].length()) replace(i, 1);
    }
  } catch (const OutOfMemory&) {
    // The segments give the same results as they are, and the next change tries again.
  }
  plan_sketches();
}

/// The float16 copies are kept while they fit in an eighth of the device's memory. Those of 8-bit rows never are, as
/// they would take twice the room of the rows.
void Shard::plan_sketches() {
  const std::int64_t memory = device_.info().memory_bytes;
  std::int64_t copy_bytes = 0;
  for (Segment& segment : segments_) {
    Chunk& chunk = segment.chunk();
    if (!sketches_in_place(chunk.rows)) copy_bytes += 2 * chunk.rows.size();
    chunk.keeps_sketch = itemsize(chunk.rows.dtype()) > 1 && (memory == 0 || copy_bytes <= memory / 8);
  }
}

Labels Shard::labels() const {
  Labels all;
  for (const Segment& segment : segments_) {
    for (std::int64_t row = 0, length = segment.length(); row < length; ++row) {
      if (!segment.has(row)) continue;
      all.serials.push_back(segment.labels().serial(row));
      all.ids.push_back(segment.labels().id(row));
    }
  }
  return all;
}

void Shard::gather(std::span<const std::int64_t> ids, const Array& out) const {
  struct Moves {
    Numbers rows, places;
  };
  std::map<std::size_t, Moves> moves;
  for (std::int64_t i = 0; i < std::ssize(ids); ++i) {
    if (const std::optional<Place> place = find(ids[i])) {
      moves[place->segment].rows.push_back(place->row);
      moves[place->segment].places.push_back(i);
    }
  }
  for (const auto& [segment, own] : moves) {
    const Array rows = take(segments_[segment].rows(), Array(own.rows, device_), {.axis = 0});
    if (own.places.back() - own.places.front() + 1 == rows.shape(0)) {
      out.slice(0, own.places.front(), own.places.back() + 1).assign(rows);
    } else {
      put(out, Array(own.places, device_), rows, {.axis = 0});
    }
  }
}

void Shard::visit(Search& search) {
  for (Segment& segment : segments_) search.visit(segment.chunk());
}

Array Shard::look_up_ids(const Array& serials) const {
  const Array ids = full(serials.shape(), -1, {int64, device_});
  for (const Segment& segment : segments_) segment.look_up_ids(reshape(serials, {-1}), reshape(ids, {-1}));
  return ids;
}

}  // namespace warploom::ops::search
