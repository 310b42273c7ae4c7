#pragma once

#include <functional>
#include <mutex>

#include "ops/search/index/shard.hpp"

// An Index across its ranks. index.cpp has the checks and most calls, range.cpp `range_search`, and file.cpp saving and
// loading. Each rank's rows are in a Shard (shard.hpp), which is a list of Segments (segment.hpp).
namespace warploom::search {

/// Its functions are called with the mutex held, and by every rank.
struct Index::State {
  using Labels = ops::search::Labels;
  using Numbers = ops::search::Numbers;

  /// An empty index, for rows like these.
  State(std::string_view op, const Array& rows, const IndexOptions& options);

  /// It `shares` the rows if nothing else has them.
  static std::shared_ptr<State> restore(std::string_view op, const IndexContents& contents, const LoadOptions& options,
                                        bool shares);

  /// Checks a call's rows and ids, and adds them.
  void add(std::string_view op, const Array& rows, const Array& ids, bool shares);
  /// Takes in this rank's share of rows that have been checked, and that every rank has.
  void append_share(std::string_view op, const Array& rows, const Labels& labels, bool shares);
  /// Refuses the queries and mask of a search unless they fit, and are the same on every rank. `describe` checks and
  /// describes the other arguments.
  void require_request(std::string_view op, const Array& queries, const Array& mask,
                       const std::function<std::string()>& describe) const;
  Neighbors search(const Array& queries, std::int64_t k, const Array& mask);
  /// Whether any rank has each id.
  std::vector<bool> contains(const Numbers& ids) const;
  /// The ids, once it is sure that every rank passed the same, and that each is in the index.
  Numbers known_ids(std::string_view op, const Array& ids) const;
  Array gather(std::span<const std::int64_t> ids) const;
  /// Of all ranks' rows, with both lists written out.
  Labels labels() const;
  /// A rank that does not keep the rows only helps to gather them.
  IndexContents contents(bool keeps_rows) const;

  const std::string metric_name;
  const ops::search::Metric metric;
  const dist::Group group;
  const bool local;
  const Device device;
  const DType dtype;
  const std::int64_t dimension;

  std::mutex mutex;
  ops::search::Shard shard;
  // These are the same on every rank.
  std::int64_t size = 0;
  std::int64_t added = 0;
  /// The shares rotate with each addition, so that single rows spread over the ranks too.
  std::int64_t additions = 0;
  /// Of those that callers have ever chosen, or -1.
  std::int64_t greatest_id = -1;

 private:
  void append(std::string_view op, const Array& rows, const Labels& labels, std::int64_t first, std::int64_t last,
              bool shares);
  void require_unused(std::string_view op, const Numbers& ids, std::int64_t count) const;
};

}  // namespace warploom::search

namespace warploom::ops::search {

/// Refuses what is not one id or a list of them.
Numbers read_ids(std::string_view op, const Array& ids);
void require_distinct(std::string_view op, Numbers ids);

}  // namespace warploom::ops::search
