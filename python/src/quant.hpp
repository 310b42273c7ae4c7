#pragma once

#include "module.hpp"

namespace warploom::python {

void bind_quant(nb::module_& module);

}  // namespace warploom::python
