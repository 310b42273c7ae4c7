#pragma once

#include <string>
#include <string_view>

#include "warploom/registry.hpp"

// The command line takes names in any letter case. It can, since all of its ops are the library's own.
namespace warploom::cli {

/// Throws as `registry::get` does.
const registry::Op& typed_op(std::string_view name);

/// Whether an op has a parameter of this name that is true or false, and so needs no value.
bool is_switch(std::string_view key);

/// KEY=VALUE as the op spells it: "Metric = L2" is "metric=l2". File names stay as they are.
std::string respelled(const registry::Op& op, std::string_view assignment);

}  // namespace warploom::cli
