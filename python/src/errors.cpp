#include <cerrno>
#include <cstring>
#include <new>

#include "core/warning.hpp"
#include "module.hpp"

namespace warploom::python {
namespace {

template <class E>
nb::handle python_class;

template <class E>
void add_class(nb::module_& module, const char* name, nb::handle bases, const char* doc) {
  const std::string full_name = std::string("warploom.") + name;
  python_class<E> = PyErr_NewExceptionWithDoc(full_name.c_str(), doc, bases.ptr(), nullptr);
  if (!python_class<E>) throw nb::python_error();
  module.attr(name) = python_class<E>;
}

/// Messages quote file names and file contents, which need not be UTF-8.
nb::object text(std::string_view bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "backslashreplace"));
}

template <class... Kinds>
nb::handle class_of(const Error& error) {
  nb::handle found = python_class<Error>;
  (void)((dynamic_cast<const Kinds*>(&error) != nullptr && (found = python_class<Kinds>, true)) || ...);
  return found;
}

void raise(const Error& error) {
  const nb::handle kind = class_of<ArgumentTypeError, IndexOutOfRange, InvalidArgument, KernelNotFound, Unsupported,
                                   OutOfMemory, DeviceError, FileNotFound, FileError, CompileError>(error);
  const nb::object instance = kind(text(error.what()));
  if (const auto* compile = dynamic_cast<const CompileError*>(&error)) {
    instance.attr("log") = text(compile->log());
    instance.attr("source") = text(compile->source());
  }
  if (kind.is(python_class<FileNotFound>)) instance.attr("errno") = ENOENT;
  PyErr_SetObject(kind.ptr(), instance.ptr());
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    // On Ctrl-C, PoCL's compiler deletes its own files and fails. The interrupt is the error to report.
    if (PyErr_CheckSignals() == 0) raise(error);
  }
}

/// Stands for the category of warnings in `python_class`.
struct Warning {};

bool warn_in_python(const std::string& message) {
  return run_with_gil(
      [message] { nb::module_::import_("warnings").attr("warn")(text(message), python_class<Warning>); });
}

}  // namespace

void raise_current_exception() noexcept {
  // A bound function that rethrows lets nanobind apply all of its translations, ours among them.
  static const nb::handle rethrow = nb::cpp_function([](const nb::capsule& exception) {
                                      std::rethrow_exception(*static_cast<std::exception_ptr*>(exception.data()));
                                    }).release();
  std::exception_ptr exception = std::current_exception();
  PyObject_CallFunctionObjArgs(rethrow.ptr(), nb::capsule(&exception).ptr(), nullptr);
}

void bind_errors(nb::module_& module) {
  const auto both = [](nb::handle ours, PyObject* builtin) { return nb::make_tuple(ours, nb::handle(builtin)); };
  add_class<Error>(module, "Error", PyExc_Exception, "The base of Warploom's errors. The device stays usable.");
  const nb::handle base = python_class<Error>;
  add_class<InvalidArgument>(module, "InvalidArgument", both(base, PyExc_ValueError), "An argument breaks a rule.");
  const nb::handle invalid = python_class<InvalidArgument>;
  add_class<ArgumentTypeError>(module, "ArgumentTypeError", both(invalid, PyExc_TypeError),
                               "An argument is missing, unknown or of the wrong type.");
  add_class<IndexOutOfRange>(module, "IndexOutOfRange", both(invalid, PyExc_IndexError),
                             "A subscript lies outside the array.");
  add_class<KernelNotFound>(module, "KernelNotFound", both(base, PyExc_LookupError), "No kernel has that name.");
  add_class<Unsupported>(module, "Unsupported", base, "This device or build lacks a dtype, back end or variant.");
  add_class<OutOfMemory>(module, "OutOfMemory", both(base, PyExc_MemoryError), "The device's memory ran out.");
  add_class<DeviceError>(module, "DeviceError", base, "A driver call failed.");
  add_class<FileError>(module, "FileError", both(base, PyExc_OSError), "A file cannot be read or written.");
  add_class<FileNotFound>(module, "FileNotFound", both(python_class<FileError>, PyExc_FileNotFoundError),
                          "A file, or the folder to write it in, does not exist.");
  add_class<CompileError>(module, "CompileError", base, "A driver refused a kernel; see `log` and `source`.");
  nb::register_exception_translator(translate);
  add_class<Warning>(module, "WarploomWarning", PyExc_UserWarning, "The category of Warploom's warnings.");
  set_warning_handler(warn_in_python);
}

}  // namespace warploom::python
