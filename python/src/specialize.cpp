// Problems: specialising an op for one, and tuning it.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "core/require.hpp"
#include "exchange.hpp"
#include "registry.hpp"
#include "warploom/tune.hpp"

namespace warploom::python {
namespace {

using namespace nb::literals;
using registry::ArrayForm;
using registry::Metadata;
using registry::Op;
using registry::Problem;
using registry::Specialization;
using registry::TargetMetadata;
using Kind = registry::Parameter::Kind;

ArrayForm to_form(const Op& op, nb::handle object) {
  if (const Array* array = if_array(object)) return {array->shape(), array->dtype()};
  if (nb::isinstance<nb::str>(object)) return registry::parse_form(nb::str(object).c_str());
  const std::optional<Dims> shape = if_dims(object);
  require<ArgumentTypeError>(shape.has_value(), "{}: a shape is a tuple, an array or a string like '64:int32', not {}",
                             op.name(), nb::repr(object).c_str());
  return *shape;
}

void add_keyword(const Op& op, Problem& problem, const std::string& name, nb::handle object) {
  if (name == "dtype") {
    problem.dtype = if_dtype(object);
    require<ArgumentTypeError>(problem.dtype.has_value(), "{}: {} is not a dtype", op.name(), nb::repr(object).c_str());
  } else if (name == "device") {
    problem.device = to_device(object);
  } else if (name == "target") {
    problem.device = offline_device(nb::str(object).c_str());
  } else if (name == "shapes") {
    for (const nb::handle item : object) problem.shapes.push_back(to_form(op, item));
  } else if (const Kind kind = op.parameters()[op.position(name)].kind;
             kind == Kind::array || kind == Kind::arrays || (kind == Kind::operand && !if_scalar(object))) {
    problem.shapes.push_back(to_form(op, object));
    problem.shapes.back().parameter = name;
  } else {
    problem.parameters.emplace_back(name, to_value(op, name, object));
  }
}

Problem to_problem(const Op& op, const nb::kwargs& keywords) {
  Problem problem;
  for (const auto [name, object] : keywords) {
    if (!object.is_none()) add_keyword(op, problem, nb::str(name).c_str(), object);
  }
  return problem;
}

nb::dict to_dict(const ForcedPlan::Choices& choices) {
  nb::dict dict;
  for (const auto& [name, value] : choices) dict[name.c_str()] = value;
  return dict;
}

/// The arrays among what a function returned.
std::vector<Array> arrays_in(const nb::object& result) {
  std::vector<Array> arrays;
  for (const nb::handle each : nb::isinstance<nb::tuple>(result) ? nb::tuple(result) : nb::make_tuple(result)) {
    if (const Array* array = if_array(each)) arrays.push_back(*array);
  }
  return arrays;
}

TuneResult tune_function(const nb::callable& function, const nb::args& args, double seconds, bool store,
                         const nb::kwargs& keywords) {
  const nb::object ours = nb::module_::import_("warploom").attr("Error");
  bool is_searching = false;
  const auto call = [&] {
    const AcquiredGil gil;
    try {
      return arrays_in(function(*args, **keywords));
    } catch (const nb::python_error& error) {
      // The search drops a plan that fails, and knows that by the C++ exception.
      if (is_searching && error.matches(ours)) throw Error(nb::str(error.value()).c_str());
      throw;
    }
  };
  return without_gil([&] { return tune_call(call, {seconds, store, [&](std::string_view) { is_searching = true; }}); });
}

void bind_metadata(nb::module_& module) {
  nb::class_<TargetMetadata>(module, "TargetMetadata", "What an op launches on one target. Sizes are the greatest.")
      .def_ro("target", &TargetMetadata::target)
      .def_ro("unsupported", &TargetMetadata::unsupported, "Why the target cannot do the problem; empty if it can.")
      .def_ro("kernels", &TargetMetadata::kernels)
      .def_ro("workgroup_size", &TargetMetadata::workgroup_size)
      .def_ro("shared_bytes", &TargetMetadata::shared_bytes)
      .def_ro("uses_tensor_cores", &TargetMetadata::uses_tensor_cores)
      .def_ro("choices", &TargetMetadata::choices)
      .def("__repr__", [](const TargetMetadata& self) {
        if (!self.unsupported.empty()) return nb::str("<{}: {}>").format(self.target, self.unsupported);
        return nb::str("<{}: {}, {} threads, {} shared bytes{}>")
            .format(self.target, self.kernels, self.workgroup_size, self.shared_bytes,
                    self.uses_tensor_cores ? ", tensor cores" : "");
      });
  nb::class_<Metadata, TargetMetadata>(module, "Metadata", "For the problem's device, and in `targets` for each.")
      .def_prop_ro("bound", [](const Metadata& self) { return to_string(self.bound); })
      .def_prop_ro("targets", [](const Metadata& self) {
        nb::typed<nb::dict, std::string, TargetMetadata> targets;
        for (const TargetMetadata& target : self.targets)
          targets[target.target.c_str()] = nb::cast(target, nb::rv_policy::copy);
        return targets;
      });
}

}  // namespace

void bind_specialization(nb::module_& module, nb::class_<Op>& op) {
  bind_metadata(module);
  nb::class_<Specialization>(module, "Specialization", "An op's kernels for one problem.")
      .def_prop_ro("metadata", [](const Specialization& self) { return without_gil([&] { return self.metadata(); }); })
      .def("plan", &Specialization::plan, "target"_a = "", Waits(),
           "The choices and launches. Each launch's source compiles alone.")
      .def("source", &Specialization::source, "target"_a = "", Waits(),
           "Each launch's source for cuda, hip, vulkan, opencl, wgsl or metal, headed by its grid, buffers and "
           "arguments.");
  op.def_prop_ro("metadata", [](const Op& self) { return without_gil([&] { return self.metadata(); }); })
      .def("source", &Op::source, "target"_a, Waits(), "The source of a typical call; see `specialize`.")
      .def(
          "specialize",
          [](const Op& self, const nb::kwargs& keywords) {
            const Problem problem = to_problem(self, keywords);
            return without_gil([&] { return self.specialize(problem); });
          },
          "The kernels for `dtype`, `shapes` and the op's own keywords; what is left out is typical. The problem is "
          "tried on `target` (cuda by default) or `device`, and raises as a call would.")
      .def(
          "can_specialize",
          [](const Op& self, const nb::kwargs& keywords) {
            const Problem problem = to_problem(self, keywords);
            return without_gil([&] { return self.can_specialize(problem); });
          },
          "Whether `specialize` would take this problem.");
}

void bind_trials(nb::module_& module) {
  nb::class_<TuneResult>(module, "TuneResult", "`choices` is empty if nothing was clearly faster than the default.")
      .def_ro("call", &TuneResult::call)
      .def_prop_ro("choices", [](const TuneResult& self) { return to_dict(self.choices); })
      .def_ro("default_seconds", &TuneResult::default_seconds)
      .def_ro("tuned_seconds", &TuneResult::tuned_seconds)
      .def_ro("plans_tried", &TuneResult::plans_tried)
      .def_ro("dropped", &TuneResult::dropped)
      .def("__repr__", [](const TuneResult& self) {
        return nb::str("<{}: {:.3g} s -> {:.3g} s with {}>")
            .format(self.call, self.default_seconds, self.tuned_seconds, to_dict(self.choices));
      });
  module.def(
      "tune",
      [](std::string_view name, double seconds, bool store, const nb::kwargs& keywords) {
        const Op& op = registry::get(name);
        const Problem problem = to_problem(op, keywords);
        return without_gil([&] { return tune(op, problem, {seconds, store}); });
      },
      "op"_a, "seconds"_a = TuneOptions().seconds, "store"_a = true, "problem"_a,
      "Finds the op's fastest plan on a device, and stores it for calls like this one. The problem is given as to "
      "`Op.specialize`.");
  module.def("tune", tune_function, "function"_a, "args"_a, "seconds"_a = TuneOptions().seconds, "store"_a = true,
             "kwargs"_a,
             "The same for `function(*args, **kwargs)`: a fused function, its `vjp`, or an op with arrays of your own. "
             "It is called many times, so it must not change its arguments.");
  module.def("clear_tuning", clear_tuning, "Forgets every device's tuned plans, here and on the disk.");
}

}  // namespace warploom::python
