#pragma once

#include "module.hpp"

namespace warploom::python {

/// What warploom/torch.py builds on.
void bind_tensor_stepper(nb::module_& module);

inline std::optional<Array> if_defined(const Array& x) { return x.defined() ? std::optional(x) : std::nullopt; }

}  // namespace warploom::python
