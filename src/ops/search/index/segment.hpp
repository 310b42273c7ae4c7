#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ops/search/search.hpp"

// Inside an Index a row goes by its serial: the number of rows added before it. Searches rank by serials, masks are
// indexed by them, and only the results are turned into ids.
namespace warploom::ops::search {

using Numbers = std::vector<std::int64_t>;

/// What some rows are called. Both lists stay empty for as long as they can, so that plain rows cost the host nothing.
struct Labels {
  std::int64_t first_serial = 0;
  /// Ascending. Empty if they count up from the first.
  Numbers serials{};
  /// Empty if they are the serials.
  Numbers ids{};

  std::int64_t serial(std::int64_t row) const { return serials.empty() ? first_serial + row : serials[row]; }
  std::int64_t id(std::int64_t row) const { return ids.empty() ? serial(row) : ids[row]; }
  /// Of these rows, which are at least one.
  Labels slice(std::int64_t first, std::int64_t last) const;
};

/// One chunk of an Index. A row that is removed is only masked, until `compacted` drops it.
class Segment {
 public:
  /// The rows are `walkable`, and at least one.
  Segment(const Array& rows, Labels labels);
  /// The rows that these still have, of which there is at least one.
  static Segment compacted(std::span<const Segment> segments);

  Chunk& chunk() { return chunk_; }
  const Array& rows() const { return chunk_.rows; }
  const Labels& labels() const { return labels_; }
  /// Rows, with and without those removed.
  std::int64_t length() const { return rows().shape(0); }
  std::int64_t size() const { return length() - removed_count_; }
  bool has(std::int64_t row) const { return removed_.empty() || !removed_[row]; }
  std::optional<std::int64_t> find(std::int64_t serial) const;

  void remove(const Numbers& rows);
  /// Where one of `serials` belongs to a row with an id of its own, writes that to `ids`. Both are [count].
  void look_up_ids(const Array& serials, const Array& ids) const;

 private:
  Chunk chunk_;
  Labels labels_;
  /// `labels_.ids` on the device.
  Array ids_;
  std::vector<bool> removed_;
  std::int64_t removed_count_ = 0;
};

}  // namespace warploom::ops::search
