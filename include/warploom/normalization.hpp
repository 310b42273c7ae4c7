#pragma once

#include "warploom/added.hpp"
#include "warploom/array.hpp"

// Normalization over the last axis, as in PyTorch. A weight or bias has that axis alone, and may be left undefined. Any
// of the arrays may be of any real floating-point dtype; results have the dtype of what they belong to.
namespace warploom::added {

struct LayerNormOptions {
  Array weight{};
  Array bias{};
  double eps = 1e-5;
  Array out{};
};

struct RmsNormOptions {
  Array weight{};
  double eps = 1e-6;
  Array out{};
};

/// Undefined for a weight or bias that was not given.
struct NormGradients {
  Array x;
  Array weight;
  Array bias;
};

/// (x - mean(x)) / sqrt(var(x) + eps) * weight + bias.
Array layer_norm(const Array& x, const LayerNormOptions& options = {});
/// x / sqrt(mean(x * x) + eps) * weight.
Array rms_norm(const Array& x, const RmsNormOptions& options = {});

/// `grad` is the gradient of the forward result, and the options are the forward call's, without `out`.
NormGradients layer_norm_backward(const Array& grad, const Array& x, const LayerNormOptions& options = {});
NormGradients rms_norm_backward(const Array& grad, const Array& x, const RmsNormOptions& options = {});

}  // namespace warploom::added
