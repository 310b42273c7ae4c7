#pragma once

#include <functional>

#include "warploom/normalization.hpp"

namespace warploom::ops::normalizing {

/// A call that runs the forward pass in vector code. It is empty unless the device is cpu and the arrays are dense
/// float32.
std::function<void()> on_host(const Array& x, const LayerNormOptions& options, bool is_centred, const Array& out);

}  // namespace warploom::ops::normalizing
