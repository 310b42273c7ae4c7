#include "ops/fft/pass.hpp"

#include <algorithm>
#include <bit>

#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/fft/cache.hpp"
#include "ops/fft/planned_pass.hpp"
#include "ops/fft/tables.hpp"
#include "runtime/choice.hpp"
#include "runtime/view.hpp"

namespace warploom::ops::fft {
namespace {

using kernel::Arguments;
using SideOfAxis = Axis::Move Axis::*;

/// Whether the kernel must know positions, to check them or to look something up by them.
bool needs_window(const Side& side, std::int64_t points, const std::vector<Axis>& axes, SideOfAxis move) {
  std::int64_t last = side.origin + (points - 1) * side.step + side.pair_distance;
  for (const Axis& axis : axes) last += (axis.length - 1) * (axis.*move).origin;
  return side.origin != 0 || last >= side.length || side.hermitian_length != 0 || side.chirp.defined() ||
         side.skipped != 0;
}

/// Where every pair of reals is an aligned complex number in memory, views them so. Positions must be offsets already.
bool join_pairs(Side& side, int points, DType dtype, std::vector<Axis>& axes, SideOfAxis move) {
  const auto even = [&](const Axis& axis) { return (axis.*move).offset % 2 == 0; };
  if (side.pair_distance != 1 || side.stride != 2 || side.array.dtype() != real_dtype(dtype) ||
      runtime::alignment(side.array) < itemsize(dtype) || !std::all_of(axes.begin(), axes.end(), even)) {
    return false;
  }
  Shape shape{points};
  Strides strides{1};
  for (Axis& axis : axes) {
    (axis.*move).offset /= 2;
    shape.push_back(axis.length);
    strides.push_back((axis.*move).offset);
  }
  side.array = runtime::reinterpret(side.array, dtype, shape, strides);
  side.stride = 1;
  return true;
}

/// Describes a side to the kernel, all but its mapping. If it needs no window, its positions become plain offsets:
/// `stride` then lies between points, and `pair_distance` counts elements.
SideSpec lower(Side& side, int points, DType dtype, std::vector<Axis>& axes, SideOfAxis move) {
  const bool windowed = needs_window(side, points, axes, move);
  bool paired = side.pair_distance != 0;
  if (!windowed) {
    for (Axis& axis : axes) axis.*move = {.offset = (axis.*move).offset + (axis.*move).origin * side.stride};
    side.pair_distance *= side.stride;
    side.stride *= side.step;
    side.step = 1;
    paired = paired && !join_pairs(side, points, dtype, axes, move);
  }
  return {.dtype = side.array.dtype(),
          .dense = !windowed && side.stride == 1 && side.block == 1,
          .interleaved = std::abs(side.stride * side.step) * itemsize(dtype) <= line_bytes,
          .windowed = windowed,
          .paired = paired,
          .hermitian = side.hermitian_length != 0,
          .chirped = side.chirp.defined(),
          .twiddled = side.twiddle_length != 0,
          .block = side.block};
}

/// The elements between neighbouring sequences along an axis.
std::int64_t distance(const Side& side, const Axis::Move& move) {
  return std::abs(move.offset + move.origin * side.stride);
}

/// Across, if some other sequence lies nearer in memory than a sequence's own next point.
Mapping choose_mapping(const Side& side, const std::vector<Axis>& axes, SideOfAxis move) {
  const auto nearer = [&](const Axis& axis) {
    const std::int64_t apart = distance(side, axis.*move);
    return apart != 0 && apart < std::abs(side.stride * side.step) && apart * itemsize(side.array.dtype()) <= 256;
  };
  return std::any_of(axes.begin(), axes.end(), nearer) ? Mapping::across : Mapping::along;
}

/// Orders the grid so that a tile's sequences are neighbours in memory on the side that needs it.
Layout grid_layout(Pass& pass, const PassSpec& spec) {
  const bool by_input = spec.input.mapping == Mapping::across && spec.output.mapping == Mapping::along;
  const auto key = [&](const Axis& axis) {
    return by_input ? distance(pass.input, axis.input) - std::uint64_t{1} : distance(pass.output, axis.output);
  };
  std::stable_sort(pass.axes.begin(), pass.axes.end(), [&](const Axis& a, const Axis& b) { return key(a) > key(b); });
  Layout layout{.strides = std::vector<Strides>(spec.grid_operands())};
  for (const Axis& axis : pass.axes) {
    const std::int64_t moves[] = {axis.input.offset,    axis.output.offset, axis.column,
                                  axis.spectrum_offset, axis.input.origin,  axis.output.origin};
    layout.shape.push_back(axis.length);
    for (int operand = 0; operand < spec.grid_operands(); ++operand) layout.strides[operand].push_back(moves[operand]);
  }
  layout.merge_axes();
  return layout;
}

void append_side(Arguments& arguments, const Pass& pass, const Side& side, const SideSpec& spec, double scale) {
  arguments.insert(arguments.end(), {side.array, side.stride});
  if (spec.paired) arguments.emplace_back(side.pair_distance);
  if (spec.windowed) arguments.insert(arguments.end(), {side.origin, side.step, side.length, side.skipped});
  if (spec.hermitian) arguments.insert(arguments.end(), {side.hermitian_length, pass.mirrored_columns});
  if (spec.chirped) arguments.emplace_back(side.chirp);
  if (spec.twiddled) {
    const RootTable roots = root_table(side.array.device(), pass.budget.dtype, side.twiddle_length);
    arguments.insert(arguments.end(), {roots.table, roots.bits});
  }
  arguments.insert(arguments.end(), {scale, side.conjugate ? -scale : scale});
}

TileOptions choose_options(const TilePlan& plan, const DeviceInfo& device) {
  const bool cache_is_busy =
      plan.stage_length() / plan.height * itemsize(plan.dtype) > 16384 || plan.transforms_twice();
  return {runtime::choose("fft.derive_twiddles", cache_is_busy, {0, 1}) != 0,
          runtime::choose("fft.shortest_piece", device.vector_bytes == 0 ? 0 : line_bytes, {0, 64, 128, 256})};
}

/// For a pass that has the device to itself. The defaults were measured on an H100.
void tune(PassSpec& spec, const DeviceInfo& device) {
  const TilePlan& plan = spec.tile;
  if (!device.capabilities.inline_ptx) return;
  spec.resident_workgroups = resident_workgroups(plan, plan.workgroup_size(), device);

  // Workgroups that each write a sector of the same lines keep in step as a cluster, so the lines leave the cache
  // whole.
  const auto strided = [](const SideSpec& side) {
    return side.mapping == Mapping::across && side.block == 1 && !side.interleaved;
  };
  if (device.max_cluster_size >= 4 && strided(spec.output) && plan.width_bytes() <= sector_bytes) {
    spec.cluster = runtime::choose("fft.cluster", strided(spec.input) ? 4 : 2, {1, 2, 4});
  }
  // A workgroup alone on its compute unit leaves memory idle while it computes, unless it fetches for a later one.
  if (!spec.input.windowed && spec.input.dtype == plan.dtype && plan.length >= 64 &&
      runtime::choose("fft.prefetch", spec.resident_workgroups == 1, {0, 1}) != 0) {
    spec.prefetch_team = strided(spec.input) ? std::max(1, line_bytes / plan.width_bytes()) : 1;
  }
}

/// How many sequences ahead to fetch. On an H100, what is fetched for more than half of the compute units ahead is
/// partly evicted before its turn.
int prefetch_distance(const PassSpec& spec, const DeviceInfo& device) {
  const int workgroups = device.compute_units * runtime::choose("fft.prefetch_percent", 40, {20, 30, 40, 50}) / 100;
  return std::max(1, workgroups / spec.prefetch_team) * spec.prefetch_team * spec.tile.sequences;
}

}  // namespace

int resident_workgroups(const TilePlan& plan, int workgroup_size, const DeviceInfo& device) {
  const auto threads = static_cast<int>(round_up(workgroup_size, 32));
  const auto by_registers = [&](int spare) {
    return unit_registers / (threads * (plan.thread_points() * itemsize(plan.dtype) / 4 + spare));
  };
  const int comfortable = by_registers(runtime::choose("fft.spare_registers", 48, {32, 48, 64, 96}));
  // A second workgroup overlaps its loads with the first one's arithmetic, which is worth a squeeze.
  const int wanted = std::max(comfortable, std::min(2, by_registers(least_spare_registers)));
  const int by_shared = device.max_shared_bytes / (shared_bytes(plan, device) + 1024);
  return std::max(1, std::min({wanted, by_shared, 1024 / threads, 16}));
}

PlannedPass::PlannedPass(Pass given)
    : pass_(std::move(given)), spec_{.tile = {.kind = pass_.kind, .length = pass_.length}} {
  Pass& pass = pass_;
  PassSpec& spec = spec_;
  const Device device = pass.input.array.device();
  const DType dtype = pass.budget.dtype;
  std::erase_if(pass.axes, [](const Axis& axis) { return axis.length == 1; });
  for (const Axis& axis : pass.axes) sequences_ *= axis.length;

  spec.index = index_dtype({pass.input.array, pass.output.array, pass.spectrum});
  const bool from_real = pass.kind == Kind::real_to_complex;
  const bool to_real = pass.kind == Kind::complex_to_real;
  if (spec.tile.packed()) {
    Side& reals = from_real ? pass.input : pass.output;
    reals.pair_distance = reals.step;
    reals.step *= 2;
    if (to_real) pass.scale *= 2;
  }
  const int points = spec.tile.complex_length();
  const int terms = pass.length / 2 + 1;
  const int input_points = to_real ? terms : points;
  const int output_points = from_real ? terms : points;
  spec.input = lower(pass.input, input_points, dtype, pass.axes, &Axis::input);
  spec.output = lower(pass.output, output_points, dtype, pass.axes, &Axis::output);
  if (pass.height == 1) {
    spec.input.mapping = choose_mapping(pass.input, pass.axes, &Axis::input);
    spec.output.mapping = choose_mapping(pass.output, pass.axes, &Axis::output);
  }
  grid_ = grid_layout(pass, spec);
  spec.rank_class = grid_.rank_class();
  const auto find_gapless = [&](SideSpec& side, GridOperand offset, int side_points) {
    const bool gapless = spec.rank_class == 1 && (sequences_ == 1 || grid_.strides[offset][0] == side_points);
    if (gapless && side.dense && !side.twiddled) side.gapless_points = side_points;
  };
  find_gapless(spec.input, input_offset, input_points);
  find_gapless(spec.output, output_offset, output_points);

  // An interpreter pays for a tile's empty places, and nothing for another kernel.
  const bool trim = device.info().vector_bytes == 0;
  const auto max_sequences =
      std::bit_ceil(static_cast<unsigned>(std::min<std::int64_t>(trim ? sequences_ : 1024, 1024)));
  const bool columns = spec.input.mapping == Mapping::across || spec.output.mapping == Mapping::across;
  spec.tile =
      cached_tile(device, {pass.budget, pass.kind, pass.length, columns, static_cast<int>(max_sequences), pass.height});
  spec.options = choose_options(spec.tile, device.info());
}

void PlannedPass::append(Arguments& arguments) const {
  const Device device = pass_.input.array.device();
  const TilePlan& plan = spec_.tile;
  arguments.emplace_back(sequences_);
  append_side(arguments, pass_, pass_.input, spec_.input, 1);
  append_side(arguments, pass_, pass_.output, spec_.output, pass_.scale);
  arguments.emplace_back(tile_table(device, plan));
  if (plan.algorithm == Algorithm::rader) arguments.emplace_back(permutation_table(device, plan.complex_length()));
  if (plan.kind == Kind::convolution) arguments.emplace_back(pass_.spectrum);
  Indexer::append(arguments, grid_, spec_.rank_class, spec_.index);
}

void launch(Pass pass) {
  const Device device = pass.input.array.device();
  const PlannedPass planned(std::move(pass));
  PassSpec spec = planned.spec();
  tune(spec, device.info());
  Arguments arguments;
  arguments.reserve(48);
  planned.append(arguments);
  if (spec.prefetch_team > 0) arguments.emplace_back(prefetch_distance(spec, device.info()));
  const std::int64_t workgroups = round_up(ceil_div(planned.sequences(), spec.tile.sequences), spec.cluster);
  kernel::Kernel("fft", pass_kernel).launch(device, spec, workgroups, arguments);
}

}  // namespace warploom::ops::fft
