#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ops/search/exact/scan.hpp"
#include "ops/search/filter/sketch.hpp"
#include "warploom/search.hpp"

// One search, over a base that comes in chunks. knn, Index and StreamingSearch differ only in where those come from.
namespace warploom::ops::search {

/// Rows that one kernel can take.
struct Chunk {
  Array rows;
  std::int64_t first_index = 0;
  /// int64, ascending: the rows' indices, where they do not simply count up from `first_index`.
  Array indices{};
  /// bool: false for the rows that have been removed. Undefined if none has.
  Array present{};
  /// For later searches.
  bool keeps_sketch = false;
  std::optional<Sketch> sketch{};

  /// These rows, without the sketch.
  Chunk slice(std::int64_t first, std::int64_t last) const;
};

/// Slices of `rows` that are short enough to be chunks on `device`. The first row has the index `first_index`.
std::vector<Chunk> split_into_chunks(const Array& rows, std::int64_t first_index, const DeviceInfo& device);

void require_k(std::string_view op, std::int64_t k, std::int64_t rows);
/// Refuses a mask that does not fit these queries and this many rows.
void require_mask(std::string_view op, const Array& queries, const Array& mask, std::int64_t rows);

/// For queries that meet one base after another, as the rows of k-means do. All the bases are sketched in one frame, so
/// the queries need sketching only once. Queries and bases have one dtype, float32 or float64.
struct KeptQueries {
  Array frame;
  /// By the first query of each batch.
  std::map<std::int64_t, QuerySketch> sketches;
};

class Search {
 public:
  /// The arguments have been checked. The mask may lie on any device.
  Search(const Array& queries, std::int64_t k, Metric metric, const Array& mask, DType base_dtype,
         KeptQueries* kept = nullptr);

  /// May leave a sketch in the chunk.
  void visit(Chunk& chunk);
  /// Takes in what the other ranks have found.
  void merge_across(const dist::Group& group);
  /// Its indices may be the search's own.
  warploom::search::Neighbors result() const;

 private:
  Ranking allocate() const;
  Ranking best() const;
  void visit_bits(const Chunk& chunk);
  void visit_rows(Chunk& chunk, Metric metric, Array& queries);

  /// In their `sum_dtype`. For 'hamming' they stay packed.
  Array queries_;
  DType sums_;
  bool one_query_;
  std::int64_t k_;
  Metric metric_;
  Array mask_;
  KeptQueries* kept_;
  std::int64_t unmasked_rows_ = 0;
  /// Undefined before the first chunk.
  Ranking best_;
};

}  // namespace warploom::ops::search
