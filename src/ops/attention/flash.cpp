// Plans and launches the flash kernels.
#include "ops/attention/flash.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <numbers>

#include "blocks/matrix/packing.hpp"
#include "blocks/tiles/boxes.hpp"
#include "blocks/tiles/registers.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "runtime/choice.hpp"
#include "warploom/math.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::attending {
namespace {

using namespace kernel;
using matrix::Matrix;
using matrix::MatrixSpec;
using tiles::TileLayout;

/// Of a thread's registers, so many may hold sums.
constexpr int most_sums = 192;
constexpr int registers_per_unit = 65536, most_registers = 256, most_resident = 3;
/// On a device that `wants_few_sums`.
constexpr int few_sums = 48;
/// A part of the keys shorter than this does not repay the launch that combines the parts.
constexpr std::int64_t shortest_part = 256;

std::int64_t rows_of(const Problem& problem, Pass pass) {
  return pass == Pass::key_gradients ? problem.keys() : problem.group() * problem.queries();
}

int shared_bytes(const FlashSpec& spec, const DeviceInfo& device) {
  const MatrixUnit& unit = spec.unit.on(device);
  const auto bytes = [&](int lines, int depth) { return TileLayout::for_unit(unit, lines, depth).bytes(); };
  const int held =
      bytes(spec.rows, spec.key_width) + (spec.pass == Pass::forward ? 0 : bytes(spec.rows, spec.value_width));
  const int weights = (spec.pass == Pass::key_gradients ? 2 : 1) * spec.partition(spec.block).operand_bytes(device);
  // The rest is for alignment.
  return held + spec.stages * (bytes(spec.block, spec.key_width) + bytes(spec.block, spec.value_width)) + weights +
         spec.staging_bytes(device) + 1024;
}

int sums_per_thread(const FlashSpec& spec, const DeviceInfo& device) {
  const int columns = spec.pass == Pass::forward           ? spec.value_width + spec.block
                      : spec.pass == Pass::query_gradients ? spec.key_width + 2 * spec.block
                                                           : spec.key_width + spec.value_width + 2 * spec.block;
  // Without cp.async the next block waits in registers too.
  const int fetched = device.capabilities.async_copies ? 0 : spec.block * (spec.key_width + spec.value_width) / 2;
  return (spec.rows * columns + fetched) / spec.partition(spec.block).threads(device);
}

int width(const Array& x) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::max<std::int64_t>(x.shape(3), 16))));
}

/// The arrays whose blocks stream past a pass's rows.
std::array<Array, 2> streamed(const Problem& problem, Pass pass) {
  return pass == Pass::key_gradients ? std::array{problem.q, problem.grad} : std::array{problem.k, problem.v};
}

/// The heads whose tokens lie folded together in those.
std::int64_t streamed_heads(const Problem& problem, Pass pass) {
  return pass == Pass::key_gradients ? problem.group() : 1;
}

/// TMA gives zeros only past an array's end, not past a length, and cannot repeat an element.
bool streams_in_boxes(const Problem& problem, Pass pass) {
  const auto repeats = [](const Array& x) {
    return (x.shape(0) > 1 && x.stride(0) == 0) || (x.shape(1) > 1 && x.stride(1) == 0);
  };
  return (pass == Pass::key_gradients || !problem.lengths.defined()) &&
         tiles::box_side % streamed_heads(problem, pass) == 0 && std::ranges::none_of(streamed(problem, pass), repeats);
}

/// The tiles for wgmma that fit the device, the best first.
std::vector<FlashSpec> warpgroup_plans(const Problem& problem, const DeviceInfo& device, Pass pass) {
  const tiles::Unit unit = tiles::Unit::best(device, problem.q.dtype());
  if (!unit.has_warpgroups(device) || std::min(width(problem.k), width(problem.v)) < tiles::box_side) return {};
  std::vector<FlashSpec> fitting;
  for (const auto& [rows, block] : {std::pair(128, 64), {128, 128}, {64, 128}, {64, 64}}) {
    FlashSpec spec{pass, unit, rows, rows / 16, block, 3, width(problem.k), width(problem.v), true};
    spec.has_boxes = streams_in_boxes(problem, pass);
    const int sums = sums_per_thread(spec, device), threads = spec.partition(block).threads(device);
    // Beside its sums, a thread holds their rounded copies, its addresses, and in the keys' pass each column's terms.
    const int registers = sums + (pass == Pass::key_gradients ? 3 * block / 4 : block / 4) + 16;
    const int resident = std::min(registers_per_unit / (threads * registers), most_resident);
    const auto fit_in_shared = [&] { return device.max_shared_bytes / shared_bytes(spec, device); };
    if (fit_in_shared() < resident) spec.stages = 2;
    spec.resident = std::min(resident, fit_in_shared());
    if (spec.resident == 1) spec.stages = 3;
    if (fit_in_shared() == 0) spec.stages = 2;
    if (registers <= most_registers && spec.resident > 0) fitting.push_back(spec);
  }
  // Narrow heads spend more of their time on the softmax, which more workgroups beside them can hide.
  if (width(problem.k) == tiles::box_side) std::ranges::stable_sort(fitting, std::greater<>(), &FlashSpec::resident);
  return fitting;
}

/// The same for any other unit.
std::vector<FlashSpec> plans(const Problem& problem, const DeviceInfo& device, Pass pass, tiles::Unit unit) {
  if (!is_half(unit.dtype) || !unit.is_hardware() || std::max(problem.k.shape(3), problem.v.shape(3)) > 256) return {};
  const MatrixUnit& hardware = unit.on(device);
  const bool has_ring = device.capabilities.async_copies;
  std::vector<FlashSpec> fitting;
  for (const int rows : {128, 64, 32, 16}) {
    for (const int block : {64, 32, 16}) {
      const int subgroups = std::min(rows / hardware.rows, std::max(128 / hardware.threads, 4));
      FlashSpec spec{
          pass, unit, rows, subgroups, block, has_ring && rows == 16 ? 3 : 2, width(problem.k), width(problem.v)};
      if (subgroups == 0 || block < std::max(hardware.depth, hardware.columns)) continue;
      if (shared_bytes(spec, device) > device.max_shared_bytes) spec.stages = 1;
      const int threads = spec.partition(block).threads(device);
      if (shared_bytes(spec, device) <= device.max_shared_bytes && sums_per_thread(spec, device) <= most_sums &&
          threads <= device.max_workgroup_size && 8 * threads >= std::max(spec.key_width, spec.value_width)) {
        fitting.push_back(spec);
      }
    }
  }
  // Rows that would mostly stand empty, as in decoding, only take room from other workgroups, and so do long steps
  // there. An opaque unit has so little shared memory that short steps are the price of many rows, which matter more.
  const bool minds_short_steps = hardware.kind != MatrixUnit::Kind::opaque;
  const auto drawbacks = [&](const FlashSpec& spec) {
    return std::pair(tiles::wants_few_sums(device, spec.unit) && sums_per_thread(spec, device) > few_sums,
                     (spec.rows > 16 && spec.rows >= 2 * rows_of(problem, pass)) +
                         ((spec.block == 16 && minds_short_steps) || (spec.rows == 16 && spec.block > 32)));
  };
  std::stable_sort(fitting.begin(), fitting.end(),
                   [&](const FlashSpec& x, const FlashSpec& y) { return drawbacks(x) < drawbacks(y); });
  return fitting;
}

FlashSpec choose_plan(const Problem& problem, Pass pass) {
  const DeviceInfo& device = problem.device().info();
  std::vector<FlashSpec> fitting = warpgroup_plans(problem, device, pass);
  // Decoding would leave most of a warpgroup's rows empty.
  if (fitting.empty() || runtime::choose("attention.warpgroups", rows_of(problem, pass) > 32 ? 1 : 0, {0, 1}) == 0) {
    fitting = plans(problem, device, pass, tiles::Unit::best(device, problem.q.dtype()).with_layouts(problem.device()));
  }
  std::vector<int> names;
  for (const FlashSpec& spec : fitting) names.push_back(spec.rows * 1000 + spec.block);
  const int chosen = pass == Pass::key_gradients ? runtime::choose("attention.key_tile", names[0], names)
                                                 : runtime::choose("attention.tile", names[0], names);
  return fitting[std::find(names.begin(), names.end(), chosen) - names.begin()];
}

/// x with rows of whole, aligned chunks: itself, or a copy that has zeros after them.
Array in_chunks(const Array& x) { return matrix::pack(x, {.padded = x.shape(3) % 8 != 0}); }

/// `results` have `parts` entries for each sequence.
void launch(const Problem& problem, FlashSpec spec, int parts, const std::vector<Array>& results,
            const Array& terms = {}) {
  const Device device = problem.device();
  if (problem.mask.defined()) spec.mask = problem.mask.dtype();
  spec.scales_late = static_cast<float>(problem.scale) > 1e-30f && spec.mask.value_or(bool_) == bool_;
  spec.has_lengths = problem.lengths.defined();
  spec.writes_lse = spec.pass == Pass::forward && problem.lse.defined();
  spec.index_dtype = index_dtype(
      {problem.q, problem.k, problem.v, problem.mask, problem.grad, terms, results.front(), results.back()});
  const std::int64_t row_tiles = ceil_div(rows_of(problem, spec.pass), spec.rows);
  Arguments arguments;
  arguments.reserve(64);
  for (const Array& x : {problem.q, problem.k, problem.v}) Matrix::append(arguments, x);
  Divisor::append(arguments, problem.group(), int32);
  arguments.insert(arguments.end(),
                   {problem.key_heads(), row_tiles, parts, problem.scale, problem.before, problem.after});
  if (spec.has_lengths) arguments.emplace_back(problem.lengths);
  if (spec.mask) Matrix::append(arguments, problem.mask);
  if (spec.has_boxes) {
    const std::int64_t heads = streamed_heads(problem, spec.pass);
    for (const Array& x : streamed(problem, spec.pass)) {
      arguments.emplace_back(
          tiles::map_boxes(permute_dims(x, {0, 2, 1, 3}),
                           {.box = {1, tiles::box_side / heads, heads, tiles::box_side}, .swizzle_bytes = 128}));
    }
  }
  if (problem.is_backward()) {
    Matrix::append(arguments, problem.grad);
    arguments.emplace_back(terms);
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    spec.results[i] = MatrixSpec::of(results[i], 16 / itemsize(results[i].dtype()));
    Matrix::append(arguments, results[i]);
  }
  if (spec.writes_lse) arguments.emplace_back(problem.lse);
  Kernel(problem.is_backward() ? "attention_backward_flash" : "attention_flash", flash_kernel)
      .launch(device, spec, problem.batches() * problem.key_heads() * parts * row_tiles, arguments);
}

struct CombineSpec {
  DType dtype;
  bool writes_lse;
  auto operator<=>(const CombineSpec&) const = default;
};

constexpr int combining_threads = 256;

/// A workgroup averages one query's parts, each weighted by its share of the softmax's sum.
void combine_kernel(const CombineSpec& spec) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  set_workgroup_size(combining_threads);
  const Buffer parts = input("parts", float32), part_lse = input("part_lse", float32);
  const Matrix out = Matrix::output("out", {.dtype = spec.dtype}, int32);
  const Expr count = scalar("count", int32), heads = scalar("heads", int32);
  const Buffer lse = spec.writes_lse ? output("lse", float32) : Buffer();
  const Expr per_batch = heads * out.rows(), batch = group_id() / per_batch, in_batch = group_id() % per_batch;
  const auto row_of = [&](const Expr& part) { return (batch * count + part) * per_batch + in_batch; };

  const Expr own = select(local_id() < count, part_lse[row_of(min(local_id(), count - 1))], -infinity);
  const Expr peak = workgroup_reduce(own, [](const Expr& a, const Expr& b) { return max(a, b); });
  const Expr weight = exp(own - select(peak == -infinity, 0, peak)), total = workgroup_sum(weight);
  const Shared<float> weights(combining_threads, {.name = "weights"});
  weights[local_id()] = select(total == 0, 0, weight / total);
  barrier();
  when(local_id() < out.columns(), [&] {
    Var<float> sum = 0.0f;
    for (auto part : loop(0, count, 1, {.unroll = 16}))
      sum += weights[part] * parts[row_of(part) * out.columns() + local_id()];
    out.buffer()[out.batch_offset({batch, in_batch / out.rows()}) + out.row_offset(in_batch % out.rows()) +
                 out.column_offset(local_id())] = sum;
  });
  if (spec.writes_lse) when(local_id() == 0, [&] { lse[group_id()] = peak + log(total); });
}

/// Where there are too few queries to fill the device, the keys are split among workgroups (flash decoding).
void forward(const Problem& problem) {
  const DeviceInfo& device = problem.device().info();
  const FlashSpec spec = choose_plan(problem, Pass::forward);
  const std::int64_t workgroups =
      problem.batches() * problem.key_heads() * ceil_div(rows_of(problem, Pass::forward), spec.rows);
  const std::int64_t room =
      std::int64_t{device.compute_units} * std::clamp(device.max_shared_bytes / shared_bytes(spec, device), 2, 4);
  const auto wanted =
      std::clamp<std::int64_t>(std::min(room / workgroups, problem.keys() / shortest_part), 1, combining_threads);
  const bool may_split = problem.out.size() <= INT32_MAX / combining_threads;
  const int parts =
      may_split ? runtime::choose("attention.parts", static_cast<int>(wanted), {1, 2, 3, 4, 8, 16, 32, 64, 128}) : 1;
  if (parts == 1) return launch(problem, spec, 1, {problem.out});

  const Shape& shape = problem.out.shape();
  const Array sums = empty({shape[0] * parts, shape[1], shape[2], shape[3]}, {float32, problem.device()});
  Problem split = problem;
  split.lse = empty({shape[0] * parts, shape[1], shape[2]}, {float32, problem.device()});
  launch(split, spec, parts, {sums});
  Arguments arguments{sums, split.lse};
  Matrix::append(arguments, problem.out);
  arguments.insert(arguments.end(), {parts, shape[1]});
  if (problem.lse.defined()) arguments.emplace_back(problem.lse);
  Kernel("attention_combine", combine_kernel)
      .launch(problem.device(), {problem.out.dtype(), problem.lse.defined()}, shape[0] * shape[1] * shape[2],
              arguments);
}

struct TermsSpec {
  DType index_dtype;
  auto operator<=>(const TermsSpec&) const = default;
};

constexpr int terms_threads = 64;

void terms_kernel(const TermsSpec& spec) {
  set_workgroup_size(terms_threads);
  const Buffer lse = input("lse", float32), delta = input("delta", float32), terms = output("terms", float32);
  const Expr group = scalar("group", int32), queries = scalar("queries", int32), blocks = scalar("blocks", int32);
  const Expr key_head = cast(group_id() / blocks, spec.index_dtype), rows = group * queries;
  const Expr row = group_id() % blocks * terms_threads + local_id(), real_row = min(row, rows - 1);
  when(row < rows + longest_tile, [&] {
    const Expr index = key_head * rows + (real_row % group * queries + real_row / group), origin = lse[index];
    const Exprs pair{select(origin == -std::numeric_limits<float>::infinity(), 0, origin * std::numbers::log2e),
                     delta[index]};
    terms.store_vector((key_head * (rows + longest_tile) + row) * 2, pair);
  });
}

/// For each folded query, the origin of its scores and its delta. The last query's fill a tile's worth of rows more, so
/// that the passes can read them with no arithmetic.
Array terms_of(const Problem& problem) {
  const std::int64_t key_heads = problem.batches() * problem.key_heads();
  const std::int64_t rows = problem.group() * problem.queries() + longest_tile, blocks = ceil_div(rows, terms_threads);
  Array terms = empty({key_heads, rows, 2}, {float32, problem.device()});
  Kernel("attention_terms", terms_kernel)
      .launch(problem.device(), {index_dtype({terms})}, key_heads * blocks,
              {problem.lse, problem.delta, terms, problem.group(), problem.queries(), blocks});
  return terms;
}

}  // namespace

bool flash_accepts(const Problem& problem, const DeviceInfo& device) {
  // With a limit on loops, the steps of the longest side must stay within it. The keys' pass binds nine arrays.
  const std::int64_t steps = std::max(problem.keys(), problem.group() * problem.queries()) / 16;
  return tiles::fewest_parts(device, steps) <= 1 && device.max_buffers >= 9 &&
         !plans(problem, device, problem.is_backward() ? Pass::key_gradients : Pass::forward,
                tiles::Unit::best(device, problem.q.dtype()))
              .empty();
}

void run_flash(const Problem& given) {
  Problem problem = given;
  // A packed copy of an array that is broadcast over its batch or heads has length 1 there.
  for (Array* x : {&problem.q, &problem.k, &problem.v, &problem.grad}) {
    if (!x->defined()) continue;
    const Array packed = in_chunks(*x);
    *x = broadcast_to(packed, {x->shape(0), x->shape(1), x->shape(2), packed.shape(3)});
  }
  if (!problem.is_backward()) return forward(problem);
  const auto& [dq, dk, dv] = problem.gradients;
  const Array terms = terms_of(problem);
  launch(problem, choose_plan(problem, Pass::query_gradients), 1, {dq}, terms);
  launch(problem, choose_plan(problem, Pass::key_gradients), 1, {dk, dv}, terms);
}

}  // namespace warploom::ops::attending
