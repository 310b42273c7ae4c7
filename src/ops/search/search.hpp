#pragma once

#include <optional>
#include <vector>

#include "ops/search/scan.hpp"
#include "ops/search/sketch.hpp"
#include "warploom/search.hpp"

// One search, over a base that comes in chunks. knn, Index and StreamingSearch differ only in where those come from.
namespace warploom::ops::search {

/// Rows that one kernel can take.
struct Chunk {
  Array rows;
  std::int64_t first_index = 0;
  /// For later searches.
  bool keeps_sketch = false;
  std::optional<Sketch> sketch{};
};

/// Slices of `rows` that are short enough to be chunks on `device`. The first row has the index `first_index`.
std::vector<Chunk> split_into_chunks(const Array& rows, std::int64_t first_index, const DeviceInfo& device);

/// Refuses a k or a mask that does not fit these queries and this many rows.
void require_request(std::string_view op, const Array& queries, std::int64_t k, const Array& mask, std::int64_t rows);

class Search {
 public:
  /// The arguments have been checked. The mask may lie on any device.
  Search(const Array& queries, std::int64_t k, Metric metric, const Array& mask, DType base_dtype);

  /// May leave a sketch in the chunk.
  void visit(Chunk& chunk);
  /// Takes in what the other ranks have found.
  void merge_across(const dist::Group& group);
  warploom::search::Neighbors result() const;

 private:
  Ranking allocate() const;
  Ranking best() const;

  Array queries_;
  bool one_query_;
  std::int64_t k_;
  Metric metric_;
  Array mask_;
  /// Undefined before the first chunk.
  Ranking best_;
};

}  // namespace warploom::ops::search
