#include "runtime/op_table.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "core/text.hpp"

namespace warploom::runtime {
namespace {

std::string_view without_module(std::string_view name) { return name.substr(name.rfind('.') + 1); }

/// In lower case, and as we spell what other kernel libraries call it.
std::string usual_spelling(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> aliases[] = {{"memcpy", "copy"},
                                                                       {"memset", "fill"},
                                                                       {"sub", "subtract"},
                                                                       {"mul", "multiply"},
                                                                       {"div", "divide"},
                                                                       {"neg", "negative"},
                                                                       {"transpose", "matrix_transpose"},
                                                                       {"rk4_stage1", "rk4_stage"},
                                                                       {"rk4_stage2", "rk4_stage"},
                                                                       {"rk4_stage3", "rk4_stage"},
                                                                       {"rk4_stage4", "rk4_stage"}};
  constexpr std::string_view reduction = "reduce_", optimizer = "_optimizer";
  std::string lower = lower_case(name);
  if (lower.starts_with(reduction)) lower.erase(0, reduction.size());
  if (lower.ends_with(optimizer)) lower.resize(lower.size() - optimizer.size());
  for (const auto& [alias, own] : aliases) {
    if (lower == alias) return std::string(own);
  }
  return lower;
}

}  // namespace

const registry::Op& OpTable::add(registry::Definition definition) {
  registry::Op op(std::move(definition));
  const std::string name = op.name();
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = ops_.try_emplace(name, std::move(op));
  require(is_new, "registry: there is already an op named '{}'", name);
  return entry->second;
}

const registry::Op& OpTable::get(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  if (const auto found = ops_.find(name); found != ops_.end()) return found->second;
  for (const auto& [known, op] : ops_) {
    if (without_module(known) == name) return op;
  }
  for (const std::string& wanted : {lower_case(name), usual_spelling(name)}) {
    for (const auto& [known, op] : ops_) {
      if (const std::string lower = lower_case(known); lower == wanted || without_module(lower) == wanted) return op;
    }
  }
  const auto nearest = std::ranges::min_element(
      ops_, {}, [&](const auto& entry) { return edit_distance(without_module(name), without_module(entry.first)); });
  fail<KernelNotFound>("there is no op named '{}'; did you mean '{}'?", name, nearest->first);
}

const registry::Op* OpTable::find(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  const auto found = ops_.find(name);
  return found == ops_.end() ? nullptr : &found->second;
}

std::vector<std::string> OpTable::names() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  for (const auto& entry : ops_) names.push_back(entry.first);
  return names;
}

}  // namespace warploom::runtime
