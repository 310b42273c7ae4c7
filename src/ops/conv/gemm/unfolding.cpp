#include "ops/conv/gemm/unfolding.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/shape.hpp"
#include "ops/matmul/ending.hpp"
#include "runtime/choice.hpp"
#include "runtime/view.hpp"
#include "warploom/kernel/tiles/loop_plan.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::conv {

using namespace kernel;
using matrix::Accumulators;
using matrix::Tile;

namespace {

/// The one of the last four axes on which neighbours in memory lie.
int nearest_axis(const Array& x) {
  const auto spread = [&](int axis) {
    return x.shape(axis) == 1 || x.stride(axis) == 0 ? INT64_MAX : std::abs(x.stride(axis));
  };
  return std::min({4, 3, 2, 1}, [&](int a, int b) { return spread(a) < spread(b); });
}

}  // namespace

Numbering::Numbering(const std::string& name, bool leading_last)
    : leading_last_(leading_last),
      count_(scalar(name, int32)),
      inner_(name + "_inner", int32),
      middle_(name + "_middle", int32) {}

void Numbering::append(Arguments& arguments, std::int64_t leading, Size2d extent, bool leading_last) {
  arguments.emplace_back(leading * extent.height * extent.width);
  Divisor::append(arguments, leading_last ? leading : extent.width, int32);
  Divisor::append(arguments, leading_last ? extent.width : extent.height, int32);
}

std::array<Expr, 3> Numbering::place(const Expr& index) const {
  const auto [rest, inner] = inner_.divide(index);
  const auto [outer, middle] = middle_.divide(rest);
  if (leading_last_) return {inner, outer, middle};
  return {outer, middle, inner};
}

Tensor::Tensor(const std::string& name, const Buffer& buffer, DType index_dtype) : buffer_(buffer) {
  for (int axis = 0; axis < 5; ++axis) strides_.push_back(scalar(name + "_stride" + std::to_string(axis), index_dtype));
}

void Tensor::append(Arguments& arguments, const Array& x) {
  arguments.emplace_back(x);
  for (int axis = 0; axis < 5; ++axis) arguments.emplace_back(x.shape(axis) == 1 ? 0 : x.stride(axis));
}

Expr Tensor::offset(int axis, const Expr& position) const {
  return cast(position, strides_[axis].dtype()) * strides_[axis];
}

Expr Tensor::offset(int leading, const std::array<Expr, 3>& place) const {
  return offset(leading, place[0]) + offset(3, place[1]) + offset(4, place[2]);
}

int vector_along(const Array& x, int axis, int most) {
  if (most <= 1 || x.stride(axis) != 1) return 1;
  std::int64_t multiples = most | x.shape(axis) | std::max(runtime::alignment(x) / itemsize(x.dtype()), 1);
  for (int other = 0; other < x.ndim(); ++other) {
    if (other != axis && x.shape(other) > 1) multiples |= x.stride(other);
  }
  return static_cast<int>(multiples & -multiples);
}

Result::Result(const ResultSpec& spec, bool images_last, DType index_dtype)
    : spec_(spec),
      y_("y", output("y", spec.dtype), index_dtype),
      pixels_("pixels", images_last),
      filters_(scalar("filters", int32)) {
  if (spec.phases == Size2d(1)) return;
  height_ = scalar("y_height", int32);
  width_ = scalar("y_width", int32);
}

void Result::append(Arguments& arguments, const Array& y, bool images_last, Size2d phases) {
  Tensor::append(arguments, y);
  Numbering::append(arguments, y.shape(1), {ceil_div(y.shape(3), phases.height), ceil_div(y.shape(4), phases.width)},
                    images_last);
  arguments.emplace_back(y.shape(2));
  if (phases != Size2d(1)) arguments.insert(arguments.end(), {y.shape(3), y.shape(4)});
}

void Result::store(const Tile& tile, const Accumulators& values, bool mending) const {
  const auto find = [&](const Expr& line, bool is_pixel) -> Unfolding::Element {
    if (!is_pixel) return {y_.offset(2, line), line < filters_};
    auto [image, row, column] = pixels_.place(line);
    Expr inside = line < pixels_.count();
    if (const Size2d phases = spec_.phases; phases != Size2d(1)) {
      row = row * phases.height + tile.batch.inner / phases.width;
      column = column * phases.width + tile.batch.inner % phases.width;
      inside = inside & (row < height_) & (column < width_);
    }
    return {y_.offset(1, {image, row, column}), inside};
  };
  std::vector<Unfolding::Element> rows;
  for (const Expr& row : values.rows) rows.push_back(find(tile.row + row, !spec_.pixels_across));
  const Expr start = y_.offset(0, tile.batch.outer);
  const Buffer& y = y_.buffer();
  for (int j = 0; j < values.column_count(); j += spec_.vector) {
    const Unfolding::Element column = find(tile.column + values.columns[j], spec_.pixels_across);
    for (int i = 0; i < values.row_count(); ++i) {
      const Expr index = start + rows[i].index + column.index;
      when(rows[i].inside & column.inside, [&] {
        if (spec_.vector > 1) return y.store_vector(index, std::span(&values.at(i, j), spec_.vector));
        if (!mending) return y.store(index, values.at(i, j));
        when(!isfinite(y.load(index)), [&] { y.store(index, values.at(i, j)); });
      });
    }
  }
}

UnfoldingSpec UnfoldingSpec::of(const Convolution& problem, int vector) {
  const auto whole_vectors = [&](const Array& x, int axis) {
    return vector > 1 && vector_along(x, axis, vector) == vector ? vector : 1;
  };
  const int near = nearest_axis(problem.x);
  UnfoldingSpec spec{problem.dtype(), problem.index_dtype(), near == 1, near == 2};
  if (near <= 2) {
    spec.x = {near == 1 ? Along::lines : Along::k, whole_vectors(problem.x, near)};
  } else {
    spec.x.along = problem.y.shape(near) >= problem.w.shape(near) ? Along::lines : Along::k;
  }
  if (nearest_axis(problem.w) == 1) {
    spec.w = {Along::lines, whole_vectors(problem.w, 1)};
  } else {
    spec.w.vector = whole_vectors(problem.w, spec.channels_last ? 2 : 4);
  }
  return spec;
}

Unfolding::Unfolding(const UnfoldingSpec& spec, const Result& result)
    : result_(result),
      x_("x", input("x", spec.dtype), spec.index_dtype),
      w_("w", input("w", spec.dtype), spec.index_dtype),
      terms_("terms", spec.channels_last) {
  for (int axis = 0; axis < 2; ++axis) {
    const std::string name = axis == 0 ? "height" : "width";
    axes_[axis] = {scalar(name, uint32), scalar(name + "_stride", int32), scalar(name + "_padding", int32),
                   scalar(name + "_dilation", int32)};
  }
}

void Unfolding::append(Arguments& arguments, const Convolution& problem, const UnfoldingSpec& spec) {
  const Window& window = problem.window;
  Tensor::append(arguments, problem.x);
  Tensor::append(arguments, problem.w);
  Numbering::append(arguments, problem.channels(), window.size, spec.channels_last);
  for (int axis = 0; axis < 2; ++axis) {
    arguments.insert(arguments.end(),
                     {extent(problem.x)[axis], window.stride[axis], window.padding[axis], window.dilation[axis]});
  }
}

Unfolding::Line Unfolding::pixel(const Expr& group, const Expr& pixel) const {
  // A line past the end reads as the first.
  const std::array<Expr, 3> place = result_.pixels().place(select(pixel < result_.pixels().count(), pixel, 0));
  const Expr top = place[1] * axes_[0].stride - axes_[0].padding;
  const Expr left = place[2] * axes_[1].stride - axes_[1].padding;
  const Expr corner = x_.offset(0, group) + x_.offset(1, {place[0], top, left});
  return [this, top, left, corner](const Expr& term) -> Element {
    const auto [channel, row, column] = terms_.place(term);
    const Expr down = row * axes_[0].dilation;
    const Expr across = column * axes_[1].dilation;
    return {corner + x_.offset(2, {channel, down, across}), (term < terms_.count()) &
                                                                (cast(top + down, uint32) < axes_[0].length) &
                                                                (cast(left + across, uint32) < axes_[1].length)};
  };
}

Unfolding::Line Unfolding::filter(const Expr& group, const Expr& filter) const {
  const Expr start = w_.offset(0, group) + w_.offset(1, select(filter < result_.filters(), filter, 0));
  return [this, start](const Expr& term) -> Element {
    return {start + w_.offset(2, terms_.place(term)), term < terms_.count()};
  };
}

std::int64_t most_parts(const Convolution& problem, std::int64_t least_terms) {
  const std::int64_t room = std::min(problem.operand_bytes() / 2, problem.device().info().max_buffer_bytes);
  return std::max<std::int64_t>(
      std::min(problem.terms() / least_terms, room / (problem.y.size() * itemsize(problem.sum_dtype()))), 1);
}

int choose_parts(const DeviceInfo& device, std::int64_t steps, std::int64_t wanted) {
  using kernel::matrix::usable_parts;
  const int preferred = usable_parts(steps, wanted);
  const int chosen = runtime::choose("conv.parts", preferred, {preferred, 1, 2, 3});
  return usable_parts(steps, std::max<std::int64_t>(chosen, kernel::tiles::fewest_parts(device, steps)));
}

void run_in_parts(const Convolution& problem, int parts, const std::function<void(const Convolution&)>& launch) {
  if (parts == 1) return launch(problem);
  Shape shape = problem.y.shape();
  shape[0] *= parts;
  Convolution partial = problem;
  partial.y = windows::empty_images(shape, is_channels_last(problem.y), problem.sum_dtype(), problem.device());
  partial.bias = {};
  partial.ending = {};
  launch(partial);

  shape[0] = problem.groups();
  shape.insert(1, parts);
  const Array bias = problem.bias.defined() ? reshape(problem.bias, {shape[0], 1, problem.filters(), 1, 1}) : Array{};
  if (!problem.ending.defined()) return add_up(reshape(partial.y, shape), 1, problem.y, bias);
  const Array sums =
      windows::empty_images(problem.y.shape(), is_channels_last(problem.y), problem.sum_dtype(), problem.device());
  add_up(reshape(partial.y, shape), 1, sums, bias);
  apply_ending(problem.ending, sums, problem.y);
}

}  // namespace warploom::ops::conv
