// Each op in the registry becomes a Python function, and `wl.registry` describes them.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "calls.hpp"
#include "epilogue.hpp"
#include "registry.hpp"
#include "runtime/signature.hpp"

namespace warploom::python {
namespace {

using namespace nb::literals;
using registry::Op;
using registry::Parameter;

/// What CPython needs to be kept for as long as a built-in function exists: for good.
struct Function {
  std::string name;
  std::string doc;
  PyMethodDef method{};
};

/// A built-in function finds its op in the state of a module of its own; any other `self` would make it a method.
PyModuleDef holder = {PyModuleDef_HEAD_INIT, "warploom", nullptr, sizeof(const Op*)};

template <bool HasEpilogue>
PyObject* call(PyObject* self, PyObject* const* arguments, Py_ssize_t positional, PyObject* keywords) noexcept {
  try {
    const Op& op = **static_cast<const Op**>(PyModule_GetState(self));
    if constexpr (HasEpilogue) return call_with_epilogue(op, arguments, positional, keywords).release().ptr();
    return call_op(op, arguments, positional, keywords).release().ptr();
  } catch (...) {
    raise_current_exception();
    return nullptr;
  }
}

nb::object default_of(const Parameter& parameter) {
  const registry::Value& value = parameter.default_value;
  if (const auto* dtype = std::get_if<DType>(&value)) return nb::cast(to_string(*dtype));
  if (const auto* device = std::get_if<Device>(&value)) return nb::cast(device->str());
  return wrap_value(value);
}

/// Starts with the line from which `inspect.signature` reads the parameters; their defaults must be literals.
std::string docstring(const Op& op, const std::string& name) {
  std::string parameters;
  bool starred = false;
  for (const Parameter& parameter : op.parameters()) {
    if (!parameters.empty()) parameters += ", ";
    if (parameter.keyword_only && !std::exchange(starred, true)) parameters += "*, ";
    parameters += parameter.name;
    if (parameter.required) continue;
    const std::string literal = nb::repr(default_of(parameter)).c_str();
    parameters += "=" + (literal == "inf" ? "1e999" : literal == "-inf" ? "-1e999" : literal);
  }
  return name + "(" + parameters.append(epilogue_keywords(op)) + ")\n--\n\n" + op.definition().summary;
}

nb::object make_function(const Op& op, nb::handle module_name) {
  const std::string name = op.name().substr(op.name().rfind('.') + 1);
  auto* const function = new Function{name, docstring(op, name)};
  const auto entry = epilogue_keywords(op).empty() ? &call<false> : &call<true>;
  function->method = {function->name.c_str(), reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(entry)),
                      METH_FASTCALL | METH_KEYWORDS, function->doc.c_str()};
  const nb::object self = nb::steal(PyModule_Create(&holder));
  if (!self.is_valid()) throw nb::python_error();
  *static_cast<const Op**>(PyModule_GetState(self.ptr())) = &op;
  return nb::steal(PyCFunction_NewEx(&function->method, self.ptr(), module_name.ptr()));
}

void bind_functions(nb::module_& module) {
  for (const std::string& name : registry::names()) {
    if (!registry::get(name).definition().is_function) continue;
    const std::size_t dot = name.rfind('.');
    const nb::module_ home = dot == std::string::npos ? module : module.def_submodule(name.substr(0, dot).c_str());
    const char* const own_name = name.c_str() + (dot + 1);
    if (!nb::hasattr(home, own_name)) home.attr(own_name) = make_function(registry::get(name), home.attr("__name__"));
  }
  module.attr("fft").attr("__doc__") = "Fourier transforms and convolution, of any length.";
  module.attr("linalg").attr("__doc__") = "Linear algebra on the last two axes; the others are a batch.";
  module.attr("random").attr("__doc__") = "Random numbers that depend only on a seed, the same on every device.";
}

void bind_registry(nb::module_& module) {
  nb::class_<Parameter>(module, "Parameter", "One parameter of an op.")
      .def_ro("name", &Parameter::name)
      .def_ro("keyword_only", &Parameter::keyword_only)
      .def_ro("required", &Parameter::required)
      .def_prop_ro("default", default_of)
      .def_prop_ro("kind", [](const Parameter& self) { return std::string(registry::kind_name(self)); });
  nb::class_<Op> op(module, "Op", "An op that can be called by name.");
  op.def_prop_ro("name", &Op::name)
      .def_prop_ro("signature", [](const Op& self) { return self.definition().signature; })
      .def_prop_ro("summary", [](const Op& self) { return self.definition().summary; })
      .def_prop_ro("example", [](const Op& self) { return self.definition().example; })
      .def_prop_ro("is_function", [](const Op& self) { return self.definition().is_function; })
      .def_prop_ro("parameters", &Op::parameters, nb::rv_policy::copy)
      .def_prop_ro("result_names", &Op::result_names)
      .def("__repr__", [](const Op& self) { return "<op " + self.name() + "(" + self.definition().signature + ")>"; })
      .def("__call__", [](const Op& self, const nb::args& positional, const nb::kwargs& keywords) {
        std::vector<PyObject*> all;
        for (const nb::handle value : positional) all.push_back(value.ptr());
        for (const auto& [name, value] : keywords) all.push_back(value.ptr());
        return call_op(self, all.data(), positional.size(), nb::tuple(keywords.keys()).ptr());
      });
  bind_specialization(module, op);
  module.def("names", registry::names, "The names of all ops, sorted.");
  module.def("get", registry::get, "name"_a, nb::rv_policy::reference,
             "The op of that name; its submodule may be left off. An unknown name suggests the nearest.");
}

}  // namespace

void bind_ops(nb::module_& module) {
  bind_functions(module);
  bind_methods(module);
  nb::module_ registry = module.def_submodule("registry", "Ops by name.");
  bind_registry(registry);
  bind_trials(module);
  bind_user_kernels(module, registry);
}

}  // namespace warploom::python
