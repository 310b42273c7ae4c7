#include "ops/conv/direct/patch.hpp"

#include <algorithm>
#include <numeric>

#include "core/shape.hpp"
#include "ops/conv/gemm/unfolding.hpp"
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

Expr within(const Expr& position, const Expr& length) {
  if (length.dtype() == int32) return cast(position, uint32) < cast(length, uint32);
  return (position >= 0) & (position < length);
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

std::array<int, 3> ImagesSpec::vector_at(std::array<int, 3> place) const {
  int& along = place[channels_last ? 0 : 2];
  along -= (along + skew) & (vector - 1);
  return place;
}

Images::Images(const std::string& name, const ImagesSpec& spec, DType index_dtype, const Buffer& buffer)
    : spec_(spec),
      buffer_(buffer),
      extent_{scalar(name + "_height", index_dtype), scalar(name + "_width", index_dtype)} {
  for (int axis = 0; axis < 4; ++axis) strides_[axis] = scalar(name + "_stride" + std::to_string(axis), index_dtype);
  if (spec.vector > 1) strides_[spec.channels_last ? 1 : 3] = constant(1, index_dtype);
}

Images Images::input(const std::string& name, const ImagesSpec& spec, DType index_dtype) {
  return {name, spec, index_dtype, kernel::input(name, spec.in_words() ? uint32 : spec.dtype)};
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

Expr Images::index(const Expr& corner_offset, const std::array<int, 3>& place) const {
  const auto [channel, row, column] = place;
  if (!spec_.in_words()) return corner_offset + step(channel, row, column);
  const Expr start = (corner_offset - spec_.skew) >> 1;
  if (spec_.channels_last) return start + (step(0, row, column) >> 1) + channel / 2;
  return start + (step(channel, row, 0) >> 1) + (column + spec_.skew) / 2;
}

Exprs Images::load(const Expr& index) const {
  Exprs held = buffer_.load_vector(index, spec_.in_words() ? spec_.vector / 2 : spec_.vector);
  for (Expr& value : held) value = widen(value);
  return held;
}

Expr Images::element(const Exprs& held, int i) const {
  return spec_.in_words() ? unpack_half(held[i / 2], i % 2, spec_.dtype) : held[i];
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
    : images_(images), corner_(corner), start_(images.offset(corner)), outside_(outside) {
  const ImagesSpec& spec = images.spec();
  if (spec.in_words()) outside_ = pack_halves(constant(outside, float32), constant(outside, float32), spec.dtype);
}

Expr Surroundings::inside(int row, int column) const {
  return within(corner_.row + row, images_.length(0)) & within(corner_.column + column, images_.length(1));
}

const Exprs& Surroundings::vector(const std::array<int, 3>& place) {
  Exprs& held = loaded_[place];
  if (held.empty()) {
    const Expr is_inside = inside(place[1], place[2]);
    held = images_.load(select(is_inside, images_.index(start_, place), 0));
    for (Expr& value : held) value = select(is_inside, value, outside_);
  }
  return held;
}

Expr Surroundings::at(int channel, int row, int column) {
  const std::array<int, 3> start = images_.spec().vector_at({channel, row, column});
  return images_.element(vector(start), channel - start[0] + column - start[2]);
}

}  // namespace warploom::ops::windows
