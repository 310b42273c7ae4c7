#include "module.hpp"

namespace warploom::python {

void bind_fuse(nb::module_& /*module*/) {}

}  // namespace warploom::python
