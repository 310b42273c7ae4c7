#pragma once

#include <array>
#include <map>

#include "ops/conv/window.hpp"
#include "warploom/kernel/divisor.hpp"
#include "warploom/kernel/language.hpp"

// For kernels in which each thread computes a small patch of [image, channel, row, column], with the window unrolled,
// so that it loads what neighbouring windows share only once. Positions have the kernel's index dtype.
namespace warploom::ops::windows {

struct PatchShape {
  /// Neighbouring threads, and vectors, lie along the channels; else along the rows of pixels.
  bool channels_last = false;
  /// It divides the count of channels.
  int channels = 1;
  int rows = 1;
  int columns = 1;
  auto operator<=>(const PatchShape&) const = default;

  int size() const { return channels * rows * columns; }
  /// Row-major.
  int index(int channel, int row, int column) const { return (channel * rows + row) * columns + column; }
  /// Along the axis on which vectors lie.
  int run() const { return channels_last ? channels : columns; }
};

/// A patch of a result with this extent, for a window that is unrolled. The names of its choices start with `op`.
PatchShape plan_patch(std::string_view op, const DeviceInfo& device, bool channels_last, int channels, Size2d extent,
                      const Window& window);
/// int32 if it holds the arrays' offsets, and every position that the window reaches.
DType index_dtype_for(const Window& window, ArrayList arrays);
int threads_for_patches(const DeviceInfo& device);

/// Whether 0 <= position < length.
Expr within(const Expr& position, const Expr& length);

struct Corner {
  Expr image, channel, row, column;
};

/// Numbers the patches of an array.
class PatchGrid {
 public:
  /// Declares the parameters that `append` fills.
  PatchGrid(const PatchShape& patch, DType index_dtype);
  /// Returns the count of patches.
  static std::int64_t append(kernel::Arguments& arguments, const Shape& shape, const PatchShape& patch,
                             DType index_dtype);

  const Expr& count() const { return count_; }
  Corner corner(const Expr& index) const;

 private:
  PatchShape patch_;
  Expr count_;
  kernel::Divisor channels_, rows_, columns_;
};

struct ImagesSpec {
  DType dtype = float32;
  bool channels_last = false;
  int vector = 1;
  /// Along rows, reading starts this many elements after a whole vector.
  int skew = 0;
  auto operator<=>(const ImagesSpec&) const = default;

  /// Whether vectors are read as words of two elements.
  bool in_words() const { return is_half(dtype) && vector > 1; }
  /// Where the vector starts that holds this channel, row and column.
  std::array<int, 3> vector_at(std::array<int, 3> place) const;
  /// For patches that start `padding` before multiples of `run`, on the axis of the vectors.
  static ImagesSpec of(const Array& x, bool channels_last, std::int64_t run, std::int64_t padding = 0);
};

/// An array of four axes, in a kernel.
class Images {
 public:
  /// These declare the parameters that `append` fills.
  static Images input(const std::string& name, const ImagesSpec& spec, DType index_dtype);
  static Images output(const std::string& name, const ImagesSpec& spec, DType index_dtype);
  static void append(kernel::Arguments& arguments, const Array& x);

  const ImagesSpec& spec() const { return spec_; }
  const kernel::Buffer& buffer() const { return buffer_; }
  const Expr& length(int axis) const { return extent_[axis]; }
  Expr offset(const Corner& place) const;
  /// Of an input. The `index` of the vector at a channel, row and column from a corner, whose `offset` is given.
  Expr index(const Expr& corner_offset, const std::array<int, 3>& place) const;
  /// The vector as it is held in registers: in words, or else in its compute dtype.
  kernel::Exprs load(const Expr& index) const;
  Expr element(const kernel::Exprs& held, int i) const;
  /// Stores those of a patch's values that lie inside.
  void store(const Corner& corner, const PatchShape& patch, const kernel::Exprs& values) const;

 private:
  Images(const std::string& name, const ImagesSpec& spec, DType index_dtype, const kernel::Buffer& buffer);
  Expr step(int channels, int rows, int columns) const;

  ImagesSpec spec_;
  kernel::Buffer buffer_;
  std::array<Expr, 2> extent_;
  std::array<Expr, 4> strides_;
};

/// The elements around a corner, which may lie outside the image. Each vector is loaded where it is first asked for,
/// and without a branch, so that the compiler can start many loads together.
class Surroundings {
 public:
  Surroundings(const Images& images, const Corner& corner, Scalar outside = 0);

  Expr inside(int row, int column) const;
  /// In its compute dtype.
  Expr at(int channel, int row, int column);
  /// The vector that starts here, as `Images::load` gives it.
  const kernel::Exprs& vector(const std::array<int, 3>& place);

 private:
  const Images& images_;
  Corner corner_;
  Expr start_;
  Expr outside_;
  std::map<std::array<int, 3>, kernel::Exprs> loaded_;
};

}  // namespace warploom::ops::windows
