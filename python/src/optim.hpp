#pragma once

#include "module.hpp"

namespace warploom::python {

/// What warploom/torch.py builds on.
void bind_tensor_stepper(nb::module_& module);

/// None for an undefined array.
nb::object wrap_optional(const Array& x);

}  // namespace warploom::python
