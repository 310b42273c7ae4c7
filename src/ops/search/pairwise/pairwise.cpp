#include <algorithm>

#include "blocks/math/floats.hpp"
#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/search/pairwise/distances.hpp"
#include "runtime/op_entry.hpp"
#include "warploom/copy.hpp"
#include "warploom/math.hpp"
#include "warploom/matmul.hpp"
#include "warploom/reduce.hpp"
#include "warploom/search.hpp"
#include "warploom/views.hpp"

namespace warploom::search {
namespace {

using namespace ops::search;

/// Rows of length 1, or of zeros.
Array normalized(const Array& x, DType dtype) {
  static const ops::ElementFunction divide_or_zero("normalize_rows", [](std::span<const Expr> values) {
    const Expr& length = values[1];
    return Exprs{select(math::bits_of(length) == 0, 0, values[0] / length)};
  });
  const Array wide = x.astype(dtype);
  return ops::map(divide_or_zero, {wide, norm(wide, {.axis = 1, .keepdims = true})});
}

void fill_block(Metric metric, const Array& queries, const Array& base, const Array& out) {
  if (is_distance(metric)) return fill_distances({metric, queries, base, out});
  const DType dtype = out.dtype();
  if (metric == Metric::dot) {
    const DType common = queries.dtype() == base.dtype() ? base.dtype() : dtype;
    gemm(queries.astype(common), base.astype(common).T(), {.out_dtype = dtype, .out = out});
    return;
  }
  static const ops::ElementFunction clip_to_one(
      "clip_cosines", [](std::span<const Expr> values) { return Exprs{clip(values[0], -1, 1)}; });
  matmul(normalized(queries, dtype), normalized(base, dtype).T(), {.out = out});
  ops::map(clip_to_one, {out}, out);
}

}  // namespace

Array pairwise(const Array& queries, const Array& base, const PairwiseOptions& options) {
  const runtime::OpEntry entry("search.pairwise", queries, base, options.metric, options.out);
  if (entry) return entry.result();
  const Metric metric = parse_metric("pairwise", options.metric);
  require_vectors("pairwise", "queries", queries, true);
  require_vectors("pairwise", "base", base, false);
  require_dimension("pairwise", "queries", queries, base.shape(1));
  const Device device = ops::common_device("pairwise", {queries, base});
  const DType dtype = score_dtype(queries.dtype(), base.dtype());
  require_comparable("pairwise", device, metric, metric == Metric::hamming ? queries.dtype() : dtype, base.dtype(),
                     base.shape(1));
  const std::int64_t rows = base.shape(0);
  const Shape shape = queries.ndim() == 1 ? Shape{rows} : Shape{queries.shape(0), rows};
  const ops::Output result("pairwise", options.out, shape, dtype, device, {queries, base},
                           ops::Output::Layout::row_major);
  if (result.array().size() == 0) return result.finish();
  if (base.shape(1) == 0) {
    fill(result.array(), 0);
    return result.finish();
  }

  // float16 holds every 8-bit number.
  const auto readable = [&](const Array& x) {
    if (metric == Metric::hamming) return unpack_bits(x, float16);
    const Array floats = itemsize(x.dtype()) > 1 ? x : x.astype(float16);
    return floats.shape(1) > 1 && floats.stride(1) != 1 ? copy(floats) : floats;
  };
  const auto reach = [&](const Array& x) {
    const std::int64_t columns = metric == Metric::hamming ? 8 * x.shape(1) : round_up(x.shape(1), 8);
    return rows_within_reach(device.info(), 2 * std::max(std::abs(row_stride(x)), columns), dtype);
  };
  const Array all_queries = as_matrix(queries), out = as_matrix(result.array());
  const std::int64_t height = std::min(reach(all_queries), reach(out)), width = reach(base);
  for (std::int64_t column = 0; column < rows; column += width) {
    const Array some_rows = readable(base.slice(0, column, column + width));
    for (std::int64_t row = 0; row < out.shape(0); row += height) {
      fill_block(metric == Metric::hamming ? Metric::sqeuclidean : metric,
                 readable(all_queries.slice(0, row, row + height)), some_rows,
                 out.slice(0, row, row + height).slice(1, column, column + width));
    }
  }
  return result.finish();
}

Array norms(const Array& rows, const OutOptions& options) {
  const runtime::OpEntry entry("search.norms", rows, options.out);
  if (entry) return entry.result();
  require_vectors("norms", "rows", rows, true);
  return norm(rows.astype(compute_dtype(rows.dtype())), {.axis = -1, .out = options.out});
}

}  // namespace warploom::search
