#pragma once

#include "module.hpp"

namespace warploom::python {

/// What warploom/torch.py builds on.
void bind_tensor_stepper(nb::module_& module);

}  // namespace warploom::python
