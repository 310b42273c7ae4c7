#include "ops/reduce/walk.hpp"

#include <algorithm>
#include <limits>

#include "core/powers_of_two.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "runtime/choice.hpp"
#include "runtime/view.hpp"

namespace warploom::ops::reduce {
namespace {

/// Shorter lines gain less from wide units than their edges cost.
constexpr int min_units_to_peel = 32;

std::int64_t product(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t length : shape) count *= length;
  return count;
}

Layout select_axes(const Layout& all, const Dims& axes) {
  Layout part{{}, std::vector<Strides>(all.strides.size())};
  for (const std::int64_t axis : axes) {
    part.shape.push_back(all.shape[static_cast<int>(axis)]);
    for (std::size_t i = 0; i < all.strides.size(); ++i) {
      part.strides[i].push_back(all.strides[i][static_cast<int>(axis)]);
    }
  }
  part.merge_axes();
  return part;
}

/// The layout along whose last axis a unit runs.
const Layout& along_units(const Walk& walk) { return walk.by_columns() ? walk.columns : walk.reduced; }

/// How many elements x's first lies past a multiple of `vector` of them.
std::int64_t phase(const Array& x, int vector) {
  const int size = itemsize(x.dtype());
  if (runtime::alignment(x) >= vector * size) return 0;
  const DeviceInfo& device = x.device().info();
  const bool has_address = (device.capabilities.pointers || device.capabilities.host_memory) && !device.offline;
  const std::int64_t address = has_address ? reinterpret_cast<std::intptr_t>(x.data_ptr()) : x.view().offset;
  return address / size % vector;
}

/// Whether every unit of this array is aligned: each starts where a line does, or if peeled, where the lead's does.
bool units_are_aligned(const Walk& walk, int operand, int vector, bool peeled) {
  if (vector == 1) return true;
  if (phase(walk.arrays[operand], vector) != (peeled ? phase(walk.arrays[walk.lead], vector) : 0)) return false;
  for (const Layout* layout : {&walk.outer, &walk.reduced}) {
    const int axes = layout->shape.size() - (layout == &along_units(walk) ? 1 : 0);
    for (int axis = 0; axis < axes; ++axis) {
      const std::int64_t expected = peeled ? layout->strides[walk.lead][axis] : 0;
      if (layout->shape[axis] > 1 && (layout->strides[operand][axis] - expected) % vector != 0) return false;
    }
  }
  return true;
}

std::int64_t column_tiles(const Walk& walk, const Tiling& tiling) {
  return ceil_div(walk.column_count(), tiling.width * tiling.lines());
}

int outer_per_workgroup(const Tiling& tiling) { return tiling.threads / (tiling.height * tiling.width); }

}  // namespace

std::int64_t Walk::outer_count() const { return product(outer.shape); }
std::int64_t Walk::length() const { return product(reduced.shape); }

Walk make_walk(std::vector<Array> arrays, int inputs, const Shape& shape, AxisSet reduced, bool in_order) {
  Layout all{shape, {}};
  all.strides.reserve(arrays.size());
  for (const Array& x : arrays) all.strides.push_back(broadcast_strides("reduce", x.shape(), x.strides(), shape));

  // An axis along which no input moves may as well be outermost.
  Dims pitch = Dims::filled(shape.size(), 0);
  Dims kept_axes;
  Dims reduced_axes;
  for (int axis = 0; axis < shape.size(); ++axis) {
    for (int i = 0; i < inputs; ++i) pitch[axis] += std::abs(all.strides[i][axis]);
    if (pitch[axis] == 0) pitch[axis] = std::numeric_limits<std::int64_t>::max();
    if (shape[axis] > 1) (reduced[axis] ? reduced_axes : kept_axes).push_back(axis);
  }
  const auto pitch_of = [&](std::int64_t axis) { return pitch[static_cast<int>(axis)]; };
  const auto outermost_first = [&](std::int64_t a, std::int64_t b) {
    return pitch_of(a) != pitch_of(b) ? pitch_of(a) > pitch_of(b) : a < b;
  };
  std::sort(kept_axes.begin(), kept_axes.end(), outermost_first);
  if (!in_order) std::sort(reduced_axes.begin(), reduced_axes.end(), outermost_first);

  Walk walk{std::move(arrays), select_axes(all, kept_axes), select_axes(all, reduced_axes), select_axes(all, {})};
  if (!kept_axes.empty() && (reduced_axes.empty() || pitch_of(kept_axes.back()) < pitch_of(reduced_axes.back()))) {
    const int last = walk.outer.shape.size() - 1;
    walk.columns = select_axes(walk.outer, {last});
    walk.outer.shape[last] = 1;
    walk.outer.merge_axes();
  }
  const auto extent = [&](int i) { return walk.arrays[i].view().end - walk.arrays[i].view().begin; };
  for (int i = 1; i < inputs; ++i) {
    if (extent(i) > extent(walk.lead)) walk.lead = i;
  }
  return walk;
}

DType walk_index_dtype(const Walk& walk) {
  constexpr std::int64_t limit = std::numeric_limits<std::int32_t>::max() - (1 << 24);
  if (walk.length() > limit || walk.outer_count() * walk.column_count() > limit) return int64;
  const auto is_large = [](const Array& x) { return index_dtype({x}) == int64; };
  return std::any_of(walk.arrays.begin(), walk.arrays.end(), is_large) ? int64 : int32;
}

Tiling vectorize(const Walk& walk, const DeviceInfo& device, int max_vector) {
  Tiling tiling{.operands = {},
                .lead = walk.lead,
                .by_columns = walk.by_columns(),
                .outer_rank = walk.outer.rank_class(),
                .reduced_rank = walk.reduced.rank_class(),
                .index = walk_index_dtype(walk),
                .simd = device.vector_bytes == 0};
  const Layout& along = along_units(walk);
  const std::int64_t run = along.shape.back();
  const bool may_peel = !walk.by_columns() && tiling.reduced_rank == 1;
  if (along.strides[walk.lead].back() == 1) {
    tiling.vector = std::clamp(device.vector_bytes / itemsize(walk.arrays[walk.lead].dtype()), 1, max_vector);
  }
  while (run % tiling.vector != 0 || !units_are_aligned(walk, walk.lead, tiling.vector, false)) {
    tiling.peeled = may_peel && run >= min_units_to_peel * tiling.vector;
    if (tiling.peeled) break;
    tiling.vector /= 2;
  }

  tiling.operands.reserve(walk.arrays.size());
  for (int i = 0; i < std::ssize(walk.arrays); ++i) {
    const std::int64_t step = along.strides[i].back();
    Access access = step == 0 ? Access::broadcast : Access::strided;
    if (step == 1 && units_are_aligned(walk, i, tiling.vector, tiling.peeled)) access = Access::contiguous;
    tiling.operands.push_back({walk.arrays[i].dtype(), access});
  }
  return tiling;
}

std::int64_t unit_count(const Walk& walk, const Tiling& tiling) {
  if (tiling.by_columns) return walk.length();
  return (walk.length() - (tiling.peeled ? tiling.vector - 1 : 0)) / tiling.vector;
}

std::int64_t workgroup_count(const Walk& walk, const Tiling& tiling) {
  return ceil_div(walk.outer_count(), outer_per_workgroup(tiling)) * column_tiles(walk, tiling);
}

int fitting_width(const Walk& walk, const Tiling& tiling, int limit) {
  const std::int64_t teams = walk.column_count() / tiling.lines();
  int width = tiling.simd ? power_of_two_below(teams, limit) : power_of_two_up_to(teams, limit);
  while (width * tiling.unit_bytes() > 64 && 3 * round_up(teams, width) > 4 * teams) width /= 2;
  return width;
}

int count_class(std::int64_t n) {
  const int above = power_of_two_up_to(n, 1 << 30);
  return above >= 4 && n <= above / 4 * 3 ? above / 4 * 3 : above;
}

int choose_power_of_two(std::string_view name, int preferred, int least, int most) {
  int candidates[31];
  std::size_t count = 0;
  for (int n = least; n <= most; n *= 2) candidates[count++] = n;
  return runtime::choose(name, std::clamp(preferred, least, candidates[count - 1]), std::span(candidates, count));
}

void Walker::append(kernel::Arguments& arguments, const Walk& walk, const Tiling& tiling, std::int64_t splits) {
  Indexer::append(arguments, walk.reduced, tiling.reduced_rank, tiling.index);
  Indexer::append(arguments, walk.outer, tiling.outer_rank, tiling.index);
  kernel::Divisor::append(arguments, splits, int32);
  arguments.insert(arguments.end(), {walk.outer_count(), walk.length(), unit_count(walk, tiling)});
  if (tiling.by_columns) {
    kernel::Divisor::append(arguments, column_tiles(walk, tiling), int32);
    arguments.emplace_back(walk.column_count());
  }
  if (tiling.peeled) arguments.emplace_back(phase(walk.arrays[walk.lead], tiling.vector));
  for (std::size_t i = 0; i < walk.arrays.size(); ++i) {
    if (tiling.operands[i].access == Access::strided) arguments.emplace_back(along_units(walk).strides[i].back());
  }
}

}  // namespace warploom::ops::reduce
