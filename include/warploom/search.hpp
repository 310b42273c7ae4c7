#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "warploom/array.hpp"
#include "warploom/dist.hpp"

namespace warploom {

struct TopkOptions {
  int axis = -1;
  bool largest = true;
};

struct Topk {
  Array values;
  /// int64.
  Array indices;
};

/// The k largest or smallest along an axis, best first. Ties go to the lower index, and NaN counts as the largest.
Topk topk(const Array& x, std::int64_t k, const TopkOptions& options = {});

}  // namespace warploom

// Exact nearest neighbours. A base is [N, D], and queries are [Q, D] or [D]; each is float16, bfloat16, float32 or
// float64. The metrics are "l2" and "sqeuclidean" (smallest first), and "dot" and "cosine" (largest first). Scores are
// float32, or float64 if either side is.
namespace warploom::search {

struct Neighbors {
  /// Best first. Ties go to the lower index, and NaN ranks last.
  Array scores;
  /// int64. Where a mask leaves fewer than k rows, the rest are -1, with the worst infinite score.
  Array indices;
};

struct KnnOptions {
  std::string metric = "l2";
  /// bool [N] or [Q, N]: the rows that may be returned.
  Array mask{};
};

/// The k best rows for each query, of which the result does not depend on the other queries.
Neighbors knn(const Array& queries, const Array& base, std::int64_t k, const KnnOptions& options = {});

struct PairwiseOptions {
  std::string metric = "l2";
  Array out{};
};

/// Every score, as [Q, N] or [N].
Array pairwise(const Array& queries, const Array& base, const PairwiseOptions& options = {});

/// The length of each row, in the dtype of scores.
Array norms(const Array& rows, const OutOptions& options = {});

struct IndexOptions {
  std::string metric = "l2";
  /// Every rank passes the same arguments to every call, keeps its share of the rows, and gets the whole result.
  dist::Group group{};
  /// Where the rows are kept; by default where the base lies.
  OptionalDevice device{};
};

struct SearchOptions {
  Array mask{};
};

/// A base that is searched many times. It shares a base that lies on its device, which must not change afterwards.
/// Threads may use one Index together.
class Index {
 public:
  explicit Index(const Array& base, const IndexOptions& options = {});

  /// Appends a copy of [M, D] or [D] rows of the base's dtype, which take the next indices.
  void add(const Array& rows);
  /// As `knn` on all the rows so far.
  Neighbors search(const Array& queries, std::int64_t k, const SearchOptions& options = {}) const;

  /// Rows, over all ranks.
  std::int64_t size() const;
  std::int64_t dimension() const;
  const std::string& metric() const;
  DType dtype() const;
  Device device() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// One search of a base that arrives in pieces, and need not fit on the device. It gives what `knn` would.
class StreamingSearch {
 public:
  /// `options.mask` covers the whole base, and may lie on any device.
  StreamingSearch(const Array& queries, std::int64_t k, const KnnOptions& options = {});

  /// The next rows of the base, on the queries' device. They are not kept.
  void feed(const Array& rows);
  Neighbors result() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace warploom::search
