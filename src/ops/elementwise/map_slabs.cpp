// The elementwise kernel for several axes, where threads are SIMD lanes. Every workgroup takes a slab of one shape, so
// the threads' offsets within it are worked out once for the whole launch.
#include <algorithm>
#include <numeric>
#include <utility>

#include "core/shape.hpp"
#include "ops/elementwise/map_plan.hpp"
#include "warploom/kernel/language.hpp"

namespace warploom::ops {
namespace {

using namespace kernel;

/// A cache line of float32.
constexpr int max_depth = 16;

/// How one array's elements lie under the threads.
enum class Spread : std::uint8_t {
  flat,
  single,
  indexed,
  /// Indexed, and the same in every slab, as a bias is.
  repeated,
};

struct SlabSpec {
  Function function;
  std::vector<DType> dtypes;
  std::vector<Spread> spreads{};
  /// For each array, whether a thread's own elements are neighbours.
  std::vector<bool> neighbours{};
  DType index_dtype = int32;
  int rank_class = 1;
  int outer_rank_class = 1;
  int threads = 1024;
  /// Each thread takes this many elements, along an axis that the threads do not cover.
  int depth = 1;
  auto operator<=>(const SlabSpec&) const = default;
};

void slab_kernel(const SlabSpec& spec) {
  set_workgroup_size(spec.threads);
  const int arrays = static_cast<int>(spec.dtypes.size());
  const DType index = spec.index_dtype;
  const MapOperands operands(spec.function, spec.dtypes);
  const Indexer within("slab", spec.rank_class, arrays, index);
  const Indexer outer("outer", spec.outer_rank_class, arrays, index);
  const Divisor slabs("slabs", int32), layers("layers", int32);
  const Expr slab_size = scalar("slab_size", index), size = scalar("size", index), length = scalar("length", index);

  const auto [above, layer] = spec.depth > 1 ? layers.divide(group_id()) : Divisor::Result{group_id(), 0};
  const auto [batch, slab] = slabs.divide(above);
  const Expr thread = cast(local_id(), index);
  const Expr first = cast(layer, index) * spec.depth;
  const Exprs offsets = within.offsets(thread);
  Exprs starts = outer.offsets(cast(batch, index)), steps;
  for (int array = 0; array < arrays; ++array) {
    starts[array] = starts[array] + cast(slab, index) * scalar("slab_stride", index);
    const Spread spread = spec.spreads[array];
    if (spread != Spread::single) starts[array] = starts[array] + (spread == Spread::flat ? thread : offsets[array]);
    const Expr step = scalar("step", index);
    steps.push_back(spec.neighbours[array] ? constant(1, index) : step);
  }

  // Its outermost stride is 0, so even idle threads stay inside it.
  Exprs repeated(arrays);
  for (int array = 0; array < arrays; ++array) {
    if (spec.spreads[array] == Spread::repeated) repeated[array] = operands.buffer(array)[offsets[array]];
  }

  const auto apply = [&](const Expr& from, int count) {
    const auto offset = [&](int array, int i) { return starts[array] + from * steps[array] + i * steps[array]; };
    std::vector<Exprs> elements(arrays);
    for (int array = operands.output_count(); array < arrays; ++array) {
      for (int i = 0; i < count; ++i) {
        elements[array].push_back(repeated[array].defined() ? repeated[array]
                                                            : Expr(operands.buffer(array)[offset(array, i)]));
      }
    }
    operands.compute(elements, count);
    for (int array = 0; array < operands.output_count(); ++array) {
      for (int i = 0; i < count; ++i) operands.buffer(array)[offset(array, i)] = elements[array][i];
    }
  };
  when(thread < min(slab_size, size - cast(slab, index) * slab_size), [&] {
    if (spec.depth == 1) return apply(first, 1);
    when(first + spec.depth <= length, [&] { apply(first, spec.depth); }).otherwise([&] {
      for (const Expr from : loop(first, length, 1)) apply(from, 1);
    });
  });
}

/// The axis along which each thread takes several elements, or -1; and the last of those that the threads cover.
struct Roles {
  int deep = -1;
  int wide = 0;
};

/// In a transposition, and where rows are short, threads do better on one long axis than on neighbouring elements.
Roles choose_roles(const MapProblem& problem) {
  const Shape& shape = problem.layout.shape;
  const int last = shape.size() - 1;
  const int transposed = transposed_axis(problem);
  const int other = transposed >= 0 ? transposed : last - 1;
  if (transposed >= 0 && shape[last] >= 64) return {other, last};
  const auto is_simple = [&](const Strides& strides) {
    return strides[other] == 0 || strides[other] == shape[last] * strides[last];
  };
  const auto& all = problem.layout.strides;
  const bool short_rows = shape[last] <= max_depth && !std::all_of(all.begin(), all.end(), is_simple);
  if ((transposed >= 0 || short_rows) && shape[other] >= 64) return {last, other};
  return {-1, last};
}

/// Moves an axis from one layout to the front of another.
void move_axis(Layout& from, int axis, Layout& to) {
  to.shape.insert(0, from.shape[axis]);
  from.shape[axis] = 1;
  for (std::size_t array = 0; array < from.strides.size(); ++array)
    to.strides[array].insert(0, from.strides[array][axis]);
}

Spread classify(const Layout& slab, int array) {
  const Strides& strides = slab.strides[array];
  if (is_still(strides)) return Spread::single;
  return strides == row_major_strides(slab.shape) ? Spread::flat : Spread::indexed;
}

}  // namespace

bool fits_slabs(const MapProblem& problem, const DeviceInfo& device) {
  return device.vector_bytes == 0 && problem.layout.shape.size() > 1;
}

void launch_slabs(const MapProblem& problem) {
  const int arrays = static_cast<int>(problem.arrays.size());
  SlabSpec spec{.function = problem.function, .dtypes = problem.dtypes(), .index_dtype = problem.index_dtype};
  const auto [deep, wide] = choose_roles(problem);
  Layout outer = problem.layout;
  Layout slab{{}, std::vector<Strides>(arrays)};
  const std::int64_t length = deep >= 0 ? std::exchange(outer.shape[deep], 1) : 1;
  if (deep >= 0) {
    const int most = problem.function.instruction_count() <= 100 ? max_depth : 4;
    spec.depth = static_cast<int>(std::min<std::int64_t>(length, most));
    // All that a workgroup loads should stay in the nearest cache.
    if (spec.depth > 4) spec.threads = 256;
  }

  // A slab has whole inner axes, and some rows of the next one.
  std::int64_t row_size = 1;
  int cut = wide;
  for (; deep < 0 && cut > 0 && row_size * outer.shape[cut] <= spec.threads; --cut) {
    row_size *= outer.shape[cut];
    move_axis(outer, cut, slab);
  }
  move_axis(outer, cut, slab);
  outer.merge_axes();
  std::int64_t rows = spec.threads / row_size;
  // Slabs of whole cache lines can be written past the caches.
  if (const auto round = max_depth / std::gcd<std::int64_t>(row_size, max_depth); rows > round) rows -= rows % round;
  spec.rank_class = slab.rank_class();
  spec.outer_rank_class = outer.rank_class();

  const std::int64_t slabs = ceil_div(slab.shape[0], rows), layers = ceil_div(length, spec.depth);
  Arguments arguments = MapOperands::arguments(problem);
  Indexer::append(arguments, slab, spec.rank_class, spec.index_dtype);
  Indexer::append(arguments, outer, spec.outer_rank_class, spec.index_dtype);
  Divisor::append(arguments, slabs, int32);
  Divisor::append(arguments, layers, int32);
  arguments.insert(arguments.end(), {rows * row_size, slab.shape[0] * row_size, length});
  for (int array = 0; array < arrays; ++array) {
    const std::int64_t step = deep >= 0 ? problem.layout.strides[array][deep] : 0;
    const Spread spread = classify(slab, array);
    const bool repeats = array >= problem.output_count() && spread == Spread::indexed && step == 0 &&
                         slab.strides[array][0] == 0 && is_still(outer.strides[array]);
    spec.spreads.push_back(repeats ? Spread::repeated : spread);
    spec.neighbours.push_back(step == 1);
    arguments.insert(arguments.end(), {slabs > 1 ? rows * slab.strides[array][0] : 0, step});
  }
  Kernel(problem.op, slab_kernel)
      .launch(problem.device, spec, element_count(problem.op, outer.shape) * slabs * layers, arguments);
}

}  // namespace warploom::ops
