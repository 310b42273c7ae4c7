#pragma once

#include <compare>
#include <concepts>
#include <cstdint>

#include "warploom/array.hpp"
#include "warploom/matmul.hpp"

// Convolutions as in PyTorch, which do not flip the filter. Shapes are [batch, channels, height, width] or
// [batch, channels, length], with or without the batch, in any memory order; a result is channels-last if the first
// argument is. Operands are promoted to one real floating dtype, and 16-bit ones are summed in float32.
namespace warploom {

/// A number for each spatial axis, or one for both.
struct Size2d {
  constexpr Size2d(std::int64_t both = 0) : height(both), width(both) {}
  constexpr Size2d(std::int64_t height, std::int64_t width) : height(height), width(width) {}

  constexpr std::int64_t operator[](int axis) const { return axis == 0 ? height : width; }
  constexpr std::int64_t& operator[](int axis) { return axis == 0 ? height : width; }
  auto operator<=>(const Size2d&) const = default;

  std::int64_t height;
  std::int64_t width;
};

enum class Padding : std::uint8_t {
  /// None.
  valid,
  /// Enough for the result to be as large as x, at a stride of 1. Of an odd total, the greater half comes last.
  same,
};

/// Zeros on both sides of each axis: `1`, `{1, 0}` or `Padding::same`.
template <class Size>
struct ConvPadding {
  constexpr ConvPadding(std::convertible_to<Size> auto size) : size(size) {}
  constexpr ConvPadding(std::int64_t height, std::int64_t width)
    requires std::same_as<Size, Size2d>
      : size(height, width) {}
  constexpr ConvPadding(Padding padding = Padding::valid) : is_same(padding == Padding::same) {}

  Size size = 0;
  bool is_same = false;
};

template <class Size>
struct ConvOptions {
  /// One value for each filter.
  Array bias{};
  Size stride = 1;
  ConvPadding<Size> padding = 0;
  Size dilation = 1;
  std::int64_t groups = 1;
  Precision precision = Precision::highest;
  Array out{};
  Activation activation = Activation::none;
  /// Applied last, to the sum and `extra`: numbers, and arrays that broadcast to the result.
  TracedEpilogue epilogue{};
  std::vector<Operand> extra{};
};
using Conv1dOptions = ConvOptions<std::int64_t>;
using Conv2dOptions = ConvOptions<Size2d>;

/// w is [filters, channels / groups, taps].
Array conv1d(const Array& x, const Array& w, const Conv1dOptions& options = {});
/// w is [filters, channels / groups, height, width].
Array conv2d(const Array& x, const Array& w, const Conv2dOptions& options = {});

template <class Size>
struct ConvTransposeOptions {
  /// One value for each channel of the result.
  Array bias{};
  Size stride = 1;
  /// Cut from both sides of the result.
  Size padding = 0;
  /// Added at the end of each axis; less than the stride or the dilation.
  Size output_padding = 0;
  std::int64_t groups = 1;
  Size dilation = 1;
  Precision precision = Precision::highest;
  Array out{};
};
using ConvTranspose1dOptions = ConvTransposeOptions<std::int64_t>;
using ConvTranspose2dOptions = ConvTransposeOptions<Size2d>;

/// w is [channels, filters / groups, taps].
Array conv_transpose1d(const Array& x, const Array& w, const ConvTranspose1dOptions& options = {});
/// w is [channels, filters / groups, height, width].
Array conv_transpose2d(const Array& x, const Array& w, const ConvTranspose2dOptions& options = {});

/// Those of the forward call.
template <class Size>
struct ConvBackwardOptions {
  Size stride = 1;
  ConvPadding<Size> padding = 0;
  Size dilation = 1;
  std::int64_t groups = 1;
  Precision precision = Precision::highest;
  Array out{};
};
using Conv1dBackwardOptions = ConvBackwardOptions<std::int64_t>;
using Conv2dBackwardOptions = ConvBackwardOptions<Size2d>;

/// The gradient of x, given that of the result.
Array conv1d_backward_input(const Array& grad, const Array& w, const Shape& input_shape,
                            const Conv1dBackwardOptions& options = {});
Array conv2d_backward_input(const Array& grad, const Array& w, const Shape& input_shape,
                            const Conv2dBackwardOptions& options = {});

/// The gradient of w. That of the bias is the sum of `grad` over all axes but the channels.
Array conv1d_backward_weight(const Array& grad, const Array& x, const Shape& weight_shape,
                             const Conv1dBackwardOptions& options = {});
Array conv2d_backward_weight(const Array& grad, const Array& x, const Shape& weight_shape,
                             const Conv2dBackwardOptions& options = {});

}  // namespace warploom
