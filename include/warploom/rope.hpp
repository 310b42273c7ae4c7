#pragma once

#include "warploom/added.hpp"
#include "warploom/array.hpp"

namespace warploom::added {

struct RopeOptions {
  /// Pair i turns by position * base^(-2i / size).
  double base = 10000;
  /// Pairs are neighbours, as in GPT-J and GGUF files. Otherwise they are half the size apart, as in Hugging Face's
  /// Llama.
  bool interleaved = false;
  /// [size / 2] reals, in place of those that `base` gives.
  Array frequencies{};
  Array out{};
};

/// Rotary position embedding along x's last axis. `positions` broadcast to the other axes; but for x of [batch, heads,
/// tokens, size], positions with two axes are [batch, tokens]. Negated positions undo it, and so give its gradient.
Array rope(const Array& x, const Array& positions, const RopeOptions& options = {});

}  // namespace warploom::added
