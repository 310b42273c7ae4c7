#include "module.hpp"

namespace warploom::python {

void bind_dist(nb::module_& /*module*/) {}

}  // namespace warploom::python
