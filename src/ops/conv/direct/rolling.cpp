#include <algorithm>
#include <numeric>
#include <set>

#include "blocks/variables.hpp"
#include "core/shape.hpp"
#include "ops/conv/direct/direct.hpp"
#include "runtime/choice.hpp"

// Depthwise convolutions, and others whose filters fit in a thread's registers. A thread walks down a band of rows in a
// strip of a few columns. In each turn it takes the next `stride` rows of x, which meet several rows of the result: the
// newest with its first taps, and one that lags by n with those n strides down. So it loads each row once.
namespace warploom::ops::conv {
namespace {

using namespace kernel;
using namespace windows;

/// A channel, a row and a column, counted from a corner.
using Place = std::array<int, 3>;

/// The rows of the result that are under way at a time.
int lags_of(const Window& window) { return static_cast<int>(ceil_div(window.reach(0), window.stride.height)); }

/// A product of the element of x at `source`, for a result in one row of the patch.
struct Term {
  Place source;
  int filter, column;
  /// Counts through the patch's filters, their channels and the taps.
  int weight;
};

std::vector<Term> terms_of(const DirectSpec& spec, int lag) {
  const auto& [size, stride, padding, dilation] = spec.window;
  const auto taps = static_cast<int>(spec.window.taps());
  std::vector<Term> terms;
  for (int tap = 0; tap < taps; ++tap) {
    const std::int64_t down = tap / size.width * dilation.height;
    for (int channel = 0; channel < spec.channels && down / stride.height == lag; ++channel) {
      for (int i = 0; i < spec.patch.size(); ++i) {
        const int filter = i / spec.patch.columns;
        const int column = i % spec.patch.columns;
        const Place source{spec.across_groups ? filter : channel, static_cast<int>(down % stride.height),
                           static_cast<int>(column * stride.width + tap % size.width * dilation.width)};
        terms.push_back({source, filter, column, (filter * spec.channels + channel) * taps + tap});
      }
    }
  }
  return terms;
}

std::set<Place> sources_of(const DirectSpec& spec) {
  std::set<Place> sources;
  for (int lag = 0; lag < lags_of(spec.window); ++lag) {
    for (const Term& term : terms_of(spec, lag)) sources.insert(term.source);
  }
  return sources;
}

/// Keeps NVRTC from widening a 16-bit element again in every branch that uses it.
Expr once(const Images& images, const Expr& element) {
  return is_half(images.spec().dtype) && target().capabilities.inline_ptx ? opaque(element) : element;
}

/// Gives the elements at some places around a corner that moves down, and loads them a turn ahead.
class Lookahead {
 public:
  /// Rows from `rows` below the first corner on read as zeros, like all that lies outside.
  Lookahead(const Images& images, std::set<Place> places, const Corner& corner, const Expr& rows, std::int64_t step)
      : images_(images),
        places_(std::move(places)),
        corner_(corner),
        limit_(max(min(corner.row + rows, images.length(0)), 0)),
        step_(step) {
    const ImagesSpec& spec = images.spec();
    const Expr zero = constant(0, spec.in_words() ? uint32 : compute_dtype(spec.dtype));
    for (const Place& place : places_) {
      Vars& vector = held_[spec.vector_at(place)];
      if (vector.empty()) vector = make_vars(spec.in_words() ? spec.vector / 2 : spec.vector, zero, "ahead");
    }
    load(0);
  }

  std::map<Place, Expr> take(const Expr& turn) const {
    std::map<Place, Expr> values;
    for (const Place& place : places_) {
      const Place start = images_.spec().vector_at(place);
      values[place] = once(images_, images_.element(read(held_.at(start)), place[0] - start[0] + place[2] - start[2]));
    }
    load(turn + 1);
    return values;
  }

 private:
  void load(const Expr& turn) const {
    Corner corner = corner_;
    corner.row = corner.row + turn * step_;
    const Expr offset = images_.offset(corner);
    for (const auto& [place, vector] : held_) {
      const Expr index = images_.index(offset, place);
      for (const Var<>& value : vector) value = 0;
      when(within(corner.row + place[1], limit_) & within(corner.column + place[2], images_.length(1)), [&] {
        const Exprs loaded = images_.load(index);
        for (std::size_t i = 0; i < loaded.size(); ++i) vector[i] = loaded[i];
      });
    }
  }

  const Images& images_;
  std::set<Place> places_;
  Corner corner_;
  Expr limit_;
  std::int64_t step_;
  std::map<Place, Vars> held_;
};

Lookahead windows_of(const DirectInput& x, const Corner& corner, const Expr& rows) {
  const Window& window = x.spec.window;
  return {x.images, sources_of(x.spec), x.origin(corner, 0), (rows - 1) * window.stride.height + window.reach(0),
          window.stride.height};
}

/// One value for each of a patch's results, in each row that lags but the last.
std::vector<Vars> make_lagging(const DirectSpec& spec) {
  std::vector<Vars> rows(lags_of(spec.window) - 1);
  for (Vars& row : rows) row = make_vars(spec.patch.size(), constant(0, compute_dtype(spec.x.dtype)), "lagging");
  return rows;
}

void rolling_kernel(const DirectSpec& spec) {
  set_workgroup_size(spec.threads);
  const PatchShape& patch = spec.patch;
  const DirectInput x(spec);
  const Images w = Images::input("w", spec.w, spec.index_dtype);
  const Images y = Images::output("y", spec.y, spec.index_dtype);
  const PatchGrid grid(patch, spec.index_dtype);
  const Expr band = scalar("band", spec.index_dtype);
  const Buffer bias = spec.has_bias ? input("bias", spec.x.dtype) : Buffer{};

  const Expr id = global_id(spec.index_dtype);
  when(id < grid.count(), [&] {
    Corner corner = grid.corner(id);
    corner.row = corner.row * band;
    const Expr rows = min(band, y.length(0) - corner.row);
    const Lookahead ahead = windows_of(x, corner, rows);

    const auto width = static_cast<int>(spec.window.size.width);
    Exprs weights, addends;
    for (int filter = 0; filter < patch.channels; ++filter) {
      const int lane = filter % spec.w.vector;
      for (int channel = 0; channel < spec.channels; ++channel) {
        const Expr start = w.offset({channel, corner.channel, 0, 0});
        for (int tap = 0; tap < spec.window.taps(); ++tap) {
          const Exprs vector = w.load(w.index(start, {filter - lane, tap / width, tap % width}));
          weights.push_back(once(w, w.element(vector, lane)));
        }
      }
      if (spec.has_bias) addends.push_back(widen(bias[corner.channel + filter]));
    }

    const int last_lag = lags_of(spec.window) - 1;
    const std::vector<Vars> lagging = make_lagging(spec);
    for (auto turn : loop(0, rows + last_lag, 1, {.unroll = 1})) {
      const std::map<Place, Expr> values = ahead.take(turn);
      for (int lag = last_lag; lag >= 0; --lag) {
        when(within(turn - lag, rows), [&] {
          Exprs sums = lag > 0 ? read(lagging[lag - 1]) : Exprs(patch.size(), constant(0, weights[0].dtype()));
          for (const Term& term : terms_of(spec, lag)) {
            Expr& sum = sums[patch.index(term.filter, 0, term.column)];
            sum = fma(values.at(term.source), weights[term.weight], sum);
          }
          if (lag < last_lag) return assign(lagging[lag], sums);
          for (int i = 0; i < patch.size() && spec.has_bias; ++i) sums[i] = sums[i] + addends[i / patch.columns];
          y.store({corner.image, corner.channel, corner.row + (turn - lag), corner.column}, patch, sums);
        });
      }
    }
  });
}

/// A team takes some filters, and each member one band of a strip. Their sums are one part of w's gradient.
void rolling_weights_kernel(const DirectSpec& spec) {
  set_workgroup_size(spec.threads);
  const DType index = spec.index_dtype;
  const PatchShape& patch = spec.patch;
  const DirectInput x(spec);
  const Images grad = Images::input("grad", spec.y, index);
  const Images parts = Images::output("parts", spec.w, index);
  const PatchGrid grid({false, 1, 1, patch.columns}, index);
  const Expr band = scalar("band", index);
  const Expr all_filters = scalar("all_filters", index);
  const Divisor filter_blocks("filter_blocks", index);

  const Team team = spec.team();
  const Divisor::Result work = filter_blocks.divide(cast(group_id(), index));
  const Expr filter = (work.remainder * spec.lanes + cast(team.index(), index)) * patch.channels;
  const Expr id = work.quotient * team.size + cast(team.member(), index);

  const auto taps = static_cast<int>(spec.window.taps());
  const Vars sums = make_vars(patch.channels * spec.channels * taps, constant(0, spec.w.dtype), "sum");
  when((id < grid.count()) & (filter < all_filters), [&] {
    Corner corner = grid.corner(id);
    corner.channel = filter;
    corner.row = corner.row * band;
    const Expr rows = min(band, grad.length(0) - corner.row);
    const Lookahead x_ahead = windows_of(x, corner, rows);
    std::set<Place> results;
    for (int i = 0; i < patch.size(); ++i) results.insert({i / patch.columns, 0, i % patch.columns});
    const Lookahead grad_ahead(grad, results, corner, rows, 1);
    const Expr columns = grad.length(1) - corner.column;

    const int last_lag = lags_of(spec.window) - 1;
    const std::vector<Vars> lagging = make_lagging(spec);
    for (auto turn : loop(0, rows + last_lag, 1, {.unroll = 1})) {
      const std::map<Place, Expr> values = x_ahead.take(turn);
      Exprs newest;
      for (const auto& [place, value] : grad_ahead.take(turn)) newest.push_back(value);
      for (int lag = last_lag; lag >= 0; --lag) {
        when(within(turn - lag, rows), [&] {
          const Exprs grads = lag > 0 ? read(lagging[lag - 1]) : newest;
          for (const Term& term : terms_of(spec, lag)) {
            const Var<>& sum = sums[term.weight];
            const Expr more = fma(values.at(term.source), grads[patch.index(term.filter, 0, term.column)], sum);
            // Past the edge, the gradient's zero must not meet an infinity of x.
            sum = term.column == 0 ? more : select(columns > term.column, more, sum);
          }
          if (lag < last_lag) assign(lagging[lag], grads);
        });
      }
    }
  });
  store_part(spec, parts, read(sums), filter < all_filters, [&](const Expr& which) {
    return Corner{work.quotient, filter + which / (spec.channels * taps), which / taps % spec.channels, which % taps};
  });
}

bool is_across_groups(const Convolution& problem) {
  return problem.channels() == 1 && problem.filters() == 1 && is_channels_last(join_groups(problem.y));
}

/// An estimate, for a patch of these filters and columns.
std::int64_t registers(const Convolution& problem, std::int64_t filters, std::int64_t columns) {
  const Window& window = problem.window;
  const std::int64_t sources = (is_across_groups(problem) ? filters : problem.channels()) *
                               std::min(window.stride.height, window.size.height) * window.span(1, columns);
  return (filters * problem.terms() + filters * columns * lags_of(window) + sources * 3 / 2) *
         itemsize(problem.sum_dtype()) / 4;
}

constexpr std::int64_t most_registers = 200;

DirectSpec plan_rolling(const Convolution& problem) {
  const Array x = join_groups(problem.x);
  const Array y = join_groups(problem.y);
  const bool channels_last = is_channels_last(y);
  const bool across_groups = is_across_groups(problem);
  Window window = problem.window;
  window.padding = 0;

  const std::int64_t available = across_groups ? problem.groups() : problem.filters();
  auto filters = static_cast<int>(std::gcd(available, 4));
  while (filters > 1 && filters * problem.terms() > (across_groups && filters == 4 ? 40 : 108)) filters /= 2;
  filters = static_cast<int>(std::gcd(available, runtime::choose("conv.patch_channels", filters, {1, 2, 4, 8})));
  int columns = channels_last || !is_half(x.dtype()) ? 4 : 8;
  if (window.stride.width > 1) columns /= 2;
  while (columns > 1 && (registers(problem, filters, columns) > most_registers || columns >= 2 * y.shape(3)))
    columns /= 2;
  if (columns == 4 && channels_last && y.shape(3) % 7 == 0 && window.taps() == 25) columns = 7;
  columns = runtime::choose("conv.patch_columns", columns, {1, 2, 4, 7, 8});

  const PatchShape patch{channels_last, filters, 1, columns};
  const std::int64_t x_run = across_groups   ? filters
                             : channels_last ? problem.channels()
                                             : columns * window.stride.width;
  return {.window = window,
          .patch = patch,
          .across_groups = across_groups,
          .x = ImagesSpec::of(x, channels_last, x_run, problem.window.padding.width),
          .w = {.dtype = problem.sum_dtype()},
          .y = ImagesSpec::of(y, channels_last, patch.run()),
          .index_dtype = index_dtype_for(problem.window, {x, y}),
          .threads = 128,
          .channels = static_cast<int>(problem.channels())};
}

/// The rows of a band: few enough for the threads to fill the device several times, if that leaves them enough to do.
std::int64_t band_of(const Convolution& problem, const PatchShape& patch) {
  const std::int64_t height = problem.y.shape(3);
  const std::int64_t strips = problem.y.size() / height / patch.size() + 1;
  const int threads =
      runtime::choose("conv.threads_per_unit", problem.terms() <= 9 ? 1024 : 512, {256, 512, 1024, 4096});
  const std::int64_t filling = ceil_div(std::int64_t{problem.device().info().compute_units} * threads, strips);
  const std::int64_t bands = std::max(std::min(filling, ceil_div(height, 8)), ceil_div(height, 128));
  return ceil_div(height, bands);
}

}  // namespace

bool rolling_accepts(const Convolution& problem, const DeviceInfo& /*device*/) {
  const Window& window = problem.window;
  return problem.terms() <= 128 && std::max(window.span(0, 8), window.span(1, 8)) <= 256 &&
         registers(problem, 1, 1) <= most_registers;
}

bool rolling_suits(const Convolution& problem, const DeviceInfo& device) {
  if (!device.is_gpu || !direct_suits(problem, device) || problem.y.shape(3) < 4 || problem.window.size.height < 2)
    return false;
  // In float32 with the channels first, `direct` already moves at the memory's speed.
  const bool pays = is_channels_last(join_groups(problem.y)) || is_half(problem.dtype()) || problem.groups() == 1;
  return pays && problem.channels() <= 4 && registers(problem, 1, 4) <= most_registers;
}

void run_rolling(const Convolution& problem) {
  DirectSpec spec = plan_rolling(problem);
  const Array w = direct_filters(problem, spec.patch.channels_last);
  spec.w = ImagesSpec::of(w, true, spec.patch.channels);
  spec.has_bias = problem.bias.defined();
  const Array y = join_groups(problem.y);
  const std::int64_t band = band_of(problem, spec.patch);

  Arguments arguments;
  arguments.reserve(48);
  DirectInput::append(arguments, problem, spec.index_dtype);
  Images::append(arguments, w);
  Images::append(arguments, y);
  const std::int64_t threads = PatchGrid::append(
      arguments, {y.shape(0), y.shape(1), ceil_div(y.shape(2), band), y.shape(3)}, spec.patch, spec.index_dtype);
  arguments.emplace_back(band);
  if (spec.has_bias) arguments.emplace_back(contiguous(problem.bias));
  Kernel("conv_rolling", rolling_kernel).launch(problem.device(), spec, ceil_div(threads, spec.threads), arguments);
}

void run_rolling_weights(const Convolution& problem) {
  DirectSpec spec = plan_rolling(problem);
  const Array grad = join_groups(problem.y);
  const std::int64_t vectors = grad.shape(1) / spec.patch.channels;
  while (spec.patch.channels_last && spec.lanes < std::min<std::int64_t>(vectors, 16)) spec.lanes *= 2;
  const std::int64_t filter_blocks = ceil_div(vectors, spec.lanes);
  const std::int64_t band = band_of(problem, spec.patch);

  Arguments grid;
  const std::int64_t members = PatchGrid::append(grid, {grad.shape(0), 1, ceil_div(grad.shape(2), band), grad.shape(3)},
                                                 {false, 1, 1, spec.patch.columns}, spec.index_dtype);
  const Array parts =
      empty({ceil_div(members, spec.team().size), grad.shape(1), problem.channels(), problem.window.taps()},
            {problem.sum_dtype(), problem.device()});

  Arguments arguments;
  DirectInput::append(arguments, problem, spec.index_dtype);
  Images::append(arguments, grad);
  Images::append(arguments, parts);
  arguments.insert(arguments.end(), grid.begin(), grid.end());
  arguments.insert(arguments.end(), {band, grad.shape(1)});
  Divisor::append(arguments, filter_blocks, spec.index_dtype);
  Kernel("conv_weights_rolling", rolling_weights_kernel)
      .launch(problem.device(), spec, filter_blocks * parts.shape(0), arguments);
  add_up_parts(parts, problem.w);
}

}  // namespace warploom::ops::conv
