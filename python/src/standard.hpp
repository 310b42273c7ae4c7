#pragma once

#include "module.hpp"

namespace warploom::python {

void bind_standard(nb::module_& module);

}  // namespace warploom::python
