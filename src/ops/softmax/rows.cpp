#include "ops/softmax/rows.hpp"

#include <algorithm>

#include "core/shape.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/reduce/engine.hpp"
#include "ops/reduce/plan.hpp"
#include "runtime/choice.hpp"
#include "runtime/view.hpp"

namespace warploom::ops::softmax {
namespace {

using reduce::choose_power_of_two;
using reduce::count_class;
using reduce::power_of_two_below;
using reduce::power_of_two_up_to;
using reduce::Tiling;
using reduce::Walk;

/// Registers in which a thread keeps its part of a line.
constexpr int kept_registers = 32;
/// Left to the collectives.
constexpr int reserved_shared_bytes = 1024;
/// Every device with clusters runs them this large.
constexpr int max_cluster = 8;

/// A problem, and what follows from it for every variant.
struct Shaped {
  const RowProblem& problem;
  Device device;
  Walk walk;
  Tiling tiling;
  std::int64_t units = 0;
  /// The most units that a thread keeps in registers.
  int max_unroll = 1;

  const DeviceInfo& info() const { return device.info(); }
  bool simd() const { return info().vector_bytes == 0; }
  int real_bytes() const { return itemsize(compute_dtype(problem.arrays[input_count(problem.op)].dtype())); }
  /// A team needs a thread for each edge element.
  int min_height() const { return tiling.peeled ? 2 * tiling.vector : 1; }
  RowSpec spec(Keep keep) const { return {problem.op, problem.averaged, keep, tiling}; }
};

Walk walk_of(const RowProblem& problem, std::vector<Array> arrays) {
  return reduce::make_walk(std::move(arrays), input_count(problem.op), problem.arrays[0].shape(),
                           reduce::AxisSet().set(problem.axis), true);
}

void launch(const Shaped& rows, const Walk& walk, const RowSpec& spec, std::int64_t splits, std::int64_t stretch) {
  kernel::Arguments arguments;
  arguments.reserve(24);
  reduce::Walker::append(arguments, walk, spec.tiling, splits);
  arguments.insert(arguments.end(), walk.arrays.begin(), walk.arrays.end());
  arguments.emplace_back(stretch);
  if (spec.op == RowOp::cross_entropy) arguments.emplace_back(rows.problem.ignore_index);
  kernel::Kernel(rows.problem.name, row_kernel)
      .launch(rows.device, spec, reduce::workgroup_count(walk, spec.tiling) * splits, arguments);
}

// In registers. -------------------------------------------------------------------------------------------------------

/// The two collectives may each need a value from every thread and line.
int max_threads(const Shaped& rows) {
  const int fitting = rows.info().max_shared_bytes / (2 * rows.tiling.lines() * rows.real_bytes());
  return power_of_two_below(fitting, std::min(rows.info().max_workgroup_size, rows.simd() ? 1024 : 512));
}

int least_height(const Shaped& rows) {
  return std::max(rows.min_height(), power_of_two_up_to(ceil_div(rows.units, rows.max_unroll), 1 << 30));
}

bool fits_registers(const Shaped& rows, const DeviceInfo& /*device*/) {
  return least_height(rows) <= max_threads(rows);
}

bool suits_registers(const Shaped& rows, const DeviceInfo& /*device*/) {
  if (!rows.walk.by_columns()) return true;
  // Tall teams leave room for few columns, and less than a memory sector of them is wasteful.
  const std::int64_t columns = std::int64_t{max_threads(rows) / least_height(rows)} * rows.tiling.vector;
  const int wanted = rows.simd() ? 256 : 32 * rows.tiling.vector / rows.tiling.unit_bytes();
  return columns >= std::min<std::int64_t>(wanted, rows.walk.column_count());
}

void run_in_registers(const Shaped& rows) {
  RowSpec spec = rows.spec(Keep::registers);
  Tiling& tiling = spec.tiling;
  const int least = least_height(rows);
  const int most = max_threads(rows);
  int height = least;
  if (!tiling.by_columns && !rows.simd()) {
    // Within a subgroup, threads are cheap; beyond it, each should have 64 bytes in flight.
    height = std::max(power_of_two_up_to(ceil_div(rows.units, 4), 32),
                      power_of_two_up_to(ceil_div(rows.units * tiling.unit_bytes(), 64), 256));
  } else if (!tiling.by_columns && height > 1) {
    height = std::max(height, rows.units > 192 ? 16 : 8);  // A whole vector, of 16 or 8 lanes.
  }
  tiling.height = choose_power_of_two("softmax.height", height, least, most);
  if (rows.simd()) tiling.height = power_of_two_below(rows.units, tiling.height);
  int threads = std::max(tiling.height, !rows.simd() ? 128 : tiling.height > 1 ? 512 : 256);
  if (tiling.by_columns)
    threads = std::max(256, tiling.height * reduce::fitting_width(rows.walk, tiling, rows.simd() ? 256 : 8));
  tiling.threads = choose_power_of_two("softmax.threads", threads, tiling.height, most);
  if (tiling.by_columns) tiling.width = reduce::fitting_width(rows.walk, tiling, tiling.threads / tiling.height);
  const auto needed = static_cast<int>(ceil_div(rows.units, tiling.height));
  spec.unroll = rows.simd() ? needed : count_class(needed);
  launch(rows, rows.walk, spec, 1, rows.units);
}

// In the shared memory of a workgroup, or of a cluster of them. -------------------------------------------------------

int kept_unit_bytes(const Shaped& rows) {
  int bytes = 0;
  for (int i = 0; i < input_count(rows.problem.op); ++i) {
    const DType dtype = rows.tiling.operands[i].dtype;
    bytes += rows.tiling.vector * itemsize(is_kept_packed(dtype, rows.tiling.vector) ? dtype : compute_dtype(dtype));
  }
  return bytes;
}

/// The least cluster in whose shared memory a line fits at `bytes` each.
int cluster_for(const Shaped& rows, int bytes) {
  return power_of_two_up_to(ceil_div(rows.units * kept_unit_bytes(rows), bytes), 1 << 30);
}

int largest_cluster(const DeviceInfo& device) {
  return device.capabilities.warpgroup_mma ? std::min(device.max_cluster_size, max_cluster) : 1;
}

/// Half of it, so that the other half has room for rounding up, for the collectives, and mostly for a second workgroup.
int usable_shared_bytes(const DeviceInfo& device) { return device.max_shared_bytes / 2 - reserved_shared_bytes; }

bool fits_shared(const Shaped& rows, const DeviceInfo& device) {
  return !rows.walk.by_columns() && !rows.simd() &&
         cluster_for(rows, usable_shared_bytes(device)) <= largest_cluster(device);
}

void run_in_shared(const Shaped& rows) {
  RowSpec spec = rows.spec(Keep::shared);
  // Measured on an H100: large workgroups gain 1%, but lose up to 7% where the kernel needs many registers.
  const bool is_light = !rows.tiling.peeled && rows.problem.op != RowOp::cross_entropy;
  spec.cluster = choose_power_of_two("softmax.cluster", cluster_for(rows, is_light ? 65536 : 49152),
                                     cluster_for(rows, usable_shared_bytes(rows.info())), largest_cluster(rows.info()));
  const std::int64_t stretch = round_up(ceil_div(rows.units, spec.cluster), 8);
  const int threads = choose_power_of_two("softmax.threads", stretch * kept_unit_bytes(rows) > 49152 ? 512 : 256, 64,
                                          std::min(max_threads(rows), rows.info().max_shared_bytes / 64));
  spec.tiling.threads = spec.tiling.height = threads;
  const int most = power_of_two_below(rows.info().max_shared_bytes / (4 * threads * kept_unit_bytes(rows)), 16);
  spec.unroll =
      choose_power_of_two("softmax.unroll", std::min(rows.max_unroll, 64 / rows.tiling.unit_bytes()), 1, most);
  spec.turns = static_cast<int>(ceil_div(stretch, threads * spec.unroll));
  launch(rows, rows.walk, spec, spec.cluster, stretch);
}

// Read twice: a reduction, which is online, and then a pass over the elements.
// -----------------------------------------

void run_in_two_passes(const Shaped& rows) {
  static const ElementFunction product(
      "softmax_backward", [](std::span<const Expr> x) { return kernel::Exprs{kernel::widen(x[0] * x[1])}; });
  const RowProblem& problem = rows.problem;
  const std::vector<Operand> inputs(problem.arrays.begin(), problem.arrays.begin() + input_count(problem.op));
  reduce::Elements elements{inputs};
  if (problem.op == RowOp::backward) elements.function = product.traced(rows.device, inputs);

  // The statistics follow the result's memory order, so that its axes still merge.
  const reduce::Kind kind = statistics_kind(problem.op);
  const Array& result = problem.arrays[inputs.size()];
  std::vector<Array> arrays = problem.arrays;
  Shape shape = result.shape();
  shape[problem.axis] = 1;
  for (const reduce::Field& field : reduce::reducer(kind).fields(result.dtype(), int32)) {
    arrays.push_back(empty_in_order_of(result, shape, field.dtype));
  }
  reduce::reduce_into(kind, elements, result.shape(), reduce::AxisSet().set(problem.axis),
                      std::span(arrays).subspan(problem.arrays.size()));

  const Walk walk = walk_of(problem, std::move(arrays));
  const reduce::PassPlan plan = reduce::plan_pass(walk, rows.info(), {}, reduce::PassOver::results);
  RowSpec spec{problem.op, problem.averaged, Keep::nowhere, plan.tiling, plan.unroll};
  if (plan.tiling.peeled) spec.tiling.height = std::max(plan.tiling.height, 2 * plan.tiling.vector);
  launch(rows, walk, spec, plan.splits, plan.stretch);
}

constexpr runtime::Variant<Shaped> variants[] = {
    {"registers", fits_registers, run_in_registers, suits_registers},
    {"shared", fits_shared, run_in_shared},
    {"portable", [](const Shaped&, const DeviceInfo&) { return true; }, run_in_two_passes},
};

}  // namespace

Array empty_in_order_of(const Array& x, const Shape& shape, DType dtype) {
  Dims axes;
  for (int axis = 0; axis < x.ndim(); ++axis) axes.push_back(axis);
  if (!runtime::overlaps_itself(x)) {
    const auto pitch = [&](std::int64_t axis) { return std::abs(x.stride(static_cast<int>(axis))); };
    std::sort(axes.begin(), axes.end(),
              [&](auto a, auto b) { return pitch(a) != pitch(b) ? pitch(a) > pitch(b) : a < b; });
  }
  Strides strides = Dims::filled(x.ndim(), 1);
  std::int64_t stride = 1;
  for (int i = x.ndim() - 1; i >= 0; --i) {
    const int axis = static_cast<int>(axes[i]);
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return runtime::empty_strided(shape, strides, dtype, x.device());
}

void run_rows(const RowProblem& problem) {
  Shaped rows{problem, problem.arrays[0].device(), walk_of(problem, problem.arrays), {}};
  rows.tiling = reduce::vectorize(rows.walk, rows.info(), rows.walk.by_columns() ? 4 : 8);
  rows.units = reduce::unit_count(rows.walk, rows.tiling);
  rows.max_unroll =
      std::max(1, kept_registers * 4 / (rows.tiling.vector * input_count(problem.op) * rows.real_bytes()));
  runtime::dispatch(problem.name, rows.device, variants, rows);
}

}  // namespace warploom::ops::softmax
