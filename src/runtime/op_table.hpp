#pragma once

#include <map>
#include <mutex>
#include <string>

#include "warploom/registry.hpp"

namespace warploom::runtime {

/// The ops that can be called by name. It starts empty; api/ops.cpp has each family fill it.
class OpTable {
 public:
  /// Refuses a name that is taken.
  const registry::Op& add(registry::Definition definition);
  const registry::Op& get(std::string_view name) const;
  const registry::Op* find(std::string_view name) const;
  std::vector<std::string> names() const;

 private:
  mutable std::mutex mutex_;
  std::map<std::string, registry::Op, std::less<>> ops_;
};

}  // namespace warploom::runtime
