// Sorting brings equal values together, and compaction keeps the first of each run.
#include "ops/scan/compact.hpp"
#include "runtime/op_entry.hpp"
#include "warploom/copy.hpp"
#include "warploom/creation.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/manipulation.hpp"
#include "warploom/scan.hpp"
#include "warploom/sort.hpp"
#include "warploom/views.hpp"

namespace warploom::added {
namespace {

Array starts_of_runs(const Array& sorted) {
  Array starts = empty_like(sorted, {bool_});
  fill(starts.slice(0, 0, 1), true);
  not_equal(sorted.slice(0, 1), sorted.slice(0, 0, -1), {starts.slice(0, 1)});
  return starts;
}

Array lengths_of_runs(const ops::scan::Marks& marks, std::int64_t size) {
  const Array starts = marks.positions();
  Array lengths = empty_like(starts);
  subtract(starts.slice(0, 1), starts.slice(0, 0, -1), {lengths.slice(0, 0, -1)});
  subtract(size, starts.slice(0, -1), {lengths.slice(0, -1)});
  return lengths;
}

Unique without_positions(const Array& x, bool with_counts) {
  const Array sorted = sort(reshape(x, {x.size()}));
  const ops::scan::Marks marks(starts_of_runs(sorted));
  return {.values = marks.select(sorted), .counts = with_counts ? lengths_of_runs(marks, x.size()) : Array()};
}

Unique with_positions(const Array& x, bool with_all) {
  const Array flat = reshape(x, {x.size()});
  const Array order = argsort(flat), sorted = take(flat, order), starts = starts_of_runs(sorted);
  const ops::scan::Marks marks(starts);
  const Array inverse = empty_like(order);
  constexpr std::int64_t most_put = 1 << 29;
  const Array ranks = cumulative_sum(starts) - 1;
  for (std::int64_t first = 0; first < x.size(); first += most_put) {
    put(inverse, order.slice(0, first, first + most_put), ranks.slice(0, first, first + most_put));
  }
  return {marks.select(sorted), with_all ? marks.select(order) : Array(), reshape(inverse, x.shape()),
          with_all ? lengths_of_runs(marks, x.size()) : Array()};
}

}  // namespace

Array unique_values(const Array& x) {
  const runtime::OpEntry entry("unique_values", x);
  return entry ? entry.result() : without_positions(x, false).values;
}

Unique unique_counts(const Array& x) {
  const runtime::OpEntry entry("unique_counts", x);
  return entry ? Unique{.values = entry.result(0), .counts = entry.result(1)} : without_positions(x, true);
}

Unique unique_inverse(const Array& x) {
  const runtime::OpEntry entry("unique_inverse", x);
  return entry ? Unique{.values = entry.result(0), .inverse_indices = entry.result(1)} : with_positions(x, false);
}

Unique unique_all(const Array& x) {
  const runtime::OpEntry entry("unique_all", x);
  return entry ? Unique{entry.result(0), entry.result(1), entry.result(2), entry.result(3)} : with_positions(x, true);
}

}  // namespace warploom::added
