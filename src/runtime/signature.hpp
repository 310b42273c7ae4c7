#pragma once

#include "warploom/registry.hpp"

namespace warploom::registry {

/// Whether the signature lets a word stand in place of this parameter's numbers: "padding: ints | str = 0".
bool takes_word(const Op& op, const Parameter& parameter);

}  // namespace warploom::registry
