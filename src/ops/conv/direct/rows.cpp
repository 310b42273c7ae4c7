#include <algorithm>
#include <map>
#include <numeric>

#include "core/shape.hpp"
#include "ops/conv/gemm/unfolding.hpp"
#include "runtime/choice.hpp"

// Long rows of few channels, such as a filter over a signal. A workgroup passes a stretch of a row through shared
// memory, so that it may start at any address, and each thread sums a run of neighbouring results from registers.
namespace warploom::ops::conv {
namespace {

using namespace kernel;

constexpr int threads = 128;
/// A longer filter is taken in pieces of this many taps.
constexpr int piece_taps = 32;

struct RowsSpec {
  DType dtype;
  DType index_dtype;
  int stride;
  int dilation;
  /// Whether whole pieces come first, and the taps that follow them.
  bool has_pieces;
  int last_taps;
  int filters;
  /// Results for each thread: odd, so that the threads' runs start in different banks.
  int run;
  bool has_bias;
  auto operator<=>(const RowsSpec&) const = default;

  /// The rounds in which the workgroup loads what its results need of this many taps.
  int rounds(int taps) const {
    return static_cast<int>(ceil_div((threads * run - 1) * stride + (taps - 1) * dilation + 1, threads));
  }
  int tile_length() const { return threads * std::max(rounds(has_pieces ? piece_taps : last_taps), run); }
};

void rows_kernel(const RowsSpec& spec) {
  set_workgroup_size(threads);
  const DType dtype = compute_dtype(spec.dtype);
  const Tensor x("x", input("x", spec.dtype), spec.index_dtype);
  const Tensor w("w", input("w", spec.dtype), spec.index_dtype);
  const Tensor y("y", output("y", spec.dtype), spec.index_dtype);
  const Numbering stretches("stretches", false), lines("lines", false), terms("terms", false);
  const Expr height = scalar("height", uint32), width = scalar("width", uint32);
  const Expr results = scalar("results", int32), pieces = scalar("pieces", int32);
  const Expr row_stride = scalar("row_stride", int32), row_dilation = scalar("row_dilation", int32);
  const Expr top_padding = scalar("top_padding", int32), left_padding = scalar("left_padding", int32);
  const Buffer bias = spec.has_bias ? input("bias", spec.dtype) : Buffer{};
  const Expr filters_per_group = scalar("filters", int32);
  const Memory tile = shared_memory(dtype, spec.tile_length(), {.name = "tile"});

  // Workgroups that read the same stretch run together.
  const std::array<Expr, 3> stretch = stretches.place(group_id());
  const std::array<Expr, 3> line = lines.place(stretch[0]);
  const Expr &image = line[0], &group = line[1], &row = line[2];
  const Expr first = stretch[1] * (threads * spec.run);
  const Expr filter = stretch[2] * spec.filters;

  const Vars sums = make_vars(spec.filters * spec.run, constant(0, dtype), "sum");
  for (auto term : loop(0, terms.count(), 1, {.unroll = 1})) {
    const std::array<Expr, 3> place = terms.place(term);
    const Expr source_row = row * row_stride - top_padding + place[1] * row_dilation;
    const Expr limit = select(cast(source_row, uint32) < height, width, 0);
    const Expr x_start = x.offset(0, group) + x.offset(1, image) + x.offset(2, place[0]) + x.offset(3, source_row);
    const Expr w_start = w.offset(0, group) + w.offset(1, filter) + w.offset(2, place[0]) + w.offset(3, place[1]);

    const auto add_taps = [&](const Expr& first_tap, int taps) {
      const Expr left = first * spec.stride - left_padding + first_tap * spec.dilation + local_id();
      const Vars samples = make_vars(spec.rounds(taps), constant(0, dtype), "sample");
      for (int i = 0; i < spec.rounds(taps); ++i) {
        const Expr column = left + i * threads;
        when(cast(column, uint32) < limit,
             [&] { samples[i] = widen(x.buffer()[x_start + cast(left, spec.index_dtype) + i * threads]); });
      }
      for (int i = 0; i < spec.rounds(taps); ++i) tile.store(local_id() + i * threads, samples[i]);
      barrier();
      std::map<int, Expr> window;
      for (int tap = 0; tap < taps; ++tap) {
        for (int k = 0; k < spec.filters; ++k) {
          const Expr weight = widen(w.buffer()[w_start + w.offset(1, k) + w.offset(4, first_tap + tap)]);
          for (int i = 0; i < spec.run; ++i) {
            const int at = i * spec.stride + tap * spec.dilation;
            if (!window.contains(at)) window[at] = tile.load(local_id() * (spec.run * spec.stride) + at);
            sums[k * spec.run + i] = fma(window[at], weight, sums[k * spec.run + i]);
          }
        }
      }
      barrier();
    };
    if (spec.has_pieces) {
      for (auto piece : loop(0, pieces, 1, {.unroll = 1})) add_taps(piece * piece_taps, piece_taps);
    }
    add_taps(spec.has_pieces ? pieces * piece_taps : constant(0, int32), spec.last_taps);
  }

  for (int k = 0; k < spec.filters; ++k) {
    if (k > 0) barrier();
    const Expr addend = spec.has_bias ? widen(bias[group * filters_per_group + filter + k]) : Expr{};
    for (int i = 0; i < spec.run; ++i) {
      const Expr sum = sums[k * spec.run + i];
      tile.store(local_id() * spec.run + i, spec.has_bias ? sum + addend : sum);
    }
    barrier();
    const Expr column = first + local_id();
    const Expr start = y.offset(0, group) + y.offset(1, image) + y.offset(2, filter + k) + y.offset(3, row);
    for (int i = 0; i < spec.run; ++i) {
      const Expr value = tile[local_id() + i * threads];
      when(column < results - i * threads, [&] { y.buffer().store(start + y.offset(4, column + i * threads), value); });
    }
  }
}

RowsSpec plan_rows(const Convolution& problem, const DeviceInfo& device) {
  const std::int64_t taps = problem.window.size.width;
  const bool has_pieces = taps > piece_taps;
  const auto filters = static_cast<int>(std::gcd(problem.filters(), device.is_gpu ? 4 : 2));
  const bool roomy = device.is_gpu && problem.window.stride.width * filters == 1 && problem.y.shape(4) >= 16384 &&
                     device.max_shared_bytes >= 48 << 10;
  return {.dtype = problem.dtype(),
          .index_dtype = problem.index_dtype(),
          .stride = static_cast<int>(problem.window.stride.width),
          .dilation = static_cast<int>(problem.window.dilation.width),
          .has_pieces = has_pieces,
          .last_taps = static_cast<int>((taps - 1) % piece_taps + 1),
          .filters = filters,
          .run = !device.is_gpu ? 3
                 : roomy        ? 23
                                : 7,
          .has_bias = problem.bias.defined()};
}

}  // namespace

bool rows_accepts(const Convolution& problem, const DeviceInfo& device) {
  const Window& window = problem.window;
  if (problem.x.stride(4) != 1 || window.stride.width > 8 || window.dilation.width > 64) return false;
  if (device.max_loop_iterations != 0 && problem.terms() > device.max_loop_iterations / 2) return false;
  return problem.y.size() / problem.y.shape(4) <= 1 << 24 &&
         plan_rows(problem, device).tile_length() * itemsize(problem.sum_dtype()) <= device.max_shared_bytes;
}

bool rows_suits(const Convolution& problem, const DeviceInfo& device) {
  const Window& window = problem.window;
  // At a stride, `direct` reads a signal with gaps between its threads.
  const bool strided_signal =
      device.is_gpu && problem.channels() == 1 && window.stride.width > 2 && window.taps() <= 32;
  const bool few = problem.channels() * problem.filters() <= (device.is_gpu ? 16 : 4) || strided_signal;
  const bool too_long_to_unroll = window.taps() > 128;
  if (device.vector_bytes == 0) return few && too_long_to_unroll && problem.y.shape(4) >= 256;
  return few && problem.y.shape(4) >= (too_long_to_unroll ? 64 : 768) &&
         (window.size.height == 1 || window.size.width > 7);
}

void run_rows(const Convolution& problem) {
  const Window& window = problem.window;
  RowsSpec spec = plan_rows(problem, problem.device().info());
  spec.run = runtime::choose("conv.run", spec.run, {3, 7, 9, 11, 15, 19, 23, 31});
  const std::int64_t lines = problem.images() * problem.groups() * problem.y.shape(3);
  const Size2d stretches{ceil_div(problem.y.shape(4), threads * spec.run), problem.filters() / spec.filters};

  Arguments arguments;
  arguments.reserve(64);
  for (const Array& x : {problem.x, problem.w, problem.y}) Tensor::append(arguments, x);
  Numbering::append(arguments, lines, stretches, false);
  Numbering::append(arguments, problem.images(), {problem.groups(), problem.y.shape(3)}, false);
  Numbering::append(arguments, problem.channels(), {window.size.height, 1}, false);
  arguments.insert(arguments.end(),
                   {problem.x.shape(3), problem.x.shape(4), problem.y.shape(4), (window.size.width - 1) / piece_taps,
                    window.stride.height, window.dilation.height, window.padding.height, window.padding.width});
  if (spec.has_bias) arguments.emplace_back(contiguous(problem.bias));
  arguments.emplace_back(problem.filters());
  Kernel("conv_rows", rows_kernel)
      .launch(problem.device(), spec, lines * stretches.height * stretches.width, arguments);
}

}  // namespace warploom::ops::conv
