#pragma once

#include "warploom/registry.hpp"

namespace warploom::registry {

/// Whether a parameter is where the op writes its result. An op with several results may require an `out` as an input,
/// as a gradient does the result of its forward pass.
inline bool is_destination(const Op& op, const Parameter& parameter) {
  return parameter.name == "out" && (!parameter.required || op.result_names().empty());
}

}  // namespace warploom::registry
