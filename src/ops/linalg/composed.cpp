// Norms, powers and products, made of other ops.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/linalg/batch.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/creation.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/linalg.hpp"
#include "warploom/matmul.hpp"
#include "warploom/rearrange.hpp"
#include "warploom/views.hpp"

namespace warploom::linalg {
namespace {

using namespace ops::matrices;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The greatest of these non-negative values along the last axis, or for a negative order the least.
Array extreme(const Array& values, double ord) {
  return ord > 0 ? norm(values, {.axis = -1, .ord = infinity}) : min(values, {.axis = -1});
}

Array norm_of_matrices(const Array& x, const registry::Value& order) {
  if (const auto* word = std::get_if<std::string>(&order)) {
    require(*word == "fro" || *word == "nuc", "linalg.matrix_norm: ord is fro, nuc or a number, not '{}'", *word);
    return *word == "fro" ? norm(x, {.axis = {-2, -1}}) : sum(svdvals(x), {.axis = -1});
  }
  const double ord = std::get<Scalar>(order).real(), size = std::abs(ord);
  require(size == 1 || size == 2 || size == infinity, "linalg.matrix_norm: ord is 1, 2 or inf with either sign, not {}",
          ord);
  return extreme(size == 2 ? svdvals(x) : norm(x, {.axis = size == 1 ? -2 : -1, .ord = 1}), ord);
}

}  // namespace

Array diagonal(const Array& x, const DiagonalOptions& options) {
  require_matrices("linalg.diagonal", x);
  const std::int64_t rows = x.shape(-2), columns = x.shape(-1), offset = std::clamp(options.offset, -rows, columns);
  const Array corner = offset < 0 ? x.slice(-2, -offset) : x.slice(-1, offset);
  Shape shape = batch_shape(x);
  shape.push_back(std::min(corner.shape(-2), corner.shape(-1)));
  Strides strides = x.strides();
  strides.erase(x.ndim() - 1);
  strides[x.ndim() - 2] += x.stride(-1);
  return runtime::as_strided(corner, shape, strides);
}

Array trace(const Array& x, const TraceOptions& options) {
  const runtime::OpEntry entry("linalg.trace", x, options.offset, options.dtype);
  if (entry) return entry.result();
  require_matrices("linalg.trace", x);
  const Array total = sum(diagonal(x, {options.offset}).astype(options.dtype.value_or(x.dtype())), {.axis = -1});
  return total.astype(options.dtype.value_or(total.dtype()));
}

Array cross(const Array& a, const Array& b, const CrossOptions& options) {
  constexpr std::string_view op = "linalg.cross";
  const runtime::OpEntry entry(op, a, b, options.axis);
  if (entry) return entry.result();
  const Array u = moveaxis(a, normalize_axis(op, options.axis, a.ndim()), -1);
  const Array v = moveaxis(b, normalize_axis(op, options.axis, b.ndim()), -1);
  require(u.shape(-1) == 3 && v.shape(-1) == 3, "{}: a is {} and b is {}; axis {} of both must have 3 elements", op,
          a.shape(), b.shape(), options.axis);
  const auto turned = [](const Array& x, std::int64_t shift) { return roll(x, {shift}, {{{-1}}}); };
  return moveaxis(turned(u, -1) * turned(v, 1) - turned(u, 1) * turned(v, -1), -1, options.axis);
}

Array outer(const Array& a, const Array& b) {
  const runtime::OpEntry entry("linalg.outer", a, b);
  if (entry) return entry.result();
  require(a.ndim() == 1 && b.ndim() == 1, "linalg.outer: a is {} and b is {}; each must have one axis", a.shape(),
          b.shape());
  return expand_dims(a, 1) * b;
}

Array matrix_power(const Array& x, std::int64_t n) {
  const runtime::OpEntry entry("linalg.matrix_power", x, n);
  if (entry) return entry.result();
  require_square("linalg.matrix_power", x);
  if (n == 0) return copy(broadcast_to(eye(x.shape(-1), {.dtype = x.dtype(), .device = x.device()}), x.shape()));
  if (n == 1) return copy(x);
  Array factor = n < 0 ? inv(x) : x, result;
  for (std::uint64_t bits = n < 0 ? -static_cast<std::uint64_t>(n) : n; bits != 0; bits >>= 1) {
    if ((bits & 1) != 0) result = result.defined() ? matmul(result, factor) : factor;
    if (bits > 1) factor = matmul(factor, factor);
  }
  return result;
}

Array matrix_norm(const Array& x, const MatrixNormOptions& options) {
  const registry::Value order = std::visit([](const auto& ord) { return runtime::to_value(ord); }, options.ord);
  const runtime::OpEntry entry("linalg.matrix_norm", x, options.keepdims, order);
  if (entry) return entry.result();
  require_matrices("linalg.matrix_norm", x);
  const Array norms = norm_of_matrices(x, order);
  return options.keepdims ? expand_dims(expand_dims(norms, -1), -1) : norms;
}

Array vector_norm(const Array& x, const NormOptions& options) {
  const double ord = options.ord;
  const runtime::OpEntry entry("linalg.vector_norm", x, options.axis.listed(), options.keepdims, ord, options.out);
  if (entry) return entry.result();
  if (ord == 1 || ord == 2 || ord == infinity) return norm(x, options);
  require(!std::isnan(ord), "linalg.vector_norm: ord must not be NaN");
  const Array sizes = abs(is_inexact(x.dtype()) ? x : x.astype(default_dtype()));
  const ReduceOptions along{options.axis, options.keepdims};
  if (ord == -infinity) return min(sizes, {options.axis, options.keepdims, options.out});
  if (ord == 0) return positive(sum(sizes != 0, along).astype(sizes.dtype()), {options.out});
  // Relative to the element that weighs most, no power overflows.
  const Array wide = sizes.astype(compute_dtype(sizes.dtype()));
  Array unit = ord > 0 || x.size() == 0 ? norm(wide, {options.axis, true, infinity}) : min(wide, {options.axis, true});
  unit = where(isfinite(unit) & (unit > 0), unit, 1);
  const Array total = sum(pow(wide / unit, ord), along);
  return positive((pow(total, 1 / ord) * reshape(unit, total.shape())).astype(sizes.dtype()), {options.out});
}

}  // namespace warploom::linalg
