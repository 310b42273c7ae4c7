#pragma once

#include <string>

#include "warploom/array.hpp"

// The softmax family, on real floating-point arrays. Half precisions compute in float32.
namespace warploom {

struct SoftmaxOptions {
  int axis = -1;
  Array out{};
};

/// As in PyTorch, a row with NaN or +inf, or with nothing but -inf, gives NaN throughout.
Array softmax(const Array& x, const SoftmaxOptions& options = {});
Array log_softmax(const Array& x, const SoftmaxOptions& options = {});
/// `y` is softmax's output.
Array softmax_backward(const Array& grad, const Array& y, const SoftmaxOptions& options = {});

struct CrossEntropyOptions {
  /// "mean", "sum" or "none".
  std::string reduction = "mean";
  std::int64_t ignore_index = -100;
  /// The axis of the classes; if left out, as in PyTorch: 1, or 0 for one row.
  std::optional<int> axis{};
};

struct CrossEntropyResult {
  Array loss;
  /// Of the loss, with respect to the logits.
  Array grad;
};

/// `labels` are integers, shaped as `logits` without the classes' axis. One out of range gives NaN.
CrossEntropyResult cross_entropy(const Array& logits, const Array& labels, const CrossEntropyOptions& options = {});

}  // namespace warploom
