#pragma once

#include "warploom/registry.hpp"

namespace warploom::registry {

/// Whether the signature lets a word stand in place of this parameter's numbers: "padding: ints | str = 0".
bool takes_word(const Op& op, const Parameter& parameter);

/// Whether the number of results depends on the call: "-> *parts". Such results have no names.
bool gives_list(const Op& op);

}  // namespace warploom::registry
