#pragma once

#include "module.hpp"
#include "warploom/optim.hpp"

namespace warploom::python {

/// What warploom/torch.py builds on.
void bind_tensor_stepper(nb::module_& module);

/// `grad_scale` is None, a number or an array.
optim::StepOptions step_options(nb::handle grad_scale, std::optional<double> max_grad_norm, bool skip_nonfinite,
                                Device device);
/// None for an undefined array.
nb::object wrap_optional(const Array& x);

}  // namespace warploom::python
