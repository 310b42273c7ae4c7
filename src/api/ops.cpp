#include "ops/families.hpp"

namespace warploom::registry {
namespace {

runtime::OpTable& table() {
  // Never destroyed: a user's definition may hold objects whose owner is gone by the time the process exits.
  static runtime::OpTable* const filled = [] {
    auto* table = new runtime::OpTable;
    ops::register_elementwise(*table);
    ops::register_creation(*table);
    ops::register_manipulation(*table);
    ops::register_reduce(*table);
    ops::register_scan(*table);
    ops::register_sort(*table);
    ops::register_softmax(*table);
    ops::register_normalization(*table);
    ops::register_matmul(*table);
    ops::register_linalg(*table);
    ops::register_attention(*table);
    ops::register_rope(*table);
    ops::register_conv(*table);
    ops::register_pool(*table);
    ops::register_fft(*table);
    ops::register_search(*table);
    ops::register_optim(*table);
    ops::register_ode(*table);
    return table;
  }();
  return *filled;
}

}  // namespace

std::vector<std::string> names() { return table().names(); }
const Op& get(std::string_view name) { return table().get(name); }
const Op* find(std::string_view name) { return table().find(name); }
const Op& add(Definition definition) { return table().add(std::move(definition)); }

}  // namespace warploom::registry
