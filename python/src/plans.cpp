#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "module.hpp"
#include "scope.hpp"
#include "warploom/specialize.hpp"

namespace warploom::python {

void bind_plans(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<PlanChoice>(module, "PlanChoice", "A decision that an op took: its variant, or a number such as a tile.")
      .def_ro("name", &PlanChoice::name)
      .def_ro("value", &PlanChoice::value)
      .def_ro("candidates", &PlanChoice::candidates)
      .def("__repr__", [](const PlanChoice& self) {
        return nb::str("<{}={} of {}>").format(self.name, self.value, self.candidates);
      });
  nb::class_<PlannedArgument>(module, "PlannedArgument", "What one of a kernel's parameters was given.")
      .def_ro("name", &PlannedArgument::name)
      .def_prop_ro("kind",
                   [](const PlannedArgument& self) {
                     constexpr const char* kinds[] = {"input", "output", "number", "tensor_map"};
                     return kinds[static_cast<int>(self.kind)];
                   })
      .def_ro("dtype", &PlannedArgument::dtype)
      .def_ro("value", &PlannedArgument::value)
      .def_ro("shape", &PlannedArgument::shape)
      .def_ro("strides", &PlannedArgument::strides)
      .def_ro("buffer", &PlannedArgument::buffer)
      .def_ro("offset", &PlannedArgument::offset);
  nb::class_<PlannedLaunch>(module, "PlannedLaunch", "One launch, with its kernel's source.")
      .def_ro("kernel", &PlannedLaunch::kernel)
      .def_ro("workgroups", &PlannedLaunch::workgroups)
      .def_ro("workgroup_size", &PlannedLaunch::workgroup_size)
      .def_ro("cluster_size", &PlannedLaunch::cluster_size)
      .def_ro("shared_bytes", &PlannedLaunch::shared_bytes)
      .def_ro("source", &PlannedLaunch::source)
      .def_ro("arguments", &PlannedLaunch::arguments)
      .def("__repr__", [](const PlannedLaunch& self) {
        return nb::str("<{}: {} workgroups of {}, clusters of {}, {} shared bytes>")
            .format(self.kernel, self.workgroups, self.workgroup_size, self.cluster_size, self.shared_bytes);
      });
  nb::class_<Plan>(module, "Plan", "What some calls chose and launched.")
      .def_ro("choices", &Plan::choices)
      .def_ro("launches", &Plan::launches)
      .def("__str__", [](const Plan& self) { return to_string(self); })
      .def("__repr__", [](const Plan& self) {
        return nb::str("Plan(choices={}, launches={})").format(self.choices, self.launches);
      });

  module.def(
      "observe_plan", [](const nb::callable& calls) { return observe_plan([&] { calls(); }); }, "calls"_a,
      "Runs `calls()` and returns what it chose and launched.");
  module.def(
      "explain",
      [](const nb::object& op, const nb::args& args, const nb::kwargs& kwargs) {
        const nb::object function =
            nb::isinstance<nb::str>(op) ? nb::cast(&registry::get(nb::str(op).c_str()), nb::rv_policy::reference) : op;
        return explain([&] { function(*args, **kwargs); });
      },
      "op"_a, "args"_a, "kwargs"_a,
      "What `op(*args, **kwargs)` would choose and launch; nothing runs. `op` is a function, or an op's name.");
  module.def(
      "forced_plan",
      [](const nb::typed<nb::dict, std::string, nb::object>& choices) {
        ForcedPlan::Choices texts;
        for (const auto [name, value] : choices) {
          const nb::object plain = PyBool_Check(value.ptr()) ? nb::int_(value.is(Py_True) ? 1 : 0) : nb::borrow(value);
          texts.emplace_back(nb::str(name).c_str(), nb::str(plain).c_str());
        }
        return Scope{[texts] { return std::make_shared<ForcedPlan>(texts); }};
      },
      "choices"_a, "Inside `with`, this thread's ops take these choices: {\"matmul\": \"portable\"}.");
  module.def("offline_device", offline_device, "target"_a,
             "A device on which ops plan and print their kernels, but run nothing: \"cuda:sm_90a\", \"wgsl\".");
  module.def("compile_offline", compile_offline, "device"_a, "source"_a, Waits(),
             "Compiles source for an offline device with the vendor's run-time compiler, and returns its log.");
}

}  // namespace warploom::python
