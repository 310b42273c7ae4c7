#pragma once

#include <cstdint>
#include <optional>

#include "warploom/conv.hpp"

// Pooling as in PyTorch, of real floating dtypes. Shapes and memory orders are those of convolutions.
namespace warploom {

template <class Size>
struct MaxPoolOptions {
  /// The kernel's size if left out.
  std::optional<Size> stride{};
  /// On both sides; at most half the kernel's size.
  Size padding = 0;
  /// Adds a last window that hangs over the edge, where the others leave elements out.
  bool ceil_mode = false;
  Size dilation = 1;
  Array out{};
};
using MaxPool1dOptions = MaxPoolOptions<std::int64_t>;
using MaxPool2dOptions = MaxPoolOptions<Size2d>;

template <class Size>
struct AvgPoolOptions {
  std::optional<Size> stride{};
  Size padding = 0;
  bool ceil_mode = false;
  /// Whether the divisor counts the padding. It never counts what hangs over that.
  bool count_include_pad = true;
  Array out{};
};
using AvgPool1dOptions = AvgPoolOptions<std::int64_t>;
using AvgPool2dOptions = AvgPoolOptions<Size2d>;

/// NaN propagates.
Array max_pool1d(const Array& x, std::int64_t kernel_size, const MaxPool1dOptions& options = {});
Array max_pool2d(const Array& x, Size2d kernel_size, const MaxPool2dOptions& options = {});
Array avg_pool1d(const Array& x, std::int64_t kernel_size, const AvgPool1dOptions& options = {});
Array avg_pool2d(const Array& x, Size2d kernel_size, const AvgPool2dOptions& options = {});

/// The gradient of x. Each window's goes to its last NaN, or else to its first maximum.
Array max_pool1d_backward(const Array& grad, const Array& x, std::int64_t kernel_size,
                          const MaxPool1dOptions& options = {});
Array max_pool2d_backward(const Array& grad, const Array& x, Size2d kernel_size, const MaxPool2dOptions& options = {});
/// x gives only the shape, the dtype and the memory order.
Array avg_pool1d_backward(const Array& grad, const Array& x, std::int64_t kernel_size,
                          const AvgPool1dOptions& options = {});
Array avg_pool2d_backward(const Array& grad, const Array& x, Size2d kernel_size, const AvgPool2dOptions& options = {});

}  // namespace warploom
