#include "ops/fft/chain.hpp"

#include <algorithm>
#include <bit>
#include <string>

#include "core/shape.hpp"
#include "ops/fft/planned_pass.hpp"
#include "runtime/choice.hpp"
#include "warploom/copy.hpp"
#include "warploom/kernel/language.hpp"
#include "warploom/kernel/native.hpp"

// The signals are cut into slabs, and the grid into turns. Turn t has the tiles of the first pass over slab t, those of
// the second over slab t - lag, and so on. A tile waits until the pass before has counted all of its slab's. It only
// ever waits for workgroups with lower numbers, which a GPU starts first.
namespace warploom::ops::fft {
namespace {

using namespace kernel;

struct ChainSpec {
  std::vector<PassSpec> passes;
  int resident_workgroups = 0;
  auto operator<=>(const ChainSpec&) const = default;
};

int threads_of(const ChainSpec& spec) {
  int threads = 0;
  for (const PassSpec& pass : spec.passes) threads = std::max(threads, pass.tile.workgroup_size());
  return threads;
}

void await_count(const Expr& address, const Expr& count) {
  when(local_id() == 0, [&] {
    native({.text = "{ .reg .s32 seen; .reg .pred early; RETRY: ld.acquire.gpu.global.s32 seen, [%0]; "
                    "setp.lt.s32 early, seen, %1; @early bra RETRY; }",
            .inputs = {address, count}});
  });
  barrier();
}

void count_tile(const Expr& address) {
  barrier();
  when(local_id() == 0, [&] { native({.text = "red.release.gpu.global.add.s32 [%0], 1;", .inputs = {address}}); });
}

void chain_kernel(const ChainSpec& spec) {
  set_workgroup_size(threads_of(spec));
  set_resident_workgroups(spec.resident_workgroups);
  const int count = static_cast<int>(spec.passes.size());
  std::vector<PassProgram> programs;
  Exprs slab_sequences, tiles;
  int bytes = 0;
  for (const PassSpec& pass : spec.passes) {
    const std::string prefix = "pass" + std::to_string(programs.size()) + "_";
    programs.emplace_back(pass, prefix);
    slab_sequences.push_back(scalar(prefix + "slab_sequences", pass.index));
    tiles.push_back(scalar(prefix + "tiles", int32));
    bytes = std::max(bytes, shared_bytes(pass.tile, target()));
  }
  const Buffer finished = output("finished", int32);
  const Expr slabs = scalar("slabs", int32);
  const Expr lag = scalar("lag", int32);
  const Divisor turn_tiles("turn_tiles", int32);
  const DType dtype = spec.passes[0].tile.dtype;
  const Memory shared = shared_memory(dtype, bytes / itemsize(dtype), {.name = "tile"});

  const Divisor::Result place = turn_tiles.divide(group_id());
  Expr tile = place.remainder;
  for (int i = 0; i < count; ++i) {
    const PassSpec& pass = spec.passes[i];
    const Expr slab = place.quotient - i * lag;
    const auto counter = [&](int of) { return finished.address() + cast(of * slabs + slab, int64) * 4; };
    when((tile >= 0) & (tile < tiles[i]) & (slab >= 0) & (slab < slabs), [&] {
      // Barriers do not wait for threads that have left.
      if (pass.tile.workgroup_size() < workgroup_size()) {
        when(local_id() >= pass.tile.workgroup_size(), [] { native({.text = "exit;"}); });
      }
      if (i > 0) await_count(counter(i - 1), tiles[i - 1]);
      const Expr first = cast(slab, pass.index) * slab_sequences[i];
      programs[i].run(shared, first + tile * pass.tile.sequences,
                      min(first + slab_sequences[i], programs[i].sequences()));
      if (i + 1 < count) count_tile(counter(i));
    });
    tile = tile - tiles[i];
  }
}

/// What a signal takes between two passes.
std::int64_t signal_bytes(const Chain& chain, std::int64_t signals) { return chain[0].output.array.nbytes() / signals; }

/// Measured on an H100. Its cache of 50 MB keeps about 16 MB of what is written, beside what streams through.
bool suits_one_kernel(const Chain& chain, std::int64_t signals, const DeviceInfo& device) {
  const std::int64_t bytes = signal_bytes(chain, signals);
  return device.capabilities.warpgroup_mma && bytes * (std::ssize(chain) - 1) <= (9 << 20) &&
         bytes * signals >= (32 << 20);
}

void launch_as_one(Chain chain, std::int64_t signals) {
  const Device device = chain[0].output.array.device();
  const std::int64_t bytes = signal_bytes(chain, signals), links = std::ssize(chain) - 1;
  const int tile_bytes = runtime::choose("fft.chain_tile_kib", 32, {16, 32, 64}) << 10;
  const int least_width = runtime::choose("fft.chain_width", 64, {32, 64, 128});
  std::vector<PlannedPass> passes;
  ChainSpec spec;
  for (Pass& pass : chain) {
    // Tiles are kept small, so that a compute unit has several to turn to. The cache makes up for narrow ones.
    const auto width = static_cast<int>(std::bit_floor(static_cast<unsigned>(tile_bytes / pass.length)));
    pass.budget.column_bytes = std::min(pass.budget.column_bytes, std::max(width, least_width));
    spec.passes.push_back(passes.emplace_back(std::move(pass)).spec());
  }
  const int threads = threads_of(spec);
  spec.resident_workgroups = 16;
  for (PassSpec& pass : spec.passes) {
    while (2 * pass.tile.workgroup_size() <= threads &&
           4 * shared_bytes(pass.tile, device.info()) <= device.info().max_shared_bytes) {
      pass.tile.sequences *= 2;
    }
    spec.resident_workgroups =
        std::min(spec.resident_workgroups, resident_workgroups(pass.tile, threads, device.info()));
    pass.input.handed_over = &pass != &spec.passes.front();
    pass.input.streaming = true;
    pass.output.streaming = &pass == &spec.passes.back();
  }

  const std::int64_t slab_signals = std::min(ceil_div(512 << 10, bytes), signals),
                     slabs = ceil_div(signals, slab_signals);
  const std::int64_t lag_bytes = std::int64_t{runtime::choose("fft.chain_lag_mib", 13, {0, 4, 7, 10, 13, 16})} << 20;
  const std::int64_t lag = std::min(lag_bytes / links / (slab_signals * bytes), slabs);
  Arguments arguments;
  std::int64_t turn_tiles = 0;
  for (std::size_t i = 0; i < passes.size(); ++i) {
    const std::int64_t sequences = passes[i].sequences() / signals * slab_signals;
    const std::int64_t tiles = ceil_div(sequences, spec.passes[i].tile.sequences);
    passes[i].append(arguments);
    arguments.insert(arguments.end(), {sequences, tiles});
    turn_tiles += tiles;
  }
  arguments.insert(arguments.end(), {fill(empty({links, slabs}, {int32, device}), 0), slabs, lag});
  Divisor::append(arguments, turn_tiles, int32);
  Kernel("fft_chain", chain_kernel).launch(device, spec, (slabs + links * lag) * turn_tiles, arguments);
}

}  // namespace

void launch(Chain chain, std::int64_t signals) {
  if (signals > 0 && chain.size() > 1 && chain.size() <= 3) {
    const DeviceInfo& device = chain[0].output.array.device().info();
    if (device.capabilities.inline_ptx &&
        runtime::choose("fft.chain", suits_one_kernel(chain, signals, device), {0, 1}) != 0) {
      return launch_as_one(std::move(chain), signals);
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
