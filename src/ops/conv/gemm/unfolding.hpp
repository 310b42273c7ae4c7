#pragma once

#include <array>

#include "blocks/matrix/epilogue.hpp"
#include "ops/conv/convolution.hpp"

// A convolution as a product of matrices that exist only as index arithmetic: x is [pixel, term], w is [filter, term]
// and y is [pixel, filter], where a pixel is (image, row, column) and a term (channel, tap's row, tap's column).
namespace warploom::ops::conv {

using kernel::matrix::Along;

/// Splits a count into a place in [leading, height, width], which is walked with the leading axis first or last.
class Numbering {
 public:
  /// Declares the parameters that `append` fills.
  Numbering(const std::string& name, bool leading_last);
  static void append(kernel::Arguments& arguments, std::int64_t leading, Size2d extent, bool leading_last);

  const Expr& count() const { return count_; }
  std::array<Expr, 3> place(const Expr& index) const;

 private:
  bool leading_last_;
  Expr count_;
  kernel::Divisor inner_;
  kernel::Divisor middle_;
};

/// One of a Convolution's arrays, in a kernel.
class Tensor {
 public:
  /// Declares the strides, which `append` fills after the array.
  Tensor(const std::string& name, const kernel::Buffer& buffer, DType index_dtype);
  static void append(kernel::Arguments& arguments, const Array& x);

  const kernel::Buffer& buffer() const { return buffer_; }
  Expr offset(int axis, const Expr& position) const;
  /// Of a place on the `leading` axis and the last two.
  Expr offset(int leading, const std::array<Expr, 3>& place) const;

 private:
  kernel::Buffer buffer_;
  kernel::Exprs strides_;
};

/// The greatest power of two, up to `most`, in whose aligned groups x's elements lie along this axis.
int vector_along(const Array& x, int axis, int most);

struct ResultSpec {
  DType dtype = float32;
  /// The accumulators' columns are pixels, and their rows filters.
  bool pixels_across = false;
  /// Columns that are stored together.
  int vector = 1;
  /// A tile's pixels lie this far apart in y, and its inner batch counts through the places where they may start.
  Size2d phases = 1;
  auto operator<=>(const ResultSpec&) const = default;
};

/// Stores tiles into a y of any strides.
class Result {
 public:
  Result(const ResultSpec& spec, bool images_last, DType index_dtype);
  static void append(kernel::Arguments& arguments, const Array& y, bool images_last, Size2d phases = 1);

  const Numbering& pixels() const { return pixels_; }
  const Expr& filters() const { return filters_; }
  /// The tile's outer batch is the group. With `mending`, finite elements of y stay as they are.
  void store(const kernel::matrix::Tile& tile, const kernel::matrix::Accumulators& values, bool mending = false) const;

 private:
  ResultSpec spec_;
  Tensor y_;
  Numbering pixels_;
  Expr filters_;
  /// Only with phases.
  Expr height_, width_;
};

struct UnfoldingSpec {
  struct Operand {
    Along along = Along::k;
    int vector = 1;
    auto operator<=>(const Operand&) const = default;
  };
  DType dtype = float32;
  DType index_dtype = int32;
  // The orders of pixels and of terms, which follow x's neighbours in memory.
  bool images_last = false;
  bool channels_last = false;
  Operand x{};
  Operand w{};
  auto operator<=>(const UnfoldingSpec&) const = default;

  /// With vectors of `vector` elements where the arrays allow them, and else of one.
  static UnfoldingSpec of(const Convolution& problem, int vector);
};

/// Finds the elements of the two operands.
class Unfolding {
 public:
  struct Element {
    /// In the operand's buffer; of no meaning where it is not `inside`, and the element is 0.
    Expr index;
    Expr inside;
  };
  /// What depends only on the line is computed when this is made.
  using Line = std::function<Element(const Expr& term)>;

  /// Declares the parameters that `append` fills.
  Unfolding(const UnfoldingSpec& spec, const Result& result);
  static void append(kernel::Arguments& arguments, const Convolution& problem, const UnfoldingSpec& spec);

  const kernel::Buffer& x() const { return x_.buffer(); }
  const kernel::Buffer& w() const { return w_.buffer(); }
  Line pixel(const Expr& group, const Expr& pixel) const;
  Line filter(const Expr& group, const Expr& filter) const;

 private:
  struct Axis {
    Expr length, stride, padding, dilation;
  };
  const Result& result_;
  Tensor x_;
  Tensor w_;
  Numbering terms_;
  std::array<Axis, 2> axes_;
};

/// The most parts into which the terms may be split, with `least_terms` in each and no more memory than the operands.
std::int64_t most_parts(const Convolution& problem, std::int64_t least_terms);
/// A count of parts that is near `wanted`, unless another is forced, and keeps loops within the device's limit.
int choose_parts(const DeviceInfo& device, std::int64_t steps, std::int64_t wanted);
/// For a kernel that splits the terms. `launch` gets the problem to compute: with several parts, its y has a group for
/// each (see TileGrid::destination) and there is no bias; they are then added up in a fixed order.
void run_in_parts(const Convolution& problem, int parts, const std::function<void(const Convolution&)>& launch);

}  // namespace warploom::ops::conv
