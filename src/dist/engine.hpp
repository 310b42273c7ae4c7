#pragma once

#include <cstdint>

#include "warploom/array.hpp"

namespace warploom::dist {

enum class Reduction : std::uint8_t { sum, mean, min, max };

/// Moves contiguous arrays between ranks, in order with the device's other work. The ranks have agreed on the call.
class Engine {
 public:
  virtual ~Engine() = default;
  /// x is int32, uint32, int64, uint64, float32 or float64.
  virtual void all_reduce(const Array& x, Reduction reduction) = 0;
  virtual void broadcast(const Array& x, int root) = 0;
  /// x is this rank's row of the result.
  virtual void all_gather(const Array& x, const Array& result) = 0;
};

}  // namespace warploom::dist
