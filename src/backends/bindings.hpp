#pragma once

#include <algorithm>

#include "core/shape.hpp"
#include "runtime/driver.hpp"

// How Vulkan and WebGPU give a kernel an array that it cannot reach by its address.
namespace warploom::backends {

/// Bindings start and end at multiples of this, which no device's own alignment exceeds.
inline constexpr std::int64_t binding_alignment = 256;

/// The bytes of an allocation that a binding covers.
struct Window {
  std::int64_t start = 0;
  std::int64_t end = 0;
};

inline Window window_of(const runtime::BoundArgument& array) {
  // An empty view may lie at its allocation's very end.
  const std::int64_t last = std::max<std::int64_t>(array.allocation->bytes - 1, 0);
  const std::int64_t start = std::clamp<std::int64_t>(array.begin, 0, last) / binding_alignment * binding_alignment;
  return {start, round_up(std::max(array.end, start + 1), binding_alignment)};
}

/// In bytes. A view's window is wider than the view by up to the alignment at each end.
constexpr std::int64_t longest_view(std::int64_t longest_binding) {
  return (longest_binding / binding_alignment - 2) * binding_alignment;
}

}  // namespace warploom::backends
