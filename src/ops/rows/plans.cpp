#include "ops/rows/plans.hpp"

#include <algorithm>
#include <numeric>

#include "core/powers_of_two.hpp"
#include "core/shape.hpp"
#include "ops/reduce/plan.hpp"
#include "ops/rows/kernel.hpp"
#include "ops/rows/passes.hpp"
#include "runtime/choice.hpp"

namespace warploom::ops::rows {
namespace {

using reduce::choose_power_of_two;
using reduce::coarse_threads;
using reduce::coarse_unroll;
using reduce::count_class;
using reduce::Tiling;
using reduce::Walk;

/// Registers in which a thread keeps its part of a line.
constexpr int kept_registers = 32;
/// Beyond this many instructions for the elements that a thread holds at once, compilers take seconds.
constexpr int max_thread_cost = 4096;
/// Left to the collectives.
constexpr int reserved_shared_bytes = 1024;

/// A problem, and what follows from it for every variant.
struct Shaped {
  const std::shared_ptr<const Program>& program;
  const RowCall& call;
  Device device;
  Passes& passes;
  /// With the saved fields.
  Walk walk;
  Tiling tiling{};
  std::int64_t units = 0;
  /// The most units that a thread keeps in registers.
  int max_unroll = 1;
  /// What the collectives exchange for each thread and line, in all stages.
  int state_bytes = 0;
  /// Whether each stage's state is of one dtype, as a cluster needs.
  bool has_even_states = true;
  /// 0 unless the problem takes the coarse plan of small ones.
  int coarse_height = 0;

  const DeviceInfo& info() const { return device.info(); }
  bool simd() const { return info().vector_bytes == 0; }
  bool can_bind() const { return std::ssize(walk.arrays) <= info().max_buffers; }
  /// A team needs a thread for each edge element.
  int min_height() const { return tiling.peeled ? 2 * tiling.vector : 1; }
  RowSpec spec(Keep keep) const { return {.keep = keep, .tiling = tiling, .key = {program}}; }
};

Walk walk_of(const Program& program, const RowCall& call, Passes& passes, std::span<const int> fields) {
  std::vector<Array> arrays;
  arrays.reserve(call.operands.size() + call.outputs.size() + fields.size());
  int inputs = 0;
  for (const int argument : walked_arguments(program)) {
    arrays.push_back(call.operands[argument].array());
    inputs += program.arguments[argument] != Extent::line;
  }
  for (const Extent extent : {Extent::element, Extent::line}) {
    for (const int result : program.results_of(extent)) arrays.push_back(call.outputs[result]);
  }
  for (const int field : fields) arrays.push_back(passes.field(field));
  return reduce::make_walk(std::move(arrays), inputs, call.shape, call.axes, program.uses_positions);
}

void launch(const Shaped& rows, const Walk& walk, const RowSpec& spec, std::int64_t splits, std::int64_t stretch) {
  kernel::Arguments arguments;
  arguments.reserve(24);
  reduce::Walker::append(arguments, walk, spec.tiling, splits);
  arguments.insert(arguments.end(), walk.arrays.begin(), walk.arrays.end());
  arguments.emplace_back(stretch);
  for (const Operand& operand : rows.call.operands) {
    if (!operand.is_array()) arguments.emplace_back(operand.number());
  }
  kernel::Kernel(rows.program->outline->code.name, row_kernel)
      .launch(rows.device, spec, reduce::workgroup_count(walk, spec.tiling) * splits, arguments);
}

// In registers. -------------------------------------------------------------------------------------------------------

/// The collectives may need each state from every thread and line, and on cpu half as much again.
int max_threads(const Shaped& rows) {
  const int fitting = rows.info().max_shared_bytes / (rows.tiling.lines() * rows.state_bytes * (rows.simd() ? 2 : 1));
  return power_of_two_below(fitting, std::min(rows.info().max_workgroup_size, rows.simd() ? 1024 : 512));
}

int least_height(const Shaped& rows) {
  return std::max(rows.min_height(), power_of_two_up_to(ceil_div(rows.units, rows.max_unroll)));
}

bool fits_registers(const Shaped& rows, const DeviceInfo& /*device*/) {
  return rows.can_bind() && least_height(rows) <= max_threads(rows);
}

bool suits_registers(const Shaped& rows, const DeviceInfo& /*device*/) {
  if (!rows.walk.by_columns() || rows.coarse_height > 0) return true;
  // Tall teams leave room for few columns, and less than a memory sector of them is wasteful.
  const std::int64_t columns = std::int64_t{max_threads(rows) / least_height(rows)} * rows.tiling.vector;
  const int wanted = rows.simd() ? 256 : 32 * rows.tiling.vector / rows.tiling.unit_bytes();
  return columns >= std::min<std::int64_t>(wanted, rows.walk.column_count());
}

std::uint64_t common_arrays(const Shaped& rows) {
  if (rows.tiling.by_columns || rows.tiling.reduced_rank > 1) return 0;
  const auto inputs = std::min<std::size_t>(walked_arguments(*rows.program).size(), 64);
  std::uint64_t common = 0;
  for (std::size_t i = 0; i < inputs; ++i) {
    const Strides& outer = rows.walk.outer.strides[i];
    if (rows.tiling.operands[i].access == reduce::Access::contiguous && std::ranges::count(outer, 0) == outer.size())
      common |= std::uint64_t{1} << i;
  }
  return common;
}

void run_in_registers(const Shaped& rows) {
  RowSpec spec = rows.spec(Keep::registers);
  Tiling& tiling = spec.tiling;
  const int least = least_height(rows);
  const int most = max_threads(rows);
  int height = least;
  const bool is_coarse = rows.coarse_height > 0;
  if (is_coarse) {
    height = rows.coarse_height;
  } else if (!tiling.by_columns && !rows.simd()) {
    // Within a subgroup, threads are cheap; beyond it, each should have 64 bytes in flight.
    height = std::max(power_of_two_up_to(ceil_div(rows.units, 4), 32),
                      power_of_two_up_to(ceil_div(rows.units * tiling.unit_bytes(), 64), 256));
  } else if (!tiling.by_columns && height > 1) {
    height = std::max(height, rows.units > 192 ? 16 : 8);  // A whole vector, of 16 or 8 lanes.
  }
  tiling.height = choose_power_of_two(rows.call.choices.height, height, least, most);
  if (rows.simd()) tiling.height = power_of_two_below(rows.units, tiling.height);
  int threads = std::max(tiling.height, !rows.simd() ? 128 : tiling.height > 1 ? 512 : 256);
  if (is_coarse) {
    threads = coarse_threads;
  } else if (tiling.by_columns) {
    threads = std::max(256, tiling.height * reduce::fitting_width(rows.walk, tiling, rows.simd() ? 256 : 8));
  }
  tiling.threads = choose_power_of_two(rows.call.choices.threads, threads, tiling.height, most);
  const int teams = tiling.threads / tiling.height;
  if (tiling.by_columns) tiling.width = is_coarse ? teams : reduce::fitting_width(rows.walk, tiling, teams);
  const auto needed = static_cast<int>(ceil_div(rows.units, tiling.height));
  spec.unroll = rows.simd() ? needed : count_class(std::max(needed, is_coarse ? coarse_unroll : 1));
  if (rows.simd() && tiling.height < tiling.threads) spec.common_arrays = common_arrays(rows);
  launch(rows, rows.walk, spec, 1, rows.units);
}

// In the shared memory of a workgroup, or of a cluster of them. -------------------------------------------------------

int kept_unit_bytes(const Shaped& rows) {
  int bytes = 0;
  for (int i = 0; i < std::ssize(rows.call.operands); ++i) bytes += stashed_bytes(*rows.program, i, rows.tiling.vector);
  return bytes;
}

/// The least cluster in whose shared memory a line fits at `bytes` each.
int cluster_for(const Shaped& rows, int bytes) {
  return power_of_two_up_to(ceil_div(rows.units * kept_unit_bytes(rows), bytes));
}

int largest_cluster(const Shaped& rows) {
  return rows.info().capabilities.warpgroup_mma && rows.has_even_states ? rows.info().max_cluster_size : 1;
}

/// Half of it, so that the other half has room for rounding up, for the collectives, and mostly for a second workgroup.
int usable_shared_bytes(const DeviceInfo& device) { return device.max_shared_bytes / 2 - reserved_shared_bytes; }

/// One unit of each must leave room for the rest, as must their states.
int max_stashing_threads(const Shaped& rows) {
  const int bytes = std::max(8 * rows.state_bytes, 2 * kept_unit_bytes(rows));
  return power_of_two_below(rows.info().max_shared_bytes / bytes, max_threads(rows));
}

bool fits_shared(const Shaped& rows, const DeviceInfo& device) {
  return rows.can_bind() && !rows.walk.by_columns() && !rows.simd() && kept_unit_bytes(rows) > 0 &&
         max_stashing_threads(rows) >= 64 && cluster_for(rows, usable_shared_bytes(device)) <= largest_cluster(rows);
}

void run_in_shared(const Shaped& rows) {
  const ChoiceNames& names = rows.call.choices;
  RowSpec spec = rows.spec(Keep::shared);
  // Measured on an H100: large workgroups gain 1%, but lose up to 7% where the kernel needs many registers.
  const bool is_light = !rows.tiling.peeled && !rows.program->uses_positions;
  spec.cluster = choose_power_of_two(names.cluster, cluster_for(rows, is_light ? 65536 : 49152),
                                     cluster_for(rows, usable_shared_bytes(rows.info())), largest_cluster(rows));
  const std::int64_t stretch = round_up(ceil_div(rows.units, spec.cluster), 8);
  int most_threads = max_stashing_threads(rows);
  const auto stash_bytes = [&](int span) { return round_up(stretch, span) * kept_unit_bytes(rows); };
  const int room = rows.info().max_shared_bytes / 8 * 7;
  while (most_threads > 64 && stash_bytes(most_threads) > room) most_threads /= 2;
  // In a cluster of 16, narrow workgroups with deep loads gain 4%.
  const bool is_deep = is_light && spec.cluster > 8;
  const int threads =
      choose_power_of_two(names.threads, stash_bytes(1) > 49152 && !is_deep ? 512 : 256, 64, most_threads);
  spec.tiling.threads = spec.tiling.height = threads;
  const int most = power_of_two_below(rows.info().max_shared_bytes / (4 * threads * kept_unit_bytes(rows)), 16);
  spec.unroll = choose_power_of_two(
      names.unroll, power_of_two_below(rows.max_unroll, (is_deep ? 128 : 64) / rows.tiling.unit_bytes()), 1, most);
  spec.turns = static_cast<int>(ceil_div(stretch, threads * spec.unroll));
  launch(rows, rows.walk, spec, spec.cluster, stretch);
}

// Read again for each statistic, by a reduction, and then for the results. --------------------------------------------

void run_in_passes(const Shaped& rows) {
  const Program& program = *rows.program;
  rows.passes.find_statistics();
  std::vector<int> fields(program.fields.size());
  std::iota(fields.begin(), fields.end(), 0);
  const Walk walk = walk_of(program, rows.call, rows.passes, fields);
  if (program.results_of(Extent::element).empty() || std::ssize(walk.arrays) > rows.info().max_buffers) {
    rows.passes.write(Extent::element);
    return rows.passes.write(Extent::line);
  }
  const reduce::PassCost cost{.instructions = static_cast<int>(program.elements.element_code.size())};
  const reduce::PassPlan plan = reduce::plan_pass(walk, rows.info(), cost, reduce::PassOver::results);
  RowSpec spec{.keep = Keep::nowhere, .tiling = plan.tiling, .unroll = plan.unroll, .key = {rows.program}};
  if (plan.tiling.peeled) spec.tiling.height = std::max(plan.tiling.height, 2 * plan.tiling.vector);
  launch(rows, walk, spec, plan.splits, plan.stretch);
}

constexpr runtime::Variant<Shaped> variants[] = {
    {"host", [](const Shaped& rows, const DeviceInfo&) { return rows.call.on_host != nullptr; },
     [](const Shaped& rows) { rows.call.on_host(); }},
    {"registers", fits_registers, run_in_registers, suits_registers},
    {"shared", fits_shared, run_in_shared},
    {"portable", [](const Shaped&, const DeviceInfo&) { return true; }, run_in_passes},
};

void measure(Shaped& rows) {
  const Program& program = *rows.program;
  const int affordable = std::max(max_thread_cost / std::max(program.cost, 1), 1);
  int element_bytes = 0;
  for (std::size_t i = 0; i < program.arguments.size(); ++i) {
    if (program.arguments[i] == Extent::element)
      element_bytes += std::max(itemsize(compute_dtype(program.outline->argument_types[i].dtype)), 4);
  }
  const int elements = std::min(kept_registers * 4 / std::max(element_bytes, 4), affordable);
  const DType index = reduce::walk_index_dtype(rows.walk);
  for (const Stage& stage : program.stages) {
    const std::vector<reduce::Field> fields = state_fields(stage, index);
    for (const reduce::Field& field : fields) {
      rows.state_bytes += itemsize(field.dtype);
      rows.has_even_states &= field.dtype == fields[0].dtype;
    }
  }
  if (elements >= coarse_unroll && max_threads(rows) >= coarse_threads)
    rows.coarse_height = reduce::choose_coarse_height(rows.walk, rows.info());
  const int max_vector = rows.coarse_height > 0 ? 1 : power_of_two_below(affordable, rows.walk.by_columns() ? 4 : 8);
  rows.tiling = reduce::vectorize(rows.walk, rows.info(), max_vector);
  rows.units = reduce::unit_count(rows.walk, rows.tiling);
  rows.max_unroll = std::max(1, elements / rows.tiling.vector);
}

}  // namespace

void run_program(Device device, const std::shared_ptr<const Program>& program, const RowCall& call) {
  Passes passes(device, *program, call);
  if (program->stages.empty() || element_count(call.op, call.shape) == 0) {
    passes.find_statistics();
    passes.write(Extent::element);
    passes.write(Extent::line);
  } else {
    Shaped rows{program, call, device, passes, walk_of(*program, call, passes, program->saved_fields)};
    measure(rows);
    runtime::dispatch(call.op, device, variants, rows);
  }
  passes.write_sums();
}

}  // namespace warploom::ops::rows
