#pragma once

#include "module.hpp"

namespace warploom::python {

/// Adds to the submodule `search`.
void bind_kmeans(nb::module_& search);

}  // namespace warploom::python
