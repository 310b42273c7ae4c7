#include "module.hpp"

namespace warploom::python {

void bind_ode(nb::module_& /*module*/) {}

}  // namespace warploom::python
