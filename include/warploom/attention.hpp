#pragma once

#include <cstdint>
#include <optional>

#include "warploom/added.hpp"
#include "warploom/array.hpp"

// Scaled dot-product attention. q is [batch, heads, queries, size]; k and v are [batch, key heads, keys, size], where
// the key heads divide the heads. They have one real floating dtype and any strides, and v may have a size of its own.
namespace warploom::added {

/// A query's position is its index plus (the sequence's keys - the queries), so the last query lies at the last key.
struct AttentionOptions {
  /// A query sees no key past its own position.
  bool causal = false;
  /// Of the scores; 1 / sqrt(size) if left out.
  std::optional<double> scale{};
  /// Broadcast to [batch, heads, queries, keys]. A bool is true where a key is seen; a real is added to the score.
  Array mask{};
  /// A query sees only the keys that lie fewer than this many places from its position.
  std::optional<std::int64_t> window{};
  /// [batch] integers: how many keys each sequence has. Those past it never affect a result, even if they are NaN.
  Array lengths{};
};

/// softmax(scale * q @ k.mT + mask) @ v, without ever holding all the scores. A query that sees no key gives zeros.
Array attention(const Array& q, const Array& k, const Array& v, const AttentionOptions& options = {});

struct AttentionResult {
  Array out;
  /// [batch, heads, queries], in float32 or float64: the log of the sum of the exponentials of each query's scores.
  Array lse;
};
AttentionResult attention_with_lse(const Array& q, const Array& k, const Array& v,
                                   const AttentionOptions& options = {});

struct AttentionGradients {
  Array dq, dk, dv;
};
/// `grad` is that of the result, and `out` and `lse` are what `attention_with_lse` gave with the same options.
AttentionGradients attention_backward(const Array& grad, const Array& q, const Array& k, const Array& v,
                                      const Array& out, const Array& lse, const AttentionOptions& options = {});

}  // namespace warploom::added
