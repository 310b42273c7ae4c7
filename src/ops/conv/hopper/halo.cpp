#include <algorithm>
#include <bit>

#include "blocks/tiles/boxes.hpp"
#include "core/shape.hpp"
#include "ops/conv/gemm/repack.hpp"
#include "ops/conv/hopper/filters.hpp"
#include "ops/conv/hopper/gather.hpp"
#include "ops/conv/hopper/halo_plan.hpp"
#include "runtime/choice.hpp"
#include "warploom/views.hpp"

// At a stride of 1, the taps of a tile's pixels all meet the same stretch of x: those pixels and a halo around them,
// counted in row-major order. Three warps bring a block of its channels into shared memory once, from any memory order,
// and split float32 on the way. For each tap, every lane points ldmatrix at the pixel that its row meets, or at zeros.
namespace warploom::ops::conv {
namespace {

using namespace kernel;
using namespace kernel::matrix;
using sm90::advance;

constexpr int loaders = tiles::MainLoop::assisting_threads;
constexpr int most_slots = 4;
/// The slots' header has a row of zeros at each of the 8 places in the banks, and then two mbarriers for each.
constexpr int zero_bytes = 384;

/// The ring of slots that hold stretches.
class Slots {
 public:
  explicit Slots(int shared_bytes)
      : memory_(shared_memory(uint32, shared_bytes / 4, {.name = "halos", .alignment = 128})),
        cursor_(scalar("slots", int32)),
        bytes_(scalar("slot_bytes", int32)) {}

  void initialise(int consumer_warps) const {
    when(local_id() < zero_bytes / 4, [&] { memory_.store(local_id(), 0); });
    when(local_id() < most_slots, [&] {
      sm90::init_mbarrier(mbarriers(local_id()), loaders);
      sm90::init_mbarrier(mbarriers(local_id()) + 8, consumer_warps);
    });
  }

  const Memory& memory() const { return memory_; }
  /// Of the current slot, in bytes.
  Expr offset() const { return cursor_.index() * bytes_ + HaloSpec::header_bytes; }
  Expr full() const { return mbarriers(cursor_.index()); }
  Expr empty() const { return full() + 8; }
  void wait_until_full() const { sm90::wait_for_phase(full(), cursor_.parity()); }
  void wait_until_empty() const { sm90::wait_for_phase(empty(), cursor_.parity() ^ 1); }
  void next() const { cursor_.advance(); }

 private:
  Expr mbarriers(const Expr& slot) const { return advance(memory_.address(), slot * 16 + zero_bytes); }

  Memory memory_;
  tiles::RingCursor cursor_;
  Expr bytes_;
};

/// Steps go through the blocks of channels, and within each through the taps in row-major order.
class Halo {
 public:
  explicit Halo(const HaloSpec& spec)
      : spec_(spec),
        slots_(spec.shared_bytes),
        x_("x", input("x", spec.dtype), spec.y.index_dtype),
        sources_("x_pixels", false),
        results_("result_pixels", false),
        channels_(scalar("channels", int32)),
        reach_(scalar("reach", int32)),
        down_("height"),
        across_("width") {
    slots_.initialise(spec.loop.consumer_warps());
  }

  static void append(Arguments& arguments, const Convolution& problem, const Array& x, std::int64_t reach) {
    const Window& window = problem.window;
    Tensor::append(arguments, x);
    Numbering::append(arguments, problem.images(), extent(x), false);
    Numbering::append(arguments, problem.images(), extent(problem.y), false);
    arguments.insert(arguments.end(), {x.shape(2), reach});
    for (int axis = 0; axis < 2; ++axis) {
      Divisor::append(arguments, window.size[axis], int32);
      arguments.insert(arguments.end(), {extent(x)[axis], window.padding[axis], window.dilation[axis]});
    }
  }

  /// The first of a step's layers, which are neighbours in a row of the window.
  TermBlock block(const Expr& k) const {
    const Expr step = k >> std::countr_zero(static_cast<unsigned>(spec_.loop.depth()));
    const auto [rows, column] = across_.taps.divide(step * spec_.layers());
    const auto [block, row] = down_.taps.divide(rows);
    return {row, column, block * spec_.block_channels()};
  }

  /// What each of the `loaders` does for a tile.
  void load(const Tile& tile, const Expr& thread) const {
    const Expr start = corner(tile.row).index;
    const Expr count = corner(tile.row + (spec_.loop.sums.rows - 1)).index - start + reach_;
    for (auto channel : loop(0, channels_, spec_.block_channels(), {.unroll = 1})) {
      for (auto row : loop(0, spec_.by_rows ? down_.taps.value() : constant(1, int32), 1, {.unroll = 1})) {
        const Stretch stretch{tile.batch.outer, channel, start + row * down_.dilation * across_.length, count};
        if (spec_.vector == 0) {
          copy(stretch, thread);
        } else {
          convert(stretch, thread);
        }
        slots_.next();
      }
    }
  }

  Accumulators multiply(const tiles::MainLoop& main_loop, const Tile& tile, const tiles::GlobalTile& filters) const {
    if (main_loop.is_producer()) return main_loop.multiply(tile, {}, filters);
    const Expr start = corner(tile.row).index;
    const Expr lane = sm90::lane_index();
    std::vector<Corner> corners;
    Exprs offsets;
    for (int block = 0; block < spec_.loop.sums.rows / 128; ++block) {
      corners.push_back(corner(tile.row + main_loop.sums().first_row(block) + (lane & 15)));
      offsets.push_back((corners[block].index - start) * spec_.pixel_bytes() + (lane & 16));
    }
    const Var<int> row(0, "tap_row"), column(0, "tap_column");
    const auto starts_stretch = [&] { return spec_.by_rows ? column == 0 : (row | column) == 0; };
    const auto blocks = static_cast<int>(corners.size());
    const Vars addresses = make_vars(spec_.layers() * blocks, constant(0, uint32), "address");
    const auto aim = [&] {
      for (int layer = 0; layer < spec_.layers(); ++layer) {
        const Expr down = row * down_.dilation;
        const Expr across = (column + layer) * across_.dilation;
        const Expr tap =
            (spec_.by_rows ? across : down * across_.length + across) * spec_.pixel_bytes() + slots_.offset();
        for (int i = 0; i < blocks; ++i) {
          const Expr inside = down_.holds(corners[i].top + down) & across_.holds(corners[i].left + across);
          const Expr offset = (offsets[i] + tap) & select(inside, constant(-1, int32), 112);
          addresses[layer * blocks + i] = advance(slots_.memory().address(), offset);
        }
      }
      sm90::settle(addresses);
    };
    aim();

    const auto find = [&] {
      when(starts_stretch(), [&] { slots_.wait_until_full(); });
      return read(addresses);
    };
    const auto release = [&] {
      const Expr wraps = column == across_.taps.value() - spec_.layers();
      row = select(wraps, select(row == down_.taps.value() - 1, 0, row + 1), row);
      column = select(wraps, 0, column + spec_.layers());
      when(starts_stretch(), [&] {
        when(lane == 0, [&] { sm90::arrive(slots_.empty()); });
        slots_.next();
      });
      aim();
    };
    const Gather gather{spec_.slices, spec_.plane_bytes(), find, release};
    return main_loop.multiply(tile, {}, filters, {.products = std::bind_front(&Gather::multiply, gather, spec_.loop)});
  }

 private:
  struct Axis {
    explicit Axis(const std::string& name)
        : taps(name + "_taps", int32),
          length(scalar(name, int32)),
          padding(scalar(name + "_padding", int32)),
          dilation(scalar(name + "_dilation", int32)) {}
    Expr holds(const Expr& position) const { return cast(position, uint32) < cast(length, uint32); }

    Divisor taps;
    Expr length, padding, dilation;
  };
  /// A window's first tap, and its number among the pixels of x as if it lay inside. That rises with the result's.
  struct Corner {
    Expr top, left, index;
  };
  struct Stretch {
    Expr group, channel, start, count;
  };

  Corner corner(const Expr& pixel) const {
    const auto [image, row, column] = results_.place(min(pixel, results_.count() - 1));
    const Expr top = row - down_.padding;
    const Expr left = column - across_.padding;
    return {top, left, (image * down_.length + top) * across_.length + left};
  }

  /// No tap reads what lies beyond the ends of x, so any pixel will do there.
  Expr source(const Stretch& stretch, const Expr& i) const {
    return min(max(stretch.start + i, 0), sources_.count() - 1);
  }

  /// For x whose pixels lie at one stride.
  void copy(const Stretch& stretch, const Expr& thread) const {
    const int chunks = 2 * spec_.slices;
    const Expr channel = stretch.channel + thread % chunks * 8;
    const Expr exists = channel < channels_;
    const Expr first =
        x_.buffer().address() + cast(x_.offset(0, stretch.group) + select(exists, channel, 0), int64) * 2;
    const Expr slot = advance(slots_.memory().address(), slots_.offset() + thread % chunks * 16);
    slots_.wait_until_empty();
    for (auto i : loop(thread / chunks, stretch.count, loaders / chunks, {.unroll = 4})) {
      sm80::copy_async(advance(slot, i * spec_.pixel_bytes()),
                       first + cast(x_.offset(4, source(stretch, i)), int64) * 2,
                       select(exists, constant(16, int32), 0));
    }
    native({.text = "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];", .inputs = {slots_.full()}});
  }

  /// Each thread takes whole pixels, whose channels must not run backward.
  void convert(const Stretch& stretch, const Expr& thread) const {
    const Expr remaining = channels_ - stretch.channel;
    for (auto i : loop(thread, stretch.count, loaders, {.unroll = 1})) {
      const Expr first = x_.offset(0, stretch.group) + x_.offset(1, sources_.place(source(stretch, i))) +
                         x_.offset(2, stretch.channel);
      const Expr last_but_one = first + x_.offset(2, remaining - 2 * spec_.vector);
      Vars loaded;
      for (Expr index = first; std::ssize(loaded) < spec_.block_channels();
           index = min(index, last_but_one) + x_.offset(2, spec_.vector)) {
        for (const Expr& value : x_.buffer().load_vector(index, spec_.vector))
          loaded.emplace_back(widen(value), "loaded");
      }
      // Waiting only here keeps all the loads in flight together.
      sm90::settle(loaded);
      slots_.wait_until_empty();
      Exprs values;
      for (int k = 0; k < spec_.block_channels(); ++k) values.push_back(select(remaining > k, loaded[k], 0));
      const Expr destination = (slots_.offset() + i * spec_.pixel_bytes()) >> 2;
      const int per_chunk = 16 / itemsize(spec_.loop.b.dtype);
      for (int chunk = 0; chunk < 2 * spec_.slices; ++chunk) {
        for (int plane = 0; plane < spec_.loop.planes(); ++plane) {
          slots_.memory().store_vector(destination + (plane * 2 * spec_.slices + chunk) * 4,
                                       take_plane(std::span(values).subspan(chunk * per_chunk, per_chunk)));
        }
      }
    }
    slots_.wait_until_empty();
    sm90::arrive(slots_.full());
  }

  /// Rounds values to what the tensor cores take, and leaves in them what that misses.
  Exprs take_plane(std::span<Expr> values) const {
    const DType dtype = spec_.loop.b.dtype;
    Exprs words;
    for (std::size_t i = 0; i < 4; ++i) {
      if (dtype == float32) {
        words.push_back(sm80::round_to_tf32(values[i]));
        continue;
      }
      words.push_back(pack_halves(values[2 * i], values[2 * i + 1], dtype));
      for (const int half : {0, 1}) values[2 * i + half] = values[2 * i + half] - unpack_half(words[i], half, dtype);
    }
    return words;
  }

  const HaloSpec& spec_;
  Slots slots_;
  Tensor x_;
  Numbering sources_, results_;
  Expr channels_;
  /// The pixels from a window's first tap to the last that its stretch serves.
  Expr reach_;
  Axis down_, across_;
};

void halo_kernel(const HaloSpec& spec) {
  const tiles::MainLoop main_loop(spec.loop);
  const FilterOperand w(spec.loop.b, spec.layers());
  const TileWriter y(spec.y, main_loop);
  const TileGrid grid(spec.loop.grid_tile());
  const Halo x(spec);
  main_loop.for_each_task(
      grid.tile_count(),
      [&](const Expr& task) {
        const Tile tile = grid.tile(task);
        y.put(tile, x.multiply(main_loop, tile, w.tile(tile.batch.outer, [&](const Expr& k) { return x.block(k); })));
      },
      [&](const Expr& task, const Expr& thread) { x.load(grid.tile(task), thread); });
}

/// Whether cp.async can copy x: 16-bit pixels of whole chunks, at one stride.
bool is_copyable(const Array& x) {
  return is_half(x.dtype()) && vector_along(x, 2, 8) == 8 && x.shape(4) > 1 && pixel_matrices(x).defined();
}

/// Neighbouring loaders take neighbouring pixels, which is slow for 16-bit channels that come last.
bool needs_repacking(const Convolution& problem) {
  const Array& x = problem.x;
  const bool has_room = x.nbytes() / x.shape(2) * round_up(x.shape(2), 8) <= problem.operand_bytes() * 5 / 4;
  return x.stride(2) < 0 || (is_half(x.dtype()) && is_channels_last(x) && !is_copyable(x) && has_room);
}

}  // namespace

bool halo_accepts(const Convolution& problem, const DeviceInfo& device) {
  const Size2d from = extent(problem.x), to = extent(problem.y);
  const Window& window = problem.window;
  return device.capabilities.warpgroup_mma && problem.sum_dtype() == float32 && window.stride == Size2d(1) &&
         to.height <= from.height && to.width <= from.width && std::abs(window.padding.width) < 1 << 20 &&
         (problem.images() * from.height + std::abs(window.padding.height) + window.reach(0)) * from.width < 1 << 30 &&
         HaloPlanner(problem, device).fits(128, true);
}

bool halo_suits(const Convolution& problem, const DeviceInfo& device) {
  // With one tap, matmul is faster unless its copies hang over every pixel's few channels.
  if (problem.window.taps() == 1)
    return is_copyable(problem.x) && problem.channels() < 64 && problem.channels() % 32 != 0 &&
           problem.pixels() >= 1 << 16;
  // Scratch memory: a copy of the filters has whole chunks of channels.
  if (problem.w.nbytes() / problem.channels() * round_up(problem.channels(), 8) > problem.operand_bytes()) return false;
  // Splitting takes three more launches.
  if (problem.splits()) return problem.terms() >= 64 && problem.filters() >= 16 && problem.products() >= 2e8;
  const bool suits_im2col = is_copyable(problem.x) && problem.channels() % 64 == 0 && problem.filters() >= 128;
  return !suits_im2col || HaloPlanner(problem, device).fits(256, false);
}

void run_halo(const Convolution& problem) {
  if (problem.splits() && !problem.alarm.defined()) return run_and_mend(problem, run_halo);
  const DeviceInfo& device = problem.device().info();
  const HaloPlanner planner(problem, device);
  HaloSpec spec = planner.plan();
  const TileShape tile = spec.loop.tile();
  const std::int64_t blocks = ceil_div(problem.channels(), spec.block_channels());
  Filters filters = Filters::of(problem);
  filters.prepare(problem, tile.columns, (blocks - 1) * spec.block_channels() + tile.depth);
  spec.loop.b.along = filters.along;

  Array x = problem.x;
  if (needs_repacking(problem)) {
    x = permute_dims(repack(permute_dims(x, {1, 3, 4, 0, 2}), {x.shape(0), round_up(x.shape(2), 8)}), {3, 0, 4, 1, 2});
  }
  if (!is_copyable(x)) spec.vector = vector_along(x, 2, 16 / itemsize(x.dtype()));
  spec.y = WriterSpec::of(problem, spec.loop);
  if (spec.vector != 0) {
    // Loaders that convert x need more registers, which the consumers give up.
    spec.loop.roles = {.busy_producer = true};
    spec.y.store.busy_registers = 24;
  }
  if (index_dtype({x}) == int64) spec.y.index_dtype = int64;

  const std::int64_t slot = planner.slot_bytes(tile.rows, spec.by_rows);
  const int wanted = static_cast<int>(std::max<std::int64_t>(2 * slot, 112 << 10)) + HaloSpec::header_bytes;
  tiles::fill_shared_memory(spec.loop, spec.y.store, device, wanted);
  spec.shared_bytes = device.max_shared_bytes - spec.loop.shared_bytes(device) - spec.y.store.shared_bytes(spec.loop);

  const GridSizes sizes{.outer_batches = problem.groups(),
                        .rows = problem.pixels(),
                        .columns = problem.filters(),
                        .k = blocks * problem.window.taps() / spec.layers() * tile.depth};
  Arguments arguments;
  arguments.reserve(96);
  FilterOperand::append(arguments, filters, spec.loop.b, spec.layers());
  TileWriter::append(arguments, problem, spec.y, spec.loop);
  const std::int64_t workgroups = spec.loop.append_grid(arguments, device, sizes);
  arguments.insert(arguments.end(),
                   {std::min<std::int64_t>((spec.shared_bytes - HaloSpec::header_bytes) / slot, most_slots), slot});
  Halo::append(arguments, problem, x, planner.reach(spec.by_rows));
  Kernel("conv_halo", halo_kernel).launch(problem.device(), spec, workgroups, arguments);
}

}  // namespace warploom::ops::conv
