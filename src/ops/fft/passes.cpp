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
void Passes::descend(const Signals& x, const Signals& scratch) const {
  for (int level = 0; level < last(); ++level) {
    Pass down = pass(level, Kind::real_to_complex, level == 0 ? x : scratch, scratch);
    down.output.twiddle_length = lengths_[level] * step(level);
    launch(std::move(down));
  }
}

/// Decimation in time, which is the same passes backward.
void Passes::ascend(const Signals& scratch, const Signals& y, double scale) const {
  for (int level = last() - 1; level >= 0; --level) {
    Pass up = pass(level, Kind::complex_to_real, scratch, level == 0 ? y : scratch);
    up.input.twiddle_length = lengths_[level] * step(level);
    if (level == 0) up.scale = scale;
    launch(std::move(up));
  }
}

/// Two passes over narrow columns. The scratch keeps `block` of the first pass's terms together, so that the first
/// pass writes whole lines and the second reads a tile in one piece.
void Passes::to_terms_in_blocks(const Signals& x, const Signals& y, double scale, int block) const {
  const Signals scratch = scratch_for(x);
  Pass first = pass(0, Kind::complex, x, scratch);
  first.output.twiddle_length = length();
  first.output.block = block;
  first.output.stride = block;
  launch(std::move(first));

  Pass second = pass(1, Kind::complex, scratch, y);
  second.input.step = block;
  second.output.step = lengths_[0];
  second.scale = scale;
  second.axes.resize(second.axes.size() - 2);
  second.axes.push_back({lengths_[0] / block, {.origin = block * step(0)}, {.origin = block}});
  second.axes.push_back({block, {.origin = 1}, {.origin = 1}});
  launch(std::move(second));
}

void Passes::to_terms(const Signals& x, const Signals& y, double scale) const {
  if (last() == 1 && !real_ && !lie_side_by_side(x)) {
    const int block =
        runtime::choose("fft.scratch_block", 4 * lengths_[0] >= budget_.tile_points ? 4 : 1, {1, 4, 8, 16});
    if (block > 1 && lengths_[0] % block == 0) return to_terms_in_blocks(x, y, scale, block);
  }
  const Signals scratch = last() > 0 ? scratch_for(x) : x;
  descend(x, scratch);
  Pass end = pass(last(), Kind::real_to_complex, scratch, y);
  put_in_natural_order(end, &Pass::output, &Axis::output);
  end.scale = scale;
  launch(std::move(end));
}

void Passes::to_reals(const Signals& x, const Signals& y, double scale) const {
  const Signals scratch = last() > 0 ? scratch_for(y) : y;
  Pass start = pass(last(), Kind::complex_to_real, x, scratch);
  put_in_natural_order(start, &Pass::input, &Axis::input);
  if (last() == 0) start.scale = scale;
  launch(std::move(start));
  ascend(scratch, y, scale);
}

Array Passes::spectrum(const Signals& h) const {
  Shape shape = h.side.array.shape();
  shape.erase(h.axis);
  shape.push_back(kept_terms(0) * step(0));
  const Array rows = empty(shape, {.dtype = budget_.dtype, .device = h.side.array.device()});
  const Signals terms(moveaxis(rows, -1, h.axis), h.axis);
  descend(h, terms);
  launch(pass(last(), Kind::real_to_complex, last() > 0 ? terms : h, terms));
  return terms.side.array;
}

void Passes::convolve(const Signals& x, const Array& spectrum, const Signals& y, double scale) const {
  const Signals scratch = last() > 0 ? scratch_for(y) : x;
  descend(x, scratch);
  Pass middle = pass(last(), Kind::complex, scratch, last() > 0 ? scratch : y, spectrum);
  middle.kind = Kind::convolution;
  scale /= static_cast<double>(length());
  if (last() == 0) middle.scale = scale;
  launch(std::move(middle));
  ascend(scratch, y, scale);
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
void chirp_transform(const Budget& budget, Signals x, Signals y, std::int64_t n, std::int64_t inputs, double scale) {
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
  passes.convolve(x, reshape(spectrum, shape), y, scale);
}

}  // namespace

/// Long columns make narrow tiles, which are much slower to write than to read. So the columns go first, into a scratch
/// that keeps a sector's worth of rows interleaved, and the rows are then read from there.
bool transform_planes(const Array& x, const Array& y, bool inverse, double scale) {
  const Budget budget = device_budget(x.device().info(), y.dtype());
  const int block = sector_bytes / itemsize(y.dtype());
  const int axis = x.ndim() - 2;
  const std::int64_t height = x.shape(axis);
  const std::int64_t width = x.shape(-1);
  const auto fits_a_tile = [&](std::int64_t length) {
    return cached_split(x.device(), {budget, Kind::complex, length, true}).size() == 1;
  };
  const bool narrow = 2 * block * height > budget.tile_points;
  if (x.ndim() == max_ndim || x.stride(-1) != 1 || y.stride(-1) != 1 || height % block != 0 ||
      runtime::choose("fft.interleave_rows", narrow, {0, 1}) == 0 || !fits_a_tile(height) || !fits_a_tile(width)) {
    return false;
  }

  const Array scratch = empty(x.shape(), {.dtype = y.dtype(), .device = x.device()});
  const Signals from(x, axis, inverse);
  Signals to(scratch, axis);
  to.side.block = block;
  to.side.stride *= block;
  Pass columns{budget, Kind::complex, static_cast<int>(height), from.side, to.side};
  columns.axes = batch_axes({x.select(-1, 0), axis}, {scratch.select(-1, 0), axis});
  columns.axes.push_back({width, {.offset = 1}, {.offset = block}});
  launch(std::move(columns));

  Shape shape = x.shape();
  shape[axis] = height / block;
  shape.push_back(block);
  const Array interleaved = matrix_transpose(reshape(scratch, shape));
  Passes(budget, {static_cast<int>(width)}, false)
      .to_terms({interleaved, axis + 2}, {reshape(y, interleaved.shape()), axis + 2, inverse}, scale);
  return true;
}

void transform_axis(Kind kind, const Array& x, const Array& y, int axis, std::int64_t n, bool inverse, double scale) {
  const bool real = kind != Kind::complex;
  const bool to_real = kind == Kind::complex_to_real;
  const Budget budget = device_budget(x.device().info(), complex_dtype(y.dtype()));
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
  to_real ? passes.to_reals(from, to, scale) : passes.to_terms(from, to, scale);
}

}  // namespace warploom::ops::fft
