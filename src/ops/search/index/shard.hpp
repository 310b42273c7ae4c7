#pragma once

#include <unordered_map>

#include "ops/search/index/segment.hpp"

namespace warploom::ops::search {

/// The rows of an Index that one rank holds. It knows nothing of other ranks, and trusts its arguments.
class Shard {
 public:
  explicit Shard(Device device) : device_(device) {}

  /// Rows `first` to `last` of these, ready for `append`. They are copied unless they lie on the device and `shares`.
  std::vector<Segment> prepare(const Array& rows, const Labels& labels, std::int64_t first, std::int64_t last,
                               bool shares) const;
  /// Their serials follow all that are here.
  void append(std::vector<Segment> segments);
  /// Passes over the ids that are not here.
  void remove(const Numbers& ids);
  /// Drops removed rows once they are a quarter of their segment, and joins neighbours of like size. So few segments
  /// remain, and a row is copied a logarithmic number of times. Without the memory for that, it leaves them.
  void tidy();

  bool contains(std::int64_t id) const { return find(id).has_value(); }
  /// Of every row, with both lists written out.
  Labels labels() const;
  /// Writes the rows with these ids to their places in `out`, and leaves the places of the others.
  void gather(std::span<const std::int64_t> ids, const Array& out) const;
  void visit(Search& search);
  /// The ids of those serials that are here and have an id of their own. The rest get -1, or that same number.
  Array look_up_ids(const Array& serials) const;

 private:
  struct Place {
    std::size_t segment;
    std::int64_t row;
  };
  std::optional<Place> find(std::int64_t id) const;
  void replace(std::size_t first, std::size_t count);
  void plan_sketches();

  Device device_;
  std::vector<Segment> segments_;
  /// For the ids that differ from their serials.
  std::unordered_map<std::int64_t, std::int64_t> serials_;
};

}  // namespace warploom::ops::search
