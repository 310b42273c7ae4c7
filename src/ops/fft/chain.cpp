#include "ops/fft/chain.hpp"

#include <algorithm>
#include <bit>

#include "blocks/sm90/instructions.hpp"
#include "core/shape.hpp"
#include "ops/fft/planned_pass.hpp"
#include "runtime/choice.hpp"
#include "warploom/copy.hpp"
#include "warploom/kernel/handoff.hpp"
#include "warploom/kernel/language.hpp"
#include "warploom/kernel/native.hpp"

// Two passes in one kernel. The signals are cut into slabs, and the grid into turns. Turn t has the first pass's tiles
// of slab t, and then the second's of slab t - lag, which wait until all of the first's have been counted. So a
// workgroup only ever waits for those with lower numbers, which GPUs start first. CUDA does not promise that, so the
// wait is bounded: a tile that runs out of patience goes on a list, which a second launch works off. That costs less
// than numbering the workgroups by ticket, which took up to 10% longer. The measurements are from an H100.
namespace warploom::ops::fft {
namespace {

using namespace kernel;

struct ChainSpec {
  PassSpec first, second;
  int resident_workgroups = 0;
  /// The second launch.
  bool takes_late_tiles = false;
  auto operator<=>(const ChainSpec&) const = default;

  int threads() const { return std::max(first.tile.workgroup_size(), second.tile.workgroup_size()); }
};

/// One of the passes, within the kernel.
struct Role {
  Role(const PassSpec& spec, const std::string& prefix)
      : spec(spec),
        program(spec, prefix),
        slab_sequences(scalar(prefix + "slab_sequences", spec.index)),
        tiles(scalar(prefix + "tiles", int32)) {}

  /// Barriers do not wait for threads that have left.
  void dismiss_spare_threads() const {
    if (spec.tile.workgroup_size() == workgroup_size()) return;
    when(local_id() >= spec.tile.workgroup_size(), [] { native({.text = "exit;"}); });
  }

  void run(const Memory& shared, const Expr& slab, const Expr& tile, const Expr& stores = {}) const {
    const Expr start = cast(slab, spec.index) * slab_sequences;
    program.run(shared, start + tile * spec.tile.sequences, min(start + slab_sequences, program.sequences()), stores);
  }

  const PassSpec& spec;
  PassProgram program;
  Expr slab_sequences, tiles;
};

void chain_kernel(const ChainSpec& spec) {
  set_workgroup_size(spec.takes_late_tiles ? spec.second.tile.workgroup_size() : spec.threads());
  set_resident_workgroups(spec.takes_late_tiles ? 1 : spec.resident_workgroups);
  const Role first(spec.first, "first_");
  const Role second(spec.second, "second_");
  // For each slab, the first pass's tiles that are done; and then the length of `late`.
  const Buffer finished = output("finished", int32);
  const Buffer late = output("late", int32);
  const Expr patience = scalar("patience", int32);
  const Expr slabs = scalar("slabs", int32);
  const Expr lag = scalar("lag", int32);
  const Divisor turn_tiles("turn_tiles", int32);
  const DType dtype = spec.first.tile.dtype;
  // The compiler may leave registers for more small workgroups than were planned, which is up to 5% slower. So each
  // takes enough shared memory to keep another out.
  const int least = spec.resident_workgroups >= 4 ? target().max_shared_bytes / (spec.resident_workgroups + 1) : 0;
  const int bytes =
      std::max({shared_bytes(spec.first.tile, target()), shared_bytes(spec.second.tile, target()), least});
  const Memory shared = shared_memory(dtype, bytes / itemsize(dtype), {.name = "tile"});

  if (spec.takes_late_tiles) {
    sm90::await_earlier_kernels();
    for (const Expr i : loop(group_id(), assume_uniform(finished.load(slabs)), group_count(), {.unroll = 1})) {
      const Divisor::Result place = turn_tiles.divide(assume_uniform(late.load(i)));
      second.run(shared, place.quotient - lag, place.remainder - first.tiles);
      barrier();
    }
    return;
  }

  // The second launch can then get ready while the last tiles run.
  if (target().capabilities.early_launch)
    native({.text = "griddepcontrol.launch_dependents;", .touches_memory = false});
  const Divisor::Result place = turn_tiles.divide(group_id());
  const Expr turn = place.quotient, tile = place.remainder;
  when((tile < first.tiles) & (turn < slabs), [&] {
    first.dismiss_spare_threads();
    first.run(shared, turn, tile);
    count_finished({finished, turn});
  });
  when((tile >= first.tiles) & (turn >= lag), [&] {
    second.dismiss_spare_threads();
    const Expr is_ready = await_finished({finished, turn - lag}, first.tiles, patience,
                                         [&] { late.store(Counter{finished, slabs}.draw(), group_id()); });
    // A late tile runs too, and stores nothing. A branch here would keep every tile from working out its addresses
    // while it waits.
    second.run(shared, turn - lag, tile - first.tiles, is_ready);
  });
}

/// The compute units have twice the work for each byte of memory, so they get few stages, and small tiles of which they
/// hold several.
PlannedPass plan_for_chain(Pass pass, int longest) {
  Budget& budget = pass.budget;
  const auto width = static_cast<int>(std::bit_floor(static_cast<unsigned>((32 << 10) / pass.length)));
  budget.column_bytes = std::min(budget.column_bytes, std::max(width, 2 * sector_bytes));
  if (longest > 256) budget.thread_points = budget.more_thread_points;
  return PlannedPass(std::move(pass));
}

ChainSpec join(const PassSpec& first, const PassSpec& second, const DeviceInfo& device) {
  ChainSpec spec{first, second};
  const int threads = spec.threads();
  for (TilePlan* tile : {&spec.first.tile, &spec.second.tile}) {
    while (2 * tile->workgroup_size() <= threads && 4 * shared_bytes(*tile, device) <= device.max_shared_bytes) {
      tile->sequences *= 2;
    }
  }
  spec.resident_workgroups = std::min(resident_workgroups(spec.first.tile, threads, device),
                                      resident_workgroups(spec.second.tile, threads, device));
  spec.first.input.streaming = spec.second.input.streaming = spec.second.output.streaming = true;
  spec.second.input.handed_over = true;
  return spec;
}

/// `bytes` are what a signal takes between the passes.
void launch_together(Pass first, Pass second, std::int64_t signals, std::int64_t bytes) {
  const Device device = first.output.array.device();
  const int longest = std::max(first.length, second.length);
  const PlannedPass passes[] = {plan_for_chain(std::move(first), longest), plan_for_chain(std::move(second), longest)};
  ChainSpec spec = join(passes[0].spec(), passes[1].spec(), device.info());

  const std::int64_t slab_signals = std::min(ceil_div(512 << 10, bytes), signals);
  const std::int64_t slabs = ceil_div(signals, slab_signals);
  // A cache of 50 MB keeps about 16 MB of what is written, beside what streams through it.
  const std::int64_t lag_bytes = std::int64_t{runtime::choose("fft.chain_lag_mib", 13, {0, 7, 10, 13, 16})} << 20;
  const std::int64_t lag = std::min(lag_bytes / (slab_signals * bytes), slabs);
  Arguments arguments;
  std::int64_t turn_tiles = 0;
  for (int i = 0; i < 2; ++i) {
    const std::int64_t sequences = passes[i].sequences() / signals * slab_signals;
    const std::int64_t tiles = ceil_div(sequences, (i == 0 ? spec.first : spec.second).tile.sequences);
    passes[i].append(arguments);
    arguments.insert(arguments.end(), {sequences, tiles});
    turn_tiles += tiles;
  }
  // Each look goes to the L2 cache, so these are some milliseconds.
  const int patience = runtime::choose("fft.chain_patience", 8192, {0, 8192});
  arguments.insert(arguments.end(), {fill(empty({slabs + 1}, {int32, device}), 0),
                                     empty({slabs * turn_tiles}, {int32, device}), patience, slabs, lag});
  Divisor::append(arguments, turn_tiles, int32);
  Kernel("fft_chain", chain_kernel).launch(device, spec, (slabs + lag) * turn_tiles, arguments);
  spec.takes_late_tiles = true;
  Kernel("fft_chain", chain_kernel).launch(device, spec, device.info().compute_units, arguments);
}

}  // namespace

void launch(Chain chain, std::int64_t signals) {
  if (signals > 0 && chain.size() == 2) {
    const Array& between = chain[0].output.array;
    const Capabilities& capabilities = between.device().info().capabilities;
    const std::int64_t bytes = between.nbytes() / signals;
    const bool suits = capabilities.warpgroup_mma && bytes <= (9 << 20) && between.nbytes() >= (24 << 20);
    if (capabilities.inline_ptx && runtime::choose("fft.chain", suits, {0, 1}) != 0) {
      return launch_together(std::move(chain[0]), std::move(chain[1]), signals, bytes);
    }
  }
  for (Pass& pass : chain) launch(std::move(pass));
}

std::int64_t signals_before(int axis, const Array& x, const Array& y) {
  if (!x.is_contiguous() || !y.is_contiguous()) return 0;
  std::int64_t signals = 1;
  for (int i = 0; i < axis; ++i) {
    if (x.shape(i) != y.shape(i)) return 0;
    signals *= y.shape(i);
  }
  return signals;
}

}  // namespace warploom::ops::fft
