#pragma once

#include "module.hpp"

namespace warploom::python {

void bind_capture(nb::module_& module);

}  // namespace warploom::python
