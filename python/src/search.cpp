#include "module.hpp"

namespace warploom::python {

void bind_search(nb::module_& /*module*/) {}

}  // namespace warploom::python
