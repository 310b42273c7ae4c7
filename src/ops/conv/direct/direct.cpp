#include <algorithm>
#include <numeric>

#include "core/shape.hpp"
#include "ops/conv/direct/direct.hpp"
#include "runtime/choice.hpp"
#include "warploom/copy.hpp"
#include "warploom/kernel/collectives.hpp"
#include "warploom/views.hpp"

// Where a group has too few channels or filters to fill a tile, as in a depthwise convolution, each thread sums the
// windows of its own patch. A patch's channels are filters of one group or, in a channels-last depthwise convolution,
// neighbouring groups.
namespace warploom::ops::conv {

using namespace kernel;
using namespace windows;

namespace {

constexpr std::int64_t most_taps = 128;

/// Visits every product of a patch's windows.
struct Input : DirectInput {
  using DirectInput::DirectInput;

  /// A product of one element of x: its place in the patch, and its tap.
  struct Term {
    int channel, row, column, tap_row, tap_column;
  };

  /// For one of the group's channels, row by row of x.
  void for_each_term(const Corner& corner, const Expr& channel,
                     const std::function<void(const Term&, const Expr& value)>& visit) const {
    const auto& [size, stride, padding, dilation] = spec.window;
    Surroundings x(images, origin(corner, channel));
    std::multimap<std::int64_t, std::pair<int, int>> rows;
    for (int row = 0; row < spec.patch.rows; ++row) {
      for (int r = 0; r < size.height; ++r) rows.insert({row * stride.height + r * dilation.height, {row, r}});
    }
    for (const auto& [down, meeting] : rows) {
      for (int s = 0; s < size.width; ++s) {
        for (int column = 0; column < spec.patch.columns; ++column) {
          const auto across = static_cast<int>(column * stride.width + s * dilation.width);
          for (int k = 0; k < spec.patch.channels; ++k) {
            visit({k, meeting.first, column, meeting.second, s},
                  x.at(spec.across_groups ? k : 0, static_cast<int>(down), across));
          }
        }
      }
    }
  }
};

void direct_kernel(const DirectSpec& spec) {
  set_workgroup_size(spec.threads);
  const PatchShape& patch = spec.patch;
  const Input x(spec);
  // w is [channel, filter, tap's row, tap's column].
  const Images w = Images::input("w", spec.w, spec.index_dtype);
  const Images y = Images::output("y", spec.y, spec.index_dtype);
  const PatchGrid grid(patch, spec.index_dtype);
  const Buffer bias = spec.has_bias ? input("bias", spec.x.dtype) : Buffer{};

  const Expr id = global_id(spec.index_dtype);
  when(id < grid.count(), [&] {
    const Corner corner = grid.corner(id);
    const Vars sums = make_vars(patch.size(), constant(0, compute_dtype(spec.x.dtype)), "sum");
    for (auto channel : loop(0, x.channels, 1, {.unroll = 1})) {
      std::map<std::array<int, 3>, Exprs> weights;
      x.for_each_term(corner, channel, [&](const Input::Term& term, const Expr& value) {
        const int lane = term.channel % spec.w.vector;
        Exprs& vector = weights[{term.channel - lane, term.tap_row, term.tap_column}];
        if (vector.empty()) {
          const Corner tap{channel, corner.channel + (term.channel - lane), term.tap_row, term.tap_column};
          vector = w.load(w.index(w.offset(tap), {}));
        }
        const Var<>& sum = sums[patch.index(term.channel, term.row, term.column)];
        sum = fma(value, w.element(vector, lane), sum);
      });
    }
    for (int k = 0; k < patch.channels && spec.has_bias; ++k) {
      const Expr value = widen(bias[corner.channel + k]);
      for (int i = patch.index(k, 0, 0); i < patch.index(k + 1, 0, 0); ++i) sums[i] += value;
    }
    y.store(corner, patch, read(sums));
  });
}

/// A workgroup takes one channel of some filters, and every nth patch. Its sums are one part of w's gradient.
void weights_kernel(const DirectSpec& spec) {
  set_workgroup_size(spec.threads);
  const DType index = spec.index_dtype;
  const PatchShape& patch = spec.patch;
  const Input x(spec);
  const Images grad = Images::input("grad", spec.y, index);
  // [part, filter, channel, tap].
  const Images parts = Images::output("parts", spec.w, index);
  const PatchGrid grid({false, 1, patch.rows, patch.columns}, index);
  const Expr all_filters = scalar("all_filters", index);
  const Expr part_count = scalar("part_count", index);
  const Divisor filter_blocks("filter_blocks", index);

  const Team team = spec.team();
  const Divisor::Result work = filter_blocks.divide(cast(group_id(), index));
  const Expr channel = work.quotient % x.channels;
  const Expr part = work.quotient / x.channels;
  const Expr filter = (work.remainder * spec.lanes + cast(team.index(), index)) * patch.channels;

  const auto taps = static_cast<int>(spec.window.taps());
  const Vars sums = make_vars(patch.channels * taps, constant(0, spec.w.dtype), "sum");
  for (auto i :
       loop(part * team.size + cast(team.member(), index), grid.count(), part_count * team.size, {.unroll = 1})) {
    Corner corner = grid.corner(i);
    corner.channel = min(filter, all_filters - patch.channels);
    Surroundings grads(grad, corner);
    x.for_each_term(corner, channel, [&](const Input::Term& term, const Expr& value) {
      const Var<>& sum = sums[term.channel * taps + term.tap_row * spec.window.size.width + term.tap_column];
      // Past the edge, the gradient's zero must not meet an infinity of x.
      const Expr more = fma(value, grads.at(term.channel, term.row, term.column), sum);
      sum = term.row + term.column == 0 ? more : select(grads.inside(term.row, term.column), more, sum);
    });
  }

  store_part(spec, parts, read(sums), filter < all_filters,
             [&](const Expr& which) { return Corner{part, filter + which / taps, channel, which % taps}; });
}

DirectSpec plan_direct(const Convolution& problem, bool for_weights) {
  const DeviceInfo& device = problem.device().info();
  const Array x = join_groups(problem.x);
  const Array y = join_groups(problem.y);
  const bool channels_last = is_channels_last(y);
  const bool across_groups = channels_last && problem.channels() == 1 && problem.filters() == 1;
  Window window = problem.window;
  window.padding = 0;

  std::int64_t deepest = runtime::choose("conv.patch_channels", 4, {1, 2, 4, 8});
  while (for_weights && deepest > 1 && deepest * window.taps() > (device.is_gpu ? 100 : 16)) deepest /= 2;
  if (across_groups && device.vector_bytes == 0) deepest = 1;
  const auto channels = static_cast<int>(std::gcd(across_groups ? problem.groups() : problem.filters(), deepest));
  const PatchShape patch = plan_patch("conv", device, channels_last, channels, extent(y), window);
  const std::int64_t x_run = across_groups ? channels : channels_last ? 1 : patch.columns * window.stride.width;
  return {.window = window,
          .patch = patch,
          .across_groups = across_groups,
          .x = ImagesSpec::of(x, channels_last, x_run, problem.window.padding.width),
          .w = {.dtype = problem.sum_dtype()},
          .y = ImagesSpec::of(y, channels_last, patch.run()),
          .index_dtype = index_dtype_for(problem.window, {x, y}),
          .threads = threads_for_patches(device)};
}

bool has_short_window(const Convolution& problem, std::int64_t taps) {
  return problem.window.taps() <= taps && std::max(problem.window.span(0, 8), problem.window.span(1, 8)) <= 1 << 20;
}

}  // namespace

DirectInput::DirectInput(const DirectSpec& spec)
    : spec(spec),
      images(Images::input("x", spec.x, spec.index_dtype)),
      top_padding(scalar("top_padding", spec.index_dtype)),
      left_padding(scalar("left_padding", spec.index_dtype)),
      channels(scalar("channels", spec.index_dtype)),
      filters("filters", spec.index_dtype) {}

void DirectInput::append(Arguments& arguments, const Convolution& problem, DType index_dtype) {
  Images::append(arguments, join_groups(problem.x));
  arguments.insert(arguments.end(), {problem.window.padding.height, problem.window.padding.width, problem.channels()});
  Divisor::append(arguments, problem.filters(), index_dtype);
}

Corner DirectInput::origin(const Corner& corner, const Expr& channel) const {
  const Size2d stride = spec.window.stride;
  return {corner.image, filters.divide(corner.channel).quotient * channels + channel,
          corner.row * stride.height - top_padding, corner.column * stride.width - left_padding};
}

Array direct_filters(const Convolution& problem, bool channels_last) {
  const Size2d size = problem.window.size;
  const Array w = permute_dims(reshape(problem.w, {-1, problem.channels(), size.height, size.width}), {1, 0, 2, 3});
  // Neighbouring threads with neighbouring filters want those to be neighbours in memory, if that repays a launch.
  if (!channels_last || w.stride(1) == 1 || (w.device().info().is_gpu && problem.products() < 2e7)) return w;
  return copy(w, {empty_images(w.shape(), true, w.dtype(), w.device())});
}

void store_part(const DirectSpec& spec, const Images& parts, const Exprs& sums, const Expr& exists,
                const std::function<Corner(const Expr& which)>& place) {
  const Team team = spec.team();
  // The sums pass through shared memory a few at a time; each is then added up by one thread.
  const int count = static_cast<int>(sums.size());
  const int at_once =
      std::min({count, team.size, (target().max_shared_bytes / 2 - 1024) / itemsize(spec.w.dtype) / spec.threads, 16});
  const int pitch = spec.threads + spec.lanes;
  const Memory exchange = shared_memory(spec.w.dtype, at_once * pitch, {.name = "exchange"});
  for (int first = 0; first < count; first += at_once) {
    const int round = std::min(at_once, count - first);
    if (first > 0) barrier();
    for (int i = 0; i < round; ++i) exchange.store(local_id() + i * pitch, sums[first + i]);
    barrier();
    when((team.member() < round) & exists, [&] {
      const Vars totals = make_vars(4, constant(0, spec.w.dtype), "total");
      const Expr start = team.member() * pitch + team.index();
      for (auto member : loop(0, team.size, 4)) {
        for (int i = 0; i < 4; ++i) totals[i] += exchange[start + (member + i) * spec.lanes];
      }
      const Expr which = cast(team.member() + first, spec.index_dtype);
      parts.buffer().store(parts.offset(place(which)), tree_reduce(read(totals), std::plus<>()));
    });
  }
}

void add_up_parts(const Array& parts, const Array& w) {
  Shape shape = w.shape();
  shape.insert(0, parts.shape(0));
  add_up(reshape(parts, shape), 0, w);
}

bool direct_accepts(const Convolution& problem, const DeviceInfo& /*device*/) {
  return has_short_window(problem, most_taps) && problem.channels() <= 1024;
}

bool direct_suits(const Convolution& problem, const DeviceInfo& device) {
  const std::int64_t channels = problem.channels();
  const std::int64_t filters = problem.filters();
  if (!device.is_gpu) return channels * filters <= 4;
  if (is_half(problem.dtype()) && mma_accepts(problem, device)) {
    return problem.groups() > 1 ? channels * filters <= 64 : channels == 1 || channels * filters <= 32;
  }
  return problem.terms() <= 36 || (filters <= 8 && channels <= 64);
}

void run_direct(const Convolution& problem) {
  DirectSpec spec = plan_direct(problem, false);
  const Array w = direct_filters(problem, spec.patch.channels_last);
  spec.w = ImagesSpec::of(w, true, spec.patch.channels);
  spec.has_bias = problem.bias.defined();

  Arguments arguments;
  arguments.reserve(48);
  Input::append(arguments, problem, spec.index_dtype);
  Images::append(arguments, w);
  const Array y = join_groups(problem.y);
  Images::append(arguments, y);
  const std::int64_t patches = PatchGrid::append(arguments, y.shape(), spec.patch, spec.index_dtype);
  if (spec.has_bias) arguments.emplace_back(contiguous(problem.bias));
  Kernel("conv_direct", direct_kernel).launch(problem.device(), spec, ceil_div(patches, spec.threads), arguments);
}

bool direct_weights_accepts(const Convolution& problem, const DeviceInfo& /*device*/) {
  return has_short_window(problem, 64);
}

bool direct_weights_suits(const Convolution& problem, const DeviceInfo& device) {
  return direct_suits(problem, device) && problem.channels() <= 8;
}

void run_direct_weights(const Convolution& problem) {
  const DeviceInfo& device = problem.device().info();
  DirectSpec spec = plan_direct(problem, true);
  const Array grad = join_groups(problem.y);
  const std::int64_t vectors = grad.shape(1) / spec.patch.channels;
  while (spec.patch.channels_last && spec.lanes < std::min<std::int64_t>(vectors, 16)) spec.lanes *= 2;
  const std::int64_t filter_blocks = ceil_div(vectors, spec.lanes);
  const std::int64_t workgroups = filter_blocks * problem.channels();

  Arguments grid;
  const std::int64_t patches = PatchGrid::append(grid, {problem.images(), 1, grad.shape(2), grad.shape(3)},
                                                 {false, 1, spec.patch.rows, spec.patch.columns}, spec.index_dtype);
  // Enough parts to fill the device and to keep each thread's sum short, and few enough to outweigh adding them up.
  const std::int64_t rounds = ceil_div(patches, spec.threads / spec.lanes);
  const std::int64_t filling = ceil_div(device.compute_units * (device.is_gpu ? 16 : 2), workgroups);
  const std::int64_t part_count = std::max(std::min(filling, ceil_div(rounds, 4)), ceil_div(rounds, 512));
  const Array parts = empty({part_count, grad.shape(1), problem.channels(), problem.window.taps()},
                            {problem.sum_dtype(), problem.device()});

  Arguments arguments;
  Input::append(arguments, problem, spec.index_dtype);
  Images::append(arguments, grad);
  Images::append(arguments, parts);
  arguments.insert(arguments.end(), grid.begin(), grid.end());
  arguments.insert(arguments.end(), {grad.shape(1), part_count});
  Divisor::append(arguments, filter_blocks, spec.index_dtype);
  Kernel("conv_weights_direct", weights_kernel).launch(problem.device(), spec, workgroups * part_count, arguments);
  add_up_parts(parts, problem.w);
}

}  // namespace warploom::ops::conv
