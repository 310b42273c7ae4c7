#include "ops/fft/passes.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "ops/fft/cache.hpp"
#include "ops/fft/tables.hpp"
#include "runtime/choice.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::fft {

Signals::Signals(const Array& array, int axis, bool conjugate)
    : side{.array = array, .stride = array.stride(axis), .length = array.shape(axis), .conjugate = conjugate},
      axis(axis) {}

namespace {

bool lies_within(const Signals& signals, int axis) {
  const Array& array = signals.side.array;
  return array.shape(axis) > 1 && array.stride(axis) != 0 &&
         std::abs(array.stride(axis)) < std::abs(signals.side.stride);
}

}  // namespace

bool lie_side_by_side(const Signals& signals) {
  for (int axis = 0; axis < signals.side.array.ndim(); ++axis) {
    if (lies_within(signals, axis)) return true;
  }
  return false;
}

std::vector<Axis> batch_axes(const Signals& x, const Signals& y, const Array& spectrum) {
  std::vector<Axis> axes;
  const auto stride = [](const Array& array, int axis) {
    return array.defined() && array.shape(axis) > 1 ? array.stride(axis) : 0;
  };
  for (int axis = 0; axis < y.side.array.ndim(); ++axis) {
    if (axis == y.axis || y.side.array.shape(axis) == 1) continue;
    const Axis next{.length = y.side.array.shape(axis),
                    .input = {stride(x.side.array, axis)},
                    .output = {stride(y.side.array, axis)},
                    .spectrum_offset = stride(spectrum, axis)};
    const bool joins = !axes.empty() && axes.back().input.offset == next.length * next.input.offset &&
                       axes.back().output.offset == next.length * next.output.offset &&
                       axes.back().spectrum_offset == next.length * next.spectrum_offset;
    const std::int64_t outer = joins ? axes.back().length : 1;
    (joins ? axes.back() : axes.emplace_back()) = next;
    axes.back().length *= outer;
  }
  return axes;
}

Passes::Passes(const Budget& budget, std::vector<int> lengths, bool real)
    : budget_(budget), lengths_(std::move(lengths)), real_(real) {}

std::int64_t Passes::step(int level) const {
  return std::accumulate(lengths_.begin() + level + 1, lengths_.end(), std::int64_t{1}, std::multiplies());
}

int Passes::kept_terms(int level) const { return real_ && level == 0 ? lengths_[0] / 2 + 1 : lengths_[level]; }

/// Signals that lie side by side in x do so in the scratch too.
Signals Passes::scratch_for(const Signals& x) const {
  Shape shape = x.side.array.shape();
  shape[x.axis] = kept_terms(0) * step(0);
  Strides strides = shape;
  std::int64_t stride = 1;
  const auto place = [&](int axis) { strides[axis] = std::exchange(stride, stride * shape[axis]); };
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (lies_within(x, axis)) place(axis);
  }
  place(x.axis);
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (!lies_within(x, axis) && axis != x.axis) place(axis);
  }
  return {runtime::empty_strided(shape, strides, budget_.dtype, x.side.array.device()), x.axis};
}

/// The grid ends with an axis for each factor before this one, and then one for all the later factors together.
Pass Passes::pass(int level, Kind first_kind, const Signals& from, const Signals& to, const Array& spectrum) const {
  Pass pass{.budget = budget_,
            .kind = real_ && level == 0 ? first_kind : Kind::complex,
            .length = lengths_[level],
            .input = from.side,
            .output = to.side,
            .axes = batch_axes(from, to, spectrum),
            .spectrum = spectrum};
  pass.input.step = pass.output.step = step(level);
  for (int done = 0; done < level; ++done) {
    const Axis::Move move{.origin = step(done)};
    pass.axes.push_back({kept_terms(done), move, move, 0, spectrum.defined() ? step(done) : 0});
  }
  pass.axes.push_back({step(level), {.origin = 1}, {.origin = 1}, 1});
  return pass;
}

/// For the last factor. In natural order the first factor's terms are the fastest, not the slowest.
void Passes::put_in_natural_order(Pass& pass, Side Pass::* side, Axis::Move Axis::* move) const {
  std::int64_t positions = 1;
  for (int done = 0; done < last(); ++done) {
    Axis& axis = pass.axes[pass.axes.size() - 1 - last() + done];
    (axis.*move).origin = positions;
    axis.column = real_ && done == 0 ? 1 : 0;
    positions *= lengths_[done];
  }
  (pass.*side).step = positions;
  if (real_ && last() > 0) (pass.*side).hermitian_length = length();
  pass.mirrored_columns = (lengths_[0] + 1) / 2;
}

/// Decimation in frequency, through all factors but the last.
Chain Passes::descend(const Signals& x, const Signals& scratch) const {
  Chain chain;
  chain.reserve(lengths_.size());
  for (int level = 0; level < last(); ++level) {
    Pass down = pass(level, Kind::real_to_complex, level == 0 ? x : scratch, scratch);
    down.output.twiddle_length = lengths_[level] * step(level);
    chain.push_back(std::move(down));
  }
  return chain;
}

/// Decimation in time, which is the same passes backward.
void Passes::ascend(Chain& chain, const Signals& scratch, const Signals& y, double scale) const {
  for (int level = last() - 1; level >= 0; --level) {
    Pass up = pass(level, Kind::complex_to_real, scratch, level == 0 ? y : scratch);
    up.input.twiddle_length = lengths_[level] * step(level);
    if (level == 0) up.scale = scale;
    chain.push_back(std::move(up));
  }
}

/// Two passes over narrow columns. The scratch keeps `block` of the first pass's terms together, so that the first
/// pass writes whole lines and the second reads a tile in one piece.
Chain Passes::to_terms_in_blocks(const Signals& x, const Signals& y, double scale, int block) const {
  const Signals scratch = scratch_for(x);
  Pass first = pass(0, Kind::complex, x, scratch);
  first.output.twiddle_length = length();
  first.output.block = block;
  first.output.stride = block;

  Pass second = pass(1, Kind::complex, scratch, y);
  second.input.step = block;
  second.output.step = lengths_[0];
  second.scale = scale;
  second.axes.resize(second.axes.size() - 2);
  second.axes.push_back({lengths_[0] / block, {.origin = block * step(0)}, {.origin = block}});
  second.axes.push_back({block, {.origin = 1}, {.origin = 1}});
  return {std::move(first), std::move(second)};
}

/// Two passes with no scratch. The first writes each of its sequences as a row, which leaves the second's as columns
/// in the places of their terms.
Chain Passes::to_terms_in_place(const Signals& x, const Signals& y, double scale) const {
  const Signals between(y.side.array, y.axis);
  Pass first = pass(0, Kind::complex, x, between);
  first.output.twiddle_length = length();
  first.output.step = 1;
  first.axes.back().output.origin = lengths_[0];

  Pass second = pass(1, Kind::complex, between, y);
  put_in_natural_order(second, &Pass::input, &Axis::input);
  put_in_natural_order(second, &Pass::output, &Axis::output);
  second.scale = scale;
  return {std::move(first), std::move(second)};
}

Chain Passes::to_terms(const Signals& x, const Signals& y, double scale) const {
  if (last() == 1 && !real_ && !lie_side_by_side(x)) {
    const int block =
        runtime::choose("fft.scratch_block", 4 * lengths_[0] >= budget_.tile_points ? 4 : 1, {1, 4, 8, 16});
    if (block > 1 && lengths_[0] % block == 0) return to_terms_in_blocks(x, y, scale, block);
    if (y.side.stride == 1 && !runtime::may_overlap(x.side.array, y.side.array)) return to_terms_in_place(x, y, scale);
  }
  const Signals scratch = last() > 0 ? scratch_for(x) : x;
  Chain chain = descend(x, scratch);
  Pass end = pass(last(), Kind::real_to_complex, scratch, y);
  put_in_natural_order(end, &Pass::output, &Axis::output);
  end.scale = scale;
  chain.push_back(std::move(end));
  return chain;
}

Chain Passes::to_reals(const Signals& x, const Signals& y, double scale) const {
  const Signals scratch = last() > 0 ? scratch_for(y) : y;
  Pass start = pass(last(), Kind::complex_to_real, x, scratch);
  put_in_natural_order(start, &Pass::input, &Axis::input);
  if (last() == 0) start.scale = scale;
  Chain chain{std::move(start)};
  ascend(chain, scratch, y, scale);
  return chain;
}

Array Passes::spectrum(const Signals& h) const {
  Shape shape = h.side.array.shape();
  shape.erase(h.axis);
  shape.push_back(kept_terms(0) * step(0));
  const Array rows = empty(shape, {.dtype = budget_.dtype, .device = h.side.array.device()});
  const Signals terms(moveaxis(rows, -1, h.axis), h.axis);
  launch(descend(h, terms));
  launch(pass(last(), Kind::real_to_complex, last() > 0 ? terms : h, terms));
  return terms.side.array;
}

Chain Passes::convolve(const Signals& x, const Array& spectrum, const Signals& y, double scale) const {
  const Signals scratch = last() > 0 ? scratch_for(y) : x;
  Chain chain = descend(x, scratch);
  Pass middle = pass(last(), Kind::complex, scratch, last() > 0 ? scratch : y, spectrum);
  middle.kind = Kind::convolution;
  scale /= static_cast<double>(length());
  if (last() == 0) middle.scale = scale;
  chain.push_back(std::move(middle));
  ascend(chain, scratch, y, scale);
  return chain;
}

Passes convolution_passes(const Signals& x, const Budget& budget, std::int64_t length, bool real) {
  const Device device = x.side.array.device();
  SplitRequest request{budget, Kind::complex, length, lie_side_by_side(x), true};
  std::vector<int> lengths = cached_split(device, request);
  // A real first factor needs a second to convolve along; a single pass takes reals as complex numbers.
  if (real && lengths.size() > 1) {
    request.kind = Kind::real_to_complex;
    const std::vector<int> halved = cached_split(device, request);
    if (halved.size() > 1) lengths = halved;
  }
  const bool halves = real && lengths.size() > 1;
  return {budget, std::move(lengths), halves};
}

namespace {

/// Bluestein's algorithm through memory, for lengths with a prime factor that no tile can hold.
Chain chirp_transform(const Budget& budget, Signals x, Signals y, std::int64_t n, std::int64_t inputs, double scale) {
  const Device device = x.side.array.device();
  const std::int64_t outputs = y.side.length;
  const std::int64_t padded = padded_length(inputs + outputs - 1);
  const Passes passes = convolution_passes(y, budget, padded, false);
  const Array chirp = chirp_table(device, budget.dtype, n);

  std::vector<std::int64_t> key{static_cast<int>(budget.dtype), n, inputs, outputs};
  key.insert(key.end(), passes.lengths().begin(), passes.lengths().end());
  const Array spectrum = cached_table(device, Table::chirp_spectrum, std::move(key), [&] {
    const Array wrapped = fill(empty({padded}, {.dtype = budget.dtype, .device = device}), 0);
    wrapped.slice(0, 0, outputs).assign(chirp.slice(0, 0, outputs));
    wrapped.slice(0, padded - inputs + 1).assign(flip(chirp.slice(0, 1, inputs)));
    return passes.spectrum({wrapped, 0, true});
  });
  Shape shape = Shape::filled(y.side.array.ndim(), 1);
  shape[y.axis] = padded;
  x.side.chirp = y.side.chirp = chirp;
  y.side.conjugate = !y.side.conjugate;
  return passes.convolve(x, reshape(spectrum, shape), y, scale);
}

/// The rows that a tile takes together: a whole plane if it can, and otherwise enough to shorten long columns, whose
/// tiles would be narrow and slow. 1 if that gains nothing.
int rows_together(Device device, const Budget& budget, std::int64_t height, std::int64_t width) {
  const int size = itemsize(budget.dtype);
  if (holds_plane(budget, height, width)) {
    const TilePlan plan = cached_tile(
        device, {budget, Kind::complex, static_cast<int>(height * width), false, 1, static_cast<int>(height)});
    // The cache joins short pieces that are read, but not those that are written.
    const auto piece = [&](std::size_t stage) {
      return width * plan.height_radices[stage] / plan.radices[stage] * size;
    };
    const std::size_t last = plan.radices.size() - 1;
    const bool coalesces = last > 0 && 2 * piece(0) >= sector_bytes && piece(last) >= sector_bytes;
    return coalesces || device.info().vector_bytes == 0 ? static_cast<int>(height) : 1;
  }
  const std::int64_t short_enough = budget.tile_points * size / line_bytes;
  int rows = 1;
  for (int more = 2; height / rows > short_enough && more * width <= budget.tile_points; ++more) {
    if (height % more == 0 && holds_plane(budget, more, width)) rows = more;
  }
  if (rows == 1 || width * size < 8 * line_bytes) return 1;
  return cached_split(device, {budget, Kind::complex, height / rows, true}).size() == 1 ? rows : 1;
}

}  // namespace

/// Cooley and Tukey's split of the height, whose first factor is transformed together with the width.
Chain transform_planes(const Array& x, const Array& y, bool inverse, double scale) {
  const Budget budget = device_budget(x.device().info(), y.dtype(), y.size());
  const int axis = x.ndim() - 2;
  const std::int64_t height = x.shape(axis), width = x.shape(-1);
  if (x.stride(-1) != 1 || y.stride(-1) != 1) return {};
  const int rows = rows_together(x.device(), budget, height, width);
  if (rows == 1 || runtime::choose("fft.planes", 1, {0, 1}) == 0) return {};
  const std::int64_t rest = height / rows;

  const auto plane_side = [&](const Array& array, std::int64_t row_stride, bool conjugate) {
    const bool dense = row_stride == width;
    return Side{.array = array,
                .stride = dense ? 1 : row_stride,
                .length = rows * width,
                .conjugate = conjugate,
                .block = dense ? 1 : static_cast<int>(width)};
  };
  Pass planes{.budget = budget,
              .length = static_cast<int>(rows * width),
              .input = plane_side(x, rest * x.stride(axis), inverse),
              .output = plane_side(y, y.stride(axis), inverse && rest == 1),
              .axes = batch_axes({x.select(-1, 0), axis}, {y.select(-1, 0), axis}),
              .scale = scale,
              .height = rows};
  if (rest == 1) return {std::move(planes)};
  planes.axes.push_back({rest, {x.stride(axis)}, {rows * y.stride(axis)}});

  const Signals from(y, axis), to(y, axis, inverse);
  Pass columns{budget, Kind::complex, static_cast<int>(rest), from.side, to.side, batch_axes(from, to)};
  columns.input.step = columns.output.step = rows;
  columns.input.twiddle_length = height;
  columns.axes.push_back({rows, {.origin = 1}, {.origin = 1}, 1});
  return {std::move(planes), std::move(columns)};
}

Chain transform_axis(Kind kind, const Array& x, const Array& y, int axis, std::int64_t n, bool inverse, double scale) {
  const bool real = kind != Kind::complex;
  const bool to_real = kind == Kind::complex_to_real;
  const Budget budget = device_budget(x.device().info(), complex_dtype(y.dtype()), y.size());
  Signals from(x, axis, inverse);
  const Signals to(y, axis, inverse && !to_real);
  from.side.length = std::min(from.side.length, to_real ? n / 2 + 1 : n);

  const bool columns = lie_side_by_side(from) || lie_side_by_side(to);
  std::vector<int> lengths = cached_split(x.device(), {budget, kind, n, columns});
  if (lengths.empty()) {
    if (to_real) from.side.hermitian_length = n;
    return chirp_transform(budget, from, to, n, to_real ? n : from.side.length, scale);
  }
  const Passes passes(budget, std::move(lengths), real);
  return to_real ? passes.to_reals(from, to, scale) : passes.to_terms(from, to, scale);
}

}  // namespace warploom::ops::fft
