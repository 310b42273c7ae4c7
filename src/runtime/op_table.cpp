#include "runtime/op_table.hpp"

#include <algorithm>
#include <cctype>
#include <numeric>

#include "core/require.hpp"

namespace warploom::runtime {
namespace {

std::string_view without_module(std::string_view name) { return name.substr(name.rfind('.') + 1); }

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < b.size(); ++j) {
      const bool differs = std::tolower(static_cast<unsigned char>(letter)) != b[j];
      const std::size_t best = std::min({diagonal + (differs ? 1 : 0), row[j] + 1, row[j + 1] + 1});
      diagonal = row[j + 1];
      row[j + 1] = best;
    }
  }
  return row.back();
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
  constexpr std::size_t longest_compared = 64;
  std::string_view nearest;
  std::size_t least = std::string::npos;
  for (const auto& [known, op] : ops_) {
    if (without_module(known) == name) return op;
    const std::size_t distance = edit_distance(without_module(name).substr(0, longest_compared), without_module(known));
    if (distance < least) nearest = known;
    least = std::min(least, distance);
  }
  fail<KernelNotFound>("there is no op named '{}'; did you mean '{}'?", name, nearest);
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
