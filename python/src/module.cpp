#include "module.hpp"

#include "kernel.hpp"

NB_MODULE(_core, module) {
  using namespace warploom::python;
  // Arrays that are alive when the interpreter exits are no fault.
  nb::set_leak_warnings(false);

  // Classes, functions and submodules take their names from the module's, and users know them under the package's.
  const nb::object own_name = module.attr("__name__");
  module.attr("__name__") = "warploom";
  module.attr("__version__") = WARPLOOM_VERSION;

  watch_forks_and_exit();
  bind_errors(module);
  bind_dtypes(module);
  bind_devices(module);
  bind_array(module);
  bind_plans(module);
  bind_capture(module);
  bind_ops(module);
  bind_standard(module);
  bind_io(module);
  bind_quant(module);
  bind_fuse(module);
  bind_kernel(module);
  bind_optim(module);
  bind_dist(module);
  bind_search(module);
  bind_ode(module);

  module.attr("__name__") = own_name;
}
