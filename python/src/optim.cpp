#include "warploom/optim.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <mutex>

#include "exchange.hpp"

namespace warploom::python {
namespace {

using namespace nb::literals;
using optim::Settings;
using optim::StateDict;

/// Without the GIL, nothing else would keep Python's threads to one at a time.
struct Optimizer : optim::Optimizer {
  using optim::Optimizer::Optimizer;
  std::mutex mutex;
};

template <class Work>
auto alone(Optimizer& self, const Work& work) {
  const ReleasedGil released;
  const std::lock_guard lock(self.mutex);
  return work();
}

NamedArrays named_arrays(const nb::dict& arrays) {
  NamedArrays result;
  for (const auto [key, x] : arrays) {
    const std::string name = to_array_name(key);
    result[name] = as_saved(x);
  }
  return result;
}

void step(Optimizer& self, const nb::iterable& grads, nb::handle grad_scale, std::optional<double> max_grad_norm,
          bool skip_nonfinite) {
  const Device device = self.device();
  std::vector<Array> arrays;
  for (const nb::handle x : grads) {
    // A list keeps its digits, since its parameter may be float64.
    arrays.push_back(x.is_none()      ? Array()
                     : is_sequence(x) ? asarray_beside(x, device.info().capabilities.float64, device)
                                      : as_argument(x, {.device = device, .detaches = true}));
  }
  optim::StepOptions options{.max_grad_norm = max_grad_norm, .skip_nonfinite = skip_nonfinite};
  if (!grad_scale.is_none()) {
    const std::optional<Scalar> number = if_scalar(grad_scale);
    options.grad_scale =
        number ? Operand(*number) : Operand(as_argument(grad_scale, {.device = device, .detaches = true}));
  }
  alone(self, [&] { self.step(arrays, options); });
}

void bind_optimizer(nb::module_& module) {
  nb::class_<StateDict>(module, "StateDict")
      .def("__init__",
           [](StateDict* self, const std::string& optimizer, const std::vector<nb::dict>& state,
              const std::vector<Settings>& settings, const std::vector<int>& group_sizes, std::uint32_t seed) {
             std::vector<NamedArrays> arrays;
             for (const nb::dict& entry : state) arrays.push_back(named_arrays(entry));
             new (self) StateDict{optimizer, arrays, settings, group_sizes, seed};
           })
      .def_ro("state", &StateDict::state, nb::rv_policy::copy)
      .def_ro("seed", &StateDict::seed);

  nb::class_<Optimizer>(module, "Optimizer")
      .def(
          "__init__",
          [](Optimizer* self, const std::string& name,
             const std::vector<std::pair<std::vector<Array>, Settings>>& groups, const Settings& defaults,
             bool master_weights, bool stochastic_rounding, std::uint32_t seed,
             const std::optional<dist::Group>& group) {
            std::vector<optim::ParameterGroup> all;
            for (const auto& [params, settings] : groups) all.push_back({params, settings});
            new (self) Optimizer(name, all, defaults,
                                 {master_weights, stochastic_rounding, seed, group.value_or(dist::Group())});
          },
          Waits())
      .def("step", step, "grads"_a, "grad_scale"_a.none(), "max_grad_norm"_a.none(), "skip_nonfinite"_a)
      .def("set_lr", [](Optimizer& self, double lr) { alone(self, [&] { self.set_lr(lr); }); })
      .def("settings",
           [](Optimizer& self, std::size_t group) { return alone(self, [&] { return self.settings().at(group); }); })
      .def("update_settings",
           [](Optimizer& self, int group, const Settings& changes) {
             alone(self, [&] { self.update_settings(group, changes); });
           })
      .def("grad_norm", [](Optimizer& self) { return if_defined(alone(self, [&] { return self.grad_norm(); })); })
      .def("skipped", [](Optimizer& self) { return if_defined(alone(self, [&] { return self.skipped(); })); })
      .def("state_dict", [](Optimizer& self) { return alone(self, [&] { return self.state_dict(); }); })
      .def("load_state_dict",
           [](Optimizer& self, const StateDict& state) { alone(self, [&] { self.load_state_dict(state); }); })
      .def("save",
           [](Optimizer& self, nb::handle path) { alone(self, [&, name = to_path(path)] { self.save(name); }); })
      .def("load",
           [](Optimizer& self, nb::handle path) { alone(self, [&, name = to_path(path)] { self.load(name); }); });
}

}  // namespace

void bind_optim(nb::module_& module) {
  nb::module_ native = module.def_submodule("_optim", "What warploom.optim and warploom.torch are built on.");
  bind_optimizer(native);
  bind_tensor_stepper(native);
}

}  // namespace warploom::python
