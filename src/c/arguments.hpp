#pragma once

#include <map>

#include "c/boundary.hpp"
#include "warploom/operand.hpp"
#include "warploom/registry.hpp"

// From warploom_argument to the registry's values.
namespace warploom::c {

/// Checks names and kinds against the op's signature.
registry::Call call_of(const registry::Op& op, const warploom_argument* arguments, std::size_t count);

/// Stands for a function that is not in the table of ops, so that `call_of` can read its options. It is never freed.
const registry::Op& options_of(std::string name, std::string signature);

/// For a function whose keywords are not a fixed list. Each argument needs a name of its own.
std::map<std::string, registry::Value> keywords_of(std::string_view op, const warploom_argument* arguments,
                                                   std::size_t count);

}  // namespace warploom::c
