#include "ops/scan/compact.hpp"

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/scan/lines.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/indexing.hpp"
#include "warploom/kernel/language.hpp"
#include "warploom/kernel/scan.hpp"
#include "warploom/manipulation.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::scan {
namespace {

using namespace kernel;

constexpr int threads = 256, items = 16, tile_length = threads * items;

enum class Gives : std::uint8_t { counts, positions, elements };

struct CompactSpec {
  Gives gives;
  DType mask, dtype, index_dtype;
  auto operator<=>(const CompactSpec&) const = default;
};

void compact_kernel(const CompactSpec& spec) {
  set_workgroup_size(threads);
  const Buffer mask = input("mask", spec.mask, {.streaming = true});
  const Buffer out = output("out", spec.dtype);
  const Expr size = scalar("size", spec.index_dtype);
  const TileScan tile(threads, items);
  const Expr start = cast(group_id(), spec.index_dtype) * tile_length;
  const TileScan::Place place{.start = start, .count = cast(min(size - start, tile_length), int32), .is_aligned = true};
  Exprs marks = tile.load(mask, place);
  for (Expr& mark : marks) mark = cast(cast(mark, bool_), int32);
  if (spec.gives == Gives::counts) {
    const Expr count = workgroup_sum(tree_reduce(marks, std::plus<>()));
    when(local_id() == 0, [&] { out.store(group_id(), count); });
    return;
  }

  const Expr before = input("offsets", spec.index_dtype)[group_id()];
  Exprs values;
  if (spec.gives == Gives::elements) values = tile.load(input("x", spec.dtype, {.streaming = true}), place);
  const Exprs ranks = tile.inclusive_scan(marks, 0, std::plus<>()).running;
  for (int i = 0; i < items; ++i) {
    when(marks[i] != 0,
         [&] { out.store(before + ranks[i] - 1, values.empty() ? start + tile.position(i) : values[i]); });
  }
}

Array flat_and_aligned(const Array& x) {
  return reshape(x.is_contiguous() && runtime::alignment(x) >= 16 ? x : copy(x), {x.size()});
}

void launch(Gives gives, DType dtype, const Array& mask, const Array& out, const Arguments& more = {}) {
  Arguments arguments{mask, out, mask.size()};
  arguments.insert(arguments.end(), more.begin(), more.end());
  Kernel(gives == Gives::counts ? "compact_count" : "compact", compact_kernel)
      .launch(mask.device(), {gives, mask.dtype(), dtype, index_dtype({mask})}, ceil_div(mask.size(), tile_length),
              arguments);
}

}  // namespace

Marks::Marks(const Array& mask) : mask_(flat_and_aligned(mask)) {
  if (mask.size() == 0) return;
  const Array counts = empty({1, ceil_div(mask.size(), tile_length), 1}, {int32, mask.device()});
  launch(Gives::counts, int32, mask_, counts);
  offsets_ = offsets_of(counts, index_dtype({mask_}));
  count_ = mask.device().info().offline ? mask.size() : offsets_.select(1, -1).item().integer();
}

Array Marks::positions() const {
  Array out = empty({count_}, {int64, mask_.device()});
  if (count_ > 0) launch(Gives::positions, int64, mask_, out, {offsets_});
  return out;
}

Array Marks::select(const Array& x) const {
  const int bytes = itemsize(x.dtype());
  if (bytes > 8) return take(x, positions());
  Array out = empty({count_}, {x.dtype(), x.device()});
  if (count_ == 0) return out;
  // Elements move as raw words, so that dtypes of one size share a kernel.
  const DType word = bytes == 1 ? uint8 : bytes == 2 ? int16 : bytes == 4 ? int32 : int64;
  const auto as_words = [&](const Array& flat) { return runtime::reinterpret(flat, word, flat.shape(), {1}); };
  launch(Gives::elements, word, mask_, as_words(out), {offsets_, as_words(flat_and_aligned(x))});
  return out;
}

}  // namespace warploom::ops::scan

namespace warploom::added {

std::vector<Array> nonzero(const Array& x) {
  const runtime::OpEntry entry("nonzero", x);
  if (entry) return entry.results();
  require(x.ndim() > 0, "nonzero: x must have an axis; got the shape {}", x.shape());
  ops::require_arithmetic("nonzero", x.device(), x.dtype());
  std::vector<Array> coordinates(x.ndim());
  Array rest = ops::scan::Marks(x).positions();
  for (int axis = x.ndim() - 1; axis > 0; --axis) {
    coordinates[axis] = remainder(rest, x.shape(axis));
    rest = floor_divide(rest, x.shape(axis));
  }
  coordinates[0] = rest;
  return coordinates;
}

Array masked_select(const Array& x, const Array& mask, const MaskedSelectOptions& options) {
  constexpr std::string_view op = "masked_select";
  const runtime::OpEntry entry(op, x, mask, options.axis);
  if (entry) return entry.result();
  ops::common_device(op, {x, mask});
  require(mask.dtype() == bool_, "{}: the mask must be bool, not {}", op, mask.dtype());
  const int axis = options.axis == x.ndim() ? x.ndim() : normalize_axis(op, options.axis, x.ndim());
  Shape shape = x.shape();
  for (const std::int64_t length : mask.shape()) {
    require(axis < shape.size() && shape[axis] == length, "{}: a mask of shape {} does not fit {} at axis {}", op,
            mask.shape(), x.shape(), axis);
    shape.erase(axis);
  }
  const ops::scan::Marks marks(mask);
  if (shape.empty()) return marks.select(x);
  shape.insert(axis, mask.size());
  return take(reshape(x, shape), marks.positions(), {axis});
}

}  // namespace warploom::added
