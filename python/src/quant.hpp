#pragma once

#include "module.hpp"

namespace warploom::python {

/// `wl.quant`, and `wl.load_dict`, which may give its arrays.
void bind_quant(nb::module_& module);

}  // namespace warploom::python
