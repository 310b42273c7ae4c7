#include "stable_abi.hpp"

namespace warploom::python {

namespace nb = nanobind;

#ifdef Py_LIMITED_API

std::string name_of_type(nb::handle object) {
  const std::string module = nb::str(nb::getattr(object.type(), "__module__", nb::str("builtins"))).c_str();
  const std::string name = nb::steal<nb::str>(PyType_GetName(Py_TYPE(object.ptr()))).c_str();
  return module == "builtins" ? name : module + "." + name;
}

// From Python 3.12 on, a thread has a current state just while it holds the GIL.
bool holds_gil() { return PyThreadState_GetDict() != nullptr; }

nb::object instance_method(nb::handle function) {
  struct Method {
    nb::handle function;  // its module keeps it alive
  };
  static const nb::handle bind = nb::object(nb::module_::import_("types").attr("MethodType")).release();
  [[maybe_unused]] static const nb::handle type =
      nb::class_<Method>(nb::handle(), "instancemethod")
          .def_ro("__func__", &Method::function)
          .def(
              "__get__",
              [](const Method& self, nb::handle instance, nb::handle /*owner*/) {
                return instance.is_none() ? nb::borrow(self.function) : bind(self.function, instance);
              },
              nb::arg().none(), nb::arg().none() = nb::none())
          .release();
  return nb::cast(Method{function});
}

#else

std::string name_of_type(nb::handle object) { return Py_TYPE(object.ptr())->tp_name; }

bool holds_gil() { return PyGILState_Check() != 0; }

nb::object instance_method(nb::handle function) { return nb::steal(PyInstanceMethod_New(function.ptr())); }

#endif

}  // namespace warploom::python
