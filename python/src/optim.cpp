#include "module.hpp"

namespace warploom::python {

void bind_optim(nb::module_& /*module*/) {}

}  // namespace warploom::python
