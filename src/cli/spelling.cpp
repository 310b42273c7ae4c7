#include "cli/spelling.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace warploom::cli {
namespace {

std::string plain(std::string_view name) {
  std::string lower = lower_case(trimmed(name));
  std::replace(lower.begin(), lower.end(), '-', '_');
  return lower;
}

}  // namespace

const registry::Op& typed_op(std::string_view name) { return registry::get(plain(name)); }

bool is_switch(std::string_view key) {
  const auto is_it = [name = plain(key)](const registry::Parameter& parameter) {
    return parameter.name == name && parameter.kind == registry::Parameter::Kind::boolean;
  };
  return std::ranges::any_of(registry::names(), [&](const std::string& op) {
    return std::ranges::any_of(registry::get(op).parameters(), is_it);
  });
}

std::string respelled(const registry::Op& op, std::string_view assignment) {
  const std::size_t equals = assignment.find('=');
  if (equals == std::string_view::npos) return std::string(assignment);
  const std::string key = plain(assignment.substr(0, equals));
  const std::string_view value = trimmed(assignment.substr(equals + 1));
  const bool is_word = std::ranges::any_of(op.parameters(), [&](const registry::Parameter& parameter) {
    return parameter.name == key && parameter.kind == registry::Parameter::Kind::string;
  });
  return key + "=" + (is_word ? plain(value) : std::string(value));
}

}  // namespace warploom::cli
