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

// Exact nearest neighbours. A base is [N, D], and queries are [Q, D] or [D]; each is float16, bfloat16, float32,
// float64, float8, int8 or uint8. The metrics are "l2", "sqeuclidean" and "hamming" (smallest first), and "dot" and
// "cosine" (largest first). "hamming" takes bits that are packed in uint8. Scores are float32, or float64 if either
// side is.
namespace warploom::search {

struct Neighbors {
  /// Best first. Ties go to the lower index, and NaN ranks last.
  Array scores;
  /// int64; from an Index, the rows' ids. Where a mask leaves fewer than k rows, the rest are -1, with the worst
  /// infinite score.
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
  /// As in `add`.
  Array ids{};
  /// Each rank passes only its own rows and ids, here and to `add`. They count as added in the order of the ranks.
  bool local = false;
};

struct AddOptions {
  /// Integers that are not negative, one for each row. Without them, a row's id is the number of rows added before it.
  Array ids{};
};

struct SearchOptions {
  /// bool [added] or [Q, added], with an entry for each row ever added, in that order.
  Array mask{};
  /// Lets k exceed the number of rows. The rest are -1, with the worst infinite score.
  bool pad = false;
};

struct RangeOptions {
  Array mask{};
};

/// Query q's results lie from `offsets[q]` to `offsets[q + 1]`, best first.
struct Ranges {
  Array offsets;
  Array scores;
  Array ids;
};

/// All that an Index holds, in the order in which its rows were added.
struct IndexContents {
  std::string metric;
  Array rows;
  /// int64.
  Array ids;
  /// int64: for each row, the number of rows added before it.
  Array serials;
  std::int64_t added = 0;
};

struct LoadOptions {
  OptionalDevice device{};
  /// Every rank reads the same contents, and keeps its share.
  dist::Group group{};
};

/// A base that is searched many times. It shares a base that lies on its device, which must not change afterwards.
/// Threads may use one Index together. A call that is refused changes nothing.
class Index {
 public:
  explicit Index(const Array& base, const IndexOptions& options = {});

  /// Appends a copy of [M, D] or [D] rows of the base's dtype. An id that is in use is refused.
  void add(const Array& rows, const AddOptions& options = {});
  /// An id that is unknown or repeated is refused. Those removed may be used again.
  void remove(const Array& ids);

  /// As `knn` on all the rows. Ties go to the row that was added first.
  Neighbors search(const Array& queries, std::int64_t k, const SearchOptions& options = {}) const;
  /// Every row whose score is better than `radius`, and not equal to it. It waits for the device.
  Ranges range_search(const Array& queries, double radius, const RangeOptions& options = {}) const;
  /// The rows with these ids: [M, D], or [D] for an id with no axes.
  Array reconstruct(const Array& ids) const;
  bool contains(std::int64_t id) const;
  /// Of all the rows, in the order in which they were added.
  Array ids() const;

  /// Writes a .safetensors file by rename, so that an interruption leaves the earlier file whole. Rank 0 writes it.
  void save(const std::string& path) const;
  /// Throws FileError if the file is damaged, of a newer version, or no saved Index.
  static Index load(const std::string& path, const LoadOptions& options = {});
  /// A copy on `cpu`.
  IndexContents contents() const;
  static Index from_contents(const IndexContents& contents, const LoadOptions& options = {});

  /// Rows, over all ranks.
  std::int64_t size() const;
  /// Rows ever added, those removed since included: the length of a mask.
  std::int64_t added() const;
  std::int64_t dimension() const;
  const std::string& metric() const;
  DType dtype() const;
  Device device() const;
  const dist::Group& group() const;

 private:
  struct State;
  explicit Index(std::shared_ptr<State> state) : state_(std::move(state)) {}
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
