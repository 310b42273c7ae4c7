#pragma once

#include "warploom/registry.hpp"

namespace warploom::registry {

/// As in a signature: "array", "int".
std::string_view kind_name(const Parameter& parameter);

/// Whether None is its default, or the signature allows it: "axis: int | None = 0".
bool takes_none(const Op& op, const Parameter& parameter);

/// Whether the signature lets a word stand in place of this parameter's numbers: "padding: ints | str = 0".
bool takes_word(const Op& op, const Parameter& parameter);

/// Whether the number of results depends on the call: "-> *parts". Such results have no names.
bool gives_list(const Op& op);

}  // namespace warploom::registry
