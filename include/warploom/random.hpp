#pragma once

#include <cstdint>
#include <optional>

#include "warploom/array.hpp"
#include "warploom/operand.hpp"

// Random arrays. Each element depends only on the seed and its row-major position, so a seed gives the same numbers on
// every device (`normal` within rounding). Without a seed, each call draws a new one from the system.
namespace warploom::random {

struct UniformOptions {
  std::optional<std::int64_t> seed{};
  double low = 0;
  double high = 1;
  std::optional<DType> dtype{};
  OptionalDevice device{};
  Array out{};
};

/// In [low, high); for a complex dtype, each part is. float32 by default.
Array uniform(const Shape& shape, const UniformOptions& options = {});

struct NormalOptions {
  std::optional<std::int64_t> seed{};
  double mean = 0;
  double std = 1;
  std::optional<DType> dtype{};
  OptionalDevice device{};
  Array out{};
};

/// A complex dtype shares the variance equally between its parts. float32 by default.
Array normal(const Shape& shape, const NormalOptions& options = {});

struct IntegersOptions {
  std::optional<std::int64_t> seed{};
  std::optional<DType> dtype{};
  OptionalDevice device{};
  Array out{};
};

/// In [low, high). int64 by default.
Array integers(const Shape& shape, std::int64_t low, std::int64_t high, const IntegersOptions& options = {});

struct CategoricalOptions {
  /// Divides the logits. 0 takes the greatest.
  double temperature = 1;
  /// Only the k greatest logits take part, and any that equal the last of them.
  std::optional<std::int64_t> top_k{};
  /// Of those, likewise only the fewest whose probabilities add up to this.
  std::optional<double> top_p{};
  /// An integer, or an array of one, which a captured call reads anew at each replay.
  std::optional<Operand> seed{};
};

/// For each row along the last axis, an int64 index that is drawn with the probabilities softmax(logits).
Array categorical(const Array& logits, const CategoricalOptions& options = {});

}  // namespace warploom::random
