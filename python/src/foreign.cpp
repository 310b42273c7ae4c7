#include "foreign.hpp"

#include "core/require.hpp"
#include "core/warning.hpp"
#include "exchange.hpp"
#include "runtime/context.hpp"
#include "runtime/view.hpp"
#include "tensors.hpp"

namespace warploom::python {
namespace {

/// Null unless the module has been imported and has the attribute; otherwise none of its objects can exist.
nb::object if_imported(const char* module, const char* attribute) {
  const nb::handle found = PyDict_GetItemString(PyImport_GetModuleDict(), module);
  return found.is_valid() ? nb::getattr(found, attribute, nb::handle()) : nb::object();
}

bool is_instance(nb::handle object, nb::handle type) {
  return type.is_valid() && PyType_Check(type.ptr()) &&
         PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
}

bool has_masked(nb::handle object, nb::handle masked_array) {
  if (!PyList_Check(object.ptr()) && !PyTuple_Check(object.ptr()))
    return is_instance(object, masked_array) && if_imported("numpy.ma", "is_masked")(object).is(Py_True);
  for (const nb::handle item : object) {
    if (has_masked(item, masked_array)) return true;
  }
  return false;
}

const TensorReader& tensor_reader() {
  // No initializer guards it: a thread that waited there would hold the GIL that the constructor needs.
  static const TensorReader* reader = nullptr;
  if (reader == nullptr) reader = new TensorReader;
  return *reader;
}

}  // namespace

void require_unmasked(nb::handle object) {
  const nb::object masked_array = if_imported("numpy.ma", "MaskedArray");
  require(!masked_array.is_valid() || !has_masked(object, masked_array),
          "asarray: the array has masked elements, and Warploom has no masks; pass x.filled(value) or x.compressed()");
}

bool is_tensor(nb::handle object) { return is_instance(object, if_imported("torch", "Tensor")); }

bool is_tracked(nb::handle object) {
  return is_tensor(object) && object.attr("requires_grad").is(Py_True) &&
         if_imported("torch", "is_grad_enabled")().is(Py_True);
}

void warn_of_lost_gradient(std::string_view op) {
  warn(fmt::format(
      "{}: a tensor requires a gradient, but autograd cannot see this call, so no gradient will flow through it; if "
      "that is intended, pass tensor.detach() or use torch.no_grad()",
      op));
}

namespace {

/// Tells autograd through Python. All that one call writes go together, since an optimizer's step may write thousands.
void report_write(const std::shared_ptr<PyObject>& tensor) {
  using Tensors = std::vector<std::shared_ptr<PyObject>>;
  thread_local std::weak_ptr<Tensors> unreported;
  if (const std::shared_ptr<Tensors> waiting = unreported.lock()) return waiting->push_back(tensor);
  const auto tensors = std::make_shared<Tensors>(1, tensor);
  unreported = tensors;
  run_with_gil([tensors] {
    unreported.reset();
    nb::list list;
    for (const std::shared_ptr<PyObject>& each : *tensors) list.append(nb::handle(each.get()));
    if_imported("torch.autograd.graph", "increment_version")(tensors->size() == 1 ? nb::object(list[0]) : list);
  });
}

}  // namespace

void watch_tensor(const Array& x, nb::handle tensor) {
  const TensorReader& reader = tensor_reader();
  runtime::Storage& storage = *x.view().storage;
  const std::optional<TensorReader::Inner> inner = reader.inner(tensor);
  if (!inner) {
    storage.before_use = [kept = shared_reference(tensor)](bool writes) {
      if (writes) report_write(kept);
    };
    return;
  }
  storage.owner = shared_reference(tensor);
  storage.loan = {reader.memory_word(*inner), *reader.memory_word(*inner), reader.version_records(*inner)};
  storage.before_use = [tensor = *inner, has_version = !tensor.attr("is_inference")().is(Py_True)](bool writes) {
    if (writes && has_version) tensor_reader().increment_version(tensor);
  };
}

}  // namespace warploom::python
