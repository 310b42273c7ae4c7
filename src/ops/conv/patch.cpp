#include "ops/conv/patch.hpp"

#include <algorithm>
#include <numeric>

#include "core/shape.hpp"
#include "ops/conv/unfolding.hpp"
#include "runtime/choice.hpp"

namespace warploom::ops::windows {

using namespace kernel;

PatchShape plan_patch(std::string_view op, const DeviceInfo& device, bool channels_last, int channels, Size2d extent,
                      const Window& window) {
  if (device.vector_bytes == 0) return {channels_last, channels};
  const int side = channels_last ? 2 : 4;
  PatchShape patch{channels_last, channels, side, side};
  // Rows that share no taps gain nothing from sharing a thread. Software drivers compile long kernels slowly.
  const std::int64_t most_terms = device.is_gpu ? 1024 : 128;
  while (patch.rows > 1 && (window.stride.height * patch.rows > 2 * window.size.height || patch.size() > 32 ||
                            patch.size() * window.taps() > most_terms || patch.rows > extent.height)) {
    patch.rows /= 2;
  }
  if (extent.height == 1) patch.columns = 4;
  // Neighbouring threads then read neighbouring vectors: 8% faster for 3x3 pooling at a stride of 2, on an H200.
  if (window.stride.width % 2 == 0) patch.columns = 2;
  while (patch.columns > 1 && (patch.size() * window.taps() > most_terms || patch.columns >= 2 * extent.width)) {
    patch.columns /= 2;
  }
  const std::string name(op);
  patch.rows = runtime::choose(name + ".patch_rows", patch.rows, {1, 2, 4, 7});
  patch.columns = runtime::choose(name + ".patch_columns", patch.columns, {1, 2, 4, 7, 8});
  return patch;
}

DType index_dtype_for(const Window& window, ArrayList arrays) {
  for (int axis = 0; axis < 2; ++axis) {
    if (window.span(axis, 8) + 2 * std::abs(window.padding[axis]) > 1 << 23) return int64;
  }
  return index_dtype(arrays);
}

int threads_for_patches(const DeviceInfo& device) {
  return device.vector_bytes == 0 ? std::min(1024, device.max_workgroup_size) : 128;
}

PatchGrid::PatchGrid(const PatchShape& patch, DType index_dtype)
    : patch_(patch),
      count_(scalar("patches", index_dtype)),
      channels_("patches_deep", index_dtype),
      rows_("patches_down", index_dtype),
      columns_("patches_across", index_dtype) {}

std::int64_t PatchGrid::append(Arguments& arguments, const Shape& shape, const PatchShape& patch, DType index_dtype) {
  const std::int64_t counts[] = {shape[1] / patch.channels, ceil_div(shape[2], patch.rows),
                                 ceil_div(shape[3], patch.columns)};
  const std::int64_t total = shape[0] * counts[0] * counts[1] * counts[2];
  arguments.emplace_back(total);
  for (const std::int64_t count : counts) Divisor::append(arguments, count, index_dtype);
  return total;
}

Corner PatchGrid::corner(const Expr& index) const {
  Corner corner{.image = index};
  const auto take = [&](const Divisor& divisor, int size) {
    const Divisor::Result parts = divisor.divide(corner.image);
    corner.image = parts.quotient;
    return parts.remainder * size;
  };
  if (patch_.channels_last) corner.channel = take(channels_, patch_.channels);
  corner.column = take(columns_, patch_.columns);
  corner.row = take(rows_, patch_.rows);
  if (!patch_.channels_last) corner.channel = take(channels_, patch_.channels);
  return corner;
}

ImagesSpec ImagesSpec::of(const Array& x, bool channels_last, std::int64_t run, std::int64_t padding) {
  const int widest = std::max(x.device().info().vector_bytes / itemsize(x.dtype()), 1);
  const int vector = conv::vector_along(x, channels_last ? 1 : 3, static_cast<int>(std::gcd(run, widest)));
  return {x.dtype(), channels_last, vector, channels_last ? 0 : static_cast<int>(-padding & (vector - 1))};
}

Images::Images(const std::string& name, const ImagesSpec& spec, DType index_dtype, const Buffer& buffer)
    : spec_(spec),
      buffer_(buffer),
      extent_{scalar(name + "_height", index_dtype), scalar(name + "_width", index_dtype)} {
  for (int axis = 0; axis < 4; ++axis) strides_[axis] = scalar(name + "_stride" + std::to_string(axis), index_dtype);
  if (spec.vector > 1) strides_[spec.channels_last ? 1 : 3] = constant(1, index_dtype);
}

Images Images::input(const std::string& name, const ImagesSpec& spec, DType index_dtype) {
  return {name, spec, index_dtype, kernel::input(name, spec.dtype)};
}

Images Images::output(const std::string& name, const ImagesSpec& spec, DType index_dtype) {
  return {name, spec, index_dtype, kernel::output(name, spec.dtype)};
}

void Images::append(Arguments& arguments, const Array& x) {
  arguments.insert(arguments.end(), {x, x.shape(2), x.shape(3)});
  for (int axis = 0; axis < 4; ++axis) arguments.emplace_back(x.shape(axis) == 1 ? 0 : x.stride(axis));
}

Expr Images::offset(const Corner& place) const {
  return place.image * strides_[0] + place.channel * strides_[1] + place.row * strides_[2] + place.column * strides_[3];
}

Expr Images::step(int channels, int rows, int columns) const {
  return strides_[1] * channels + strides_[2] * rows + strides_[3] * columns;
}

void Images::store(const Corner& corner, const PatchShape& patch, const Exprs& values) const {
  const Expr start = offset(corner);
  const int deep = spec_.channels_last ? spec_.vector : 1;
  const int wide = spec_.vector / deep;
  for (int row = 0; row < patch.rows; ++row) {
    for (int column = 0; column < patch.columns; column += wide) {
      when((corner.row + row < extent_[0]) & (corner.column + column < extent_[1]), [&] {
        for (int channel = 0; channel < patch.channels; channel += deep) {
          Exprs vector;
          for (int i = 0; i < spec_.vector; ++i) {
            vector.push_back(values[patch.index(channel + i % deep, row, column + i / deep)]);
          }
          buffer_.store_vector(start + step(channel, row, column), vector);
        }
      });
    }
  }
}

Surroundings::Surroundings(const Images& images, const Corner& corner, Scalar outside)
    : images_(images), corner_(corner), start_(images.offset(corner)), outside_(outside) {}

Expr Surroundings::inside(int row, int column) const {
  const auto within = [&](const Expr& position, int axis) {
    const Expr& length = images_.length(axis);
    if (length.dtype() == int32) return cast(position, uint32) < cast(length, uint32);
    return (position >= 0) & (position < length);
  };
  return within(corner_.row + row, 0) & within(corner_.column + column, 1);
}

const Expr& Surroundings::at(int channel, int row, int column) {
  const std::array<int, 3> wanted{channel, row, column};
  if (!loaded_.contains(wanted)) {
    const ImagesSpec& spec = images_.spec();
    const int axis = spec.channels_last ? 0 : 2;
    std::array<int, 3> place = wanted;
    place[axis] -= (place[axis] + spec.skew) & (spec.vector - 1);
    const Expr is_inside = inside(row, place[2]);
    const Expr index = select(is_inside, start_ + images_.step(place[0], row, place[2]), 0);
    for (const Expr& value : images_.buffer().load_vector(index, spec.vector)) {
      loaded_[place] = select(is_inside, widen(value), outside_);
      ++place[axis];
    }
  }
  return loaded_.at(wanted);
}

}  // namespace warploom::ops::windows
