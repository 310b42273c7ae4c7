#pragma once

#include "module.hpp"
#include "warploom/registry.hpp"

// What the bindings of the registry share.
namespace warploom::python {

/// Converts one argument as a call of the op would.
registry::Value to_value(const registry::Op& op, std::string_view parameter, nb::handle object);
nb::object wrap_value(const registry::Value& value);

void bind_specialization(nb::module_& registry, nb::class_<registry::Op>& op);
void bind_methods(nb::module_& module);
void bind_trials(nb::module_& module);
void bind_user_kernels(nb::module_& module, nb::module_& registry);

}  // namespace warploom::python
