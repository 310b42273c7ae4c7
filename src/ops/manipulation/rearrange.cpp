#include "warploom/rearrange.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "runtime/op_entry.hpp"
#include "warploom/copy.hpp"
#include "warploom/creation.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/fuse.hpp"
#include "warploom/manipulation.hpp"
#include "warploom/math.hpp"
#include "warploom/matmul.hpp"
#include "warploom/scan.hpp"
#include "warploom/sort.hpp"
#include "warploom/views.hpp"

namespace warploom::added {
namespace {

/// Copies the two parts along each axis, from this one on, past each other.
void roll_parts(const Array& x, const Array& y, const Dims& shifts, int axis) {
  while (axis < x.ndim() && shifts[axis] == 0) ++axis;
  if (axis == x.ndim()) return y.assign(x);
  const std::int64_t shift = shifts[axis], rest = x.shape(axis) - shift;
  roll_parts(x.slice(axis, 0, rest), y.slice(axis, shift), shifts, axis + 1);
  roll_parts(x.slice(axis, rest), y.slice(axis, 0, shift), shifts, axis + 1);
}

std::int64_t elements_between(const Array& x, int first_axis, int last_axis) {
  return element_count("reshape", Shape(std::span(x.shape().begin() + first_axis, last_axis - first_axis)));
}

/// Lengthens `axis`, by repeating all that lies from `first_repeated` on.
Array repeated(std::string_view op, const Array& x, int axis, int first_repeated, std::int64_t count) {
  require(count >= 0, "{}: a count must not be negative; got {}", op, count);
  Shape shape = x.shape();
  shape[axis] = element_count(op, {shape[axis], count});
  const std::int64_t outer = elements_between(x, 0, first_repeated),
                     inner = elements_between(x, first_repeated, x.ndim());
  return reshape(copy(broadcast_to(reshape(x, {outer, 1, inner}), {outer, count, inner})), shape);
}

Array repeated_by_counts(const Array& x, int axis, const Array& repeats) {
  ops::common_device("repeat", {x, repeats});
  require(
      is_integer(repeats.dtype()) && repeats.ndim() <= 1 && (repeats.size() == 1 || repeats.size() == x.shape(axis)),
      "repeat: repeats must be one integer, or one for each of the {} places; got {} {}", x.shape(axis),
      repeats.dtype(), repeats.shape());
  if (x.shape(axis) == 0) return copy(x);
  const Array counts = broadcast_to(repeats, {x.shape(axis)}).astype(int64), ends = cumulative_sum(counts);
  const std::vector<std::int64_t> known =
      stack({min(counts), max(counts), ends.select(0, -1)}).to_vector<std::int64_t>();
  require(known[0] >= 0, "repeat: a count must not be negative; got {}", known[0]);
  element_count("repeat", {known[1], x.shape(axis)});
  return take(x, searchsorted(ends, arange(known[2], {int64, x.device()}), {"right"}), {axis});
}

Array triangle(std::string_view op, const Array& x, std::int64_t k, int side) {
  static const auto* const keep =
      new auto(fuse([](const Expr& value, const Expr& row,
                       const Expr& column) { return where(column <= row, value, cast(0, value.dtype())); },
                    "triangle"));
  const runtime::OpEntry entry(op, x, k);
  if (entry) return entry.result();
  require(x.ndim() >= 2, "{}: x must have two axes or more; got the shape {}", op, x.shape());
  if (x.size() == 0) return empty_like(x);
  // Counted downward, the upper triangle is the lower.
  const CreationOptions options{ops::index_dtype({x}) == int32 && x.size() < (1 << 29) ? int32 : int64, x.device()};
  const auto count = [&](std::int64_t first, std::int64_t length) {
    return arange(side * first, side * (first + length), side, options);
  };
  const Array rows = count(std::clamp(k, -x.shape(-2), x.shape(-1)), x.shape(-2));
  return (*keep)(x, expand_dims(rows, 1), count(0, x.shape(-1)));
}

/// x as a matrix with the listed axes for its rows, and the shape of the others.
std::pair<Array, Shape> as_rows(const Array& x, const Dims& axes) {
  Dims order = axes;
  Shape others;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (std::ranges::find(axes, axis) != axes.end()) continue;
    order.push_back(axis);
    others.push_back(x.shape(axis));
  }
  const Array moved = permute_dims(x, order);
  return {reshape(moved, {elements_between(moved, 0, axes.size()), element_count("tensordot", others)}), others};
}

}  // namespace

std::vector<Array> broadcast_arrays(const std::vector<Array>& arrays) {
  Shape shape;
  for (const Array& x : arrays) shape = broadcast_shapes("broadcast_arrays", shape, x.shape());
  std::vector<Array> views = arrays;
  for (Array& view : views) view = broadcast_to(view, shape);
  return views;
}

std::vector<Array> meshgrid(const std::vector<Array>& arrays, const MeshgridOptions& options) {
  require(options.indexing == "xy" || options.indexing == "ij", "meshgrid: indexing is xy or ij, not '{}'",
          options.indexing);
  const int count = static_cast<int>(arrays.size());
  require(count <= max_ndim, "meshgrid: takes up to {} arrays; got {}", max_ndim, count);
  std::vector<Array> grids;
  for (int i = 0; i < count; ++i) {
    require(arrays[i].ndim() == 1, "meshgrid: each array must have one axis; got the shape {}", arrays[i].shape());
    Shape shape = Shape::filled(count, 1);
    shape[options.indexing == "xy" && count > 1 && i < 2 ? 1 - i : i] = arrays[i].size();
    grids.push_back(reshape(arrays[i], shape));
  }
  grids = broadcast_arrays(grids);
  for (Array& grid : grids) grid = copy(grid);
  return grids;
}

std::vector<Array> unstack(const Array& x, const UnstackOptions& options) {
  const int axis = normalize_axis("unstack", options.axis, x.ndim());
  std::vector<Array> parts(x.shape(axis));
  for (std::int64_t i = 0; i < x.shape(axis); ++i) parts[i] = x.select(axis, i);
  return parts;
}

Array roll(const Array& x, const Dims& shift, const RollOptions& options) {
  const runtime::OpEntry entry("roll", x, shift, options.axis, options.out);
  if (entry) return entry.result();
  const Dims axes = options.axis.value_or(Dims{0});
  require(shift.size() == 1 || shift.size() == axes.size(), "roll: give one shift, or one for each axis; got {}",
          shift);
  const ops::Output result("roll", options.out, x.shape(), x.dtype(), x.device(), {x},
                           options.axis ? ops::Output::Layout::any : ops::Output::Layout::row_major);
  const Array source = options.axis ? x : reshape(x, {x.size()});
  Dims shifts = Dims::filled(source.ndim(), 0);
  for (int i = 0; i < axes.size(); ++i) {
    const int axis = normalize_axis("roll", axes[i], source.ndim());
    const std::int64_t length = std::max<std::int64_t>(source.shape(axis), 1);
    shifts[axis] = (shifts[axis] + shift[shift.size() == 1 ? 0 : i] % length + length) % length;
  }
  roll_parts(source, reshape(result.array(), source.shape()), shifts, 0);
  return result.finish();
}

Array repeat(const Array& x, const Operand& repeats, const RepeatOptions& options) {
  const runtime::OpEntry entry("repeat", x, repeats, options.axis);
  if (entry) return entry.result();
  const Array source = options.axis ? x : reshape(x, {x.size()});
  const int axis = normalize_axis("repeat", options.axis.value_or(0), source.ndim());
  if (repeats.is_array()) return repeated_by_counts(source, axis, repeats.array());
  require(repeats.number().kind() == Scalar::Kind::integer, "repeat: repeats must be an integer, or an array of them");
  return repeated("repeat", source, axis, axis + 1, repeats.number().integer());
}

Array tile(const Array& x, const Dims& repetitions) {
  const runtime::OpEntry entry("tile", x, repetitions);
  if (entry) return entry.result();
  Array tiled = x;
  while (tiled.ndim() < repetitions.size()) tiled = expand_dims(tiled, 0);
  if (std::ranges::count(repetitions, 1) == repetitions.size()) return copy(tiled);
  for (int i = repetitions.size() - 1, axis = tiled.ndim() - 1; i >= 0; --i, --axis) {
    if (repetitions[i] != 1) tiled = repeated("tile", tiled, axis, axis, repetitions[i]);
  }
  return tiled;
}

Array tril(const Array& x, const TriangleOptions& options) { return triangle("tril", x, options.k, 1); }
Array triu(const Array& x, const TriangleOptions& options) { return triangle("triu", x, options.k, -1); }

Array diff(const Array& x, const DiffOptions& options) {
  const runtime::OpEntry entry("diff", x, options.n, options.axis, options.prepend, options.append);
  if (entry) return entry.result();
  const int axis = normalize_axis("diff", options.axis, x.ndim());
  require(options.n >= 0, "diff: n must not be negative; got {}", options.n);
  Shape one_place = x.shape();
  one_place[axis] = 1;
  std::vector<Array> parts;
  for (const Array& part : {options.prepend, x, options.append}) {
    if (part.defined()) parts.push_back(part.ndim() == 0 ? broadcast_to(part, one_place) : part);
  }
  Array result = parts.size() > 1 || options.n == 0 ? concat(parts, {axis}) : x;
  for (std::int64_t i = 0; i < options.n && result.shape(axis) > 0; ++i) {
    const Array later = result.slice(axis, 1), earlier = result.slice(axis, 0, -1);
    result = result.dtype() == bool_ ? later != earlier : later - earlier;
  }
  return result;
}

Array tensordot(const Array& a, const Array& b, int axes) {
  require(axes >= 0 && axes <= std::min(a.ndim(), b.ndim()), "tensordot: a is {} and b is {}; they do not have {} axes",
          a.shape(), b.shape(), axes);
  Dims a_axes, b_axes;
  for (int i = 0; i < axes; ++i) {
    a_axes.push_back(i - axes);
    b_axes.push_back(i);
  }
  return tensordot(a, b, a_axes, b_axes);
}

Array tensordot(const Array& a, const Array& b, const Dims& a_axes, const Dims& b_axes) {
  const Dims left = normalize_axes("tensordot", a_axes, a.ndim()),
             right = normalize_axes("tensordot", b_axes, b.ndim());
  const auto match = [&](std::int64_t i, std::int64_t j) {
    return a.shape(static_cast<int>(i)) == b.shape(static_cast<int>(j));
  };
  require(std::ranges::equal(left, right, match), "tensordot: axes {} of {} and {} of {} must pair up, equally long",
          a_axes, a.shape(), b_axes, b.shape());
  auto [a_rows, shape] = as_rows(a, left);
  const auto [b_rows, b_others] = as_rows(b, right);
  for (const std::int64_t length : b_others) shape.push_back(length);
  return reshape(matmul(matrix_transpose(a_rows), b_rows), shape);
}

}  // namespace warploom::added
