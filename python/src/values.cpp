// Numbers, dtypes, shapes and paths, between Python and C++.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <cmath>
#include <cstring>

#include "core/require.hpp"
#include "module.hpp"
#include "stable_abi.hpp"
#include "struct_repr.hpp"

namespace warploom::python {
namespace {

/// Python has one object for each dtype, so that `is` works on them.
struct DTypeObject {
  DType dtype;
};
nb::handle dtype_objects[std::size(known_dtypes)];

std::optional<DType> dtype_named(std::string_view name) {
  try {
    return parse_dtype(name);
  } catch (const Error&) {
    return {};
  }
}

std::optional<std::int64_t> if_index(nb::handle object) {
  if (PyBool_Check(object.ptr())) return {};
  const long long value = PyLong_AsLongLong(object.ptr());
  if (value != -1 || PyErr_Occurred() == nullptr) return value;
  PyErr_Clear();
  return {};
}

bool is_numpy_number(nb::handle object) {
  if (!name_of_type(object).starts_with("numpy.")) return false;
  const nb::module_ numpy = nb::module_::import_("numpy");
  return nb::isinstance(object, nb::make_tuple(numpy.attr("number"), numpy.attr("bool_")));
}

struct FloatInfo {
  int bits;
  double eps;
  double max;
  double smallest_normal;
  DType dtype;
};

struct IntegerInfo {
  int bits;
  std::int64_t min;
  std::uint64_t max;
  DType dtype;
};

FloatInfo float_info(DType dtype) {
  const DType real = real_dtype(dtype);
  require(!is_integer(real) && real != bool_, "finfo: {} is not floating point; use iinfo", dtype);
  if (real == float8_e4m3fn) return {8, 0x1p-3, 448, 0x1p-6, real};
  const int bits = 8 * itemsize(real);
  const int exponent_bits = real == float16 || real == float8_e5m2 ? 5 : real == float64 ? 11 : 8;
  const int greatest_exponent = (1 << (exponent_bits - 1)) - 1;
  const double eps = std::ldexp(1, exponent_bits + 1 - bits);
  return {bits, eps, std::ldexp(2 - eps, greatest_exponent), std::ldexp(1, 1 - greatest_exponent), real};
}

IntegerInfo integer_info(DType dtype) {
  require(is_integer(dtype), "iinfo: {} is not an integer dtype", dtype);
  const int bits = 8 * itemsize(dtype);
  const std::uint64_t max = ~std::uint64_t{0} >> (64 - bits + (is_unsigned(dtype) ? 0 : 1));
  return {bits, is_unsigned(dtype) ? 0 : static_cast<std::int64_t>(~max), max, dtype};
}

void bind_limits(nb::module_& module) {
  nb::class_<FloatInfo>(module, "finfo", "The limits of a floating-point dtype, or of a complex one's parts.")
      .def(
          "__init__", [](FloatInfo* self, DType dtype) { new (self) FloatInfo(float_info(dtype)); }, nb::arg("dtype"))
      .def_ro("bits", &FloatInfo::bits)
      .def_ro("dtype", &FloatInfo::dtype)
      .def_ro("eps", &FloatInfo::eps)
      .def_ro("max", &FloatInfo::max)
      .def_prop_ro("min", [](const FloatInfo& self) { return -self.max; })
      .def_ro("smallest_normal", &FloatInfo::smallest_normal)
      .def("__repr__", describe_fields);
  nb::class_<IntegerInfo>(module, "iinfo", "The limits of an integer dtype.")
      .def(
          "__init__", [](IntegerInfo* self, DType dtype) { new (self) IntegerInfo(integer_info(dtype)); },
          nb::arg("dtype"))
      .def_ro("bits", &IntegerInfo::bits)
      .def_ro("dtype", &IntegerInfo::dtype)
      .def_ro("min", &IntegerInfo::min)
      .def_ro("max", &IntegerInfo::max)
      .def("__repr__", describe_fields);
}

}  // namespace

std::optional<Scalar> if_scalar(nb::handle object) noexcept {
  PyObject* const number = object.ptr();
  if (PyBool_Check(number)) return Scalar(number == Py_True);
  if (PyLong_Check(number)) {
    if (const auto integer = if_index(object)) return Scalar(*integer);
    const double real = PyLong_AsDouble(number);
    if (PyErr_Occurred() == nullptr) return Scalar(real);
    PyErr_Clear();
    return {};
  }
  if (PyFloat_Check(number)) return Scalar(PyFloat_AsDouble(number));
  if (PyComplex_Check(number)) return Scalar::complex(PyComplex_RealAsDouble(number), PyComplex_ImagAsDouble(number));
  try {
    if (!is_numpy_number(object)) return {};
    const nb::object plain = object.attr("item")();
    return is_numpy_number(plain) ? Scalar(PyFloat_AsDouble(number)) : if_scalar(plain);  // longdouble stays itself
  } catch (const nb::python_error&) {
    return {};
  }
}

std::optional<DType> if_dtype(nb::handle object) noexcept {
  if (nb::isinstance<DTypeObject>(object)) return nb::inst_ptr<DTypeObject>(object)->dtype;
  if (object.is(nb::handle(&PyBool_Type))) return bool_;
  if (object.is(nb::handle(&PyLong_Type))) return int64;
  if (object.is(nb::handle(&PyFloat_Type))) return default_dtype();
  if (object.is(nb::handle(&PyComplex_Type))) return complex_dtype(default_dtype());
  try {
    // NumPy's scalar types have their dtype's name, and NumPy's and PyTorch's dtypes print as theirs.
    return dtype_named(nb::str(PyType_Check(object.ptr()) ? object.attr("__name__") : nb::borrow(object)).c_str());
  } catch (const std::exception&) {
    return {};
  }
}

std::optional<Dims> if_dims(nb::handle object) noexcept {
  if (!PyTuple_Check(object.ptr()) && !PyList_Check(object.ptr())) {
    const auto length = if_index(object);
    return length ? std::optional(Dims{*length}) : std::nullopt;
  }
  if (nb::len(object) > max_ndim) return {};
  Dims dims;
  for (const nb::handle item : object) {
    const auto length = if_index(item);
    if (!length) return {};
    dims.push_back(*length);
  }
  return dims;
}

std::string to_path(nb::handle object) {
  PyObject* bytes = nullptr;
  if (PyUnicode_FSConverter(object.ptr(), &bytes) == 0) throw nb::python_error();
  return nb::steal<nb::bytes>(bytes).c_str();
}

nb::object wrap(Scalar number) {
  switch (number.kind()) {
    case Scalar::Kind::boolean:
      return nb::bool_(number.nonzero());
    case Scalar::Kind::integer:
      return number.exceeds_int64() ? nb::int_(static_cast<std::uint64_t>(number.integer()))
                                    : nb::int_(number.integer());
    case Scalar::Kind::real:
      return nb::float_(number.real());
    case Scalar::Kind::complex:
      break;
  }
  return nb::steal(PyComplex_FromDoubles(number.real(), number.imag()));
}

nb::object wrap(DType dtype) { return nb::borrow(dtype_objects[static_cast<int>(dtype)]); }

nb::object wrap(const Dims& dims) {
  nb::object tuple = nb::steal(PyTuple_New(dims.size()));
  for (int axis = 0; axis < dims.size(); ++axis) PyTuple_SetItem(tuple.ptr(), axis, PyLong_FromLongLong(dims[axis]));
  return tuple;
}

void bind_dtypes(nb::module_& module) {
  const auto name = [](DTypeObject self) { return std::string(to_string(self.dtype)); };
  nb::class_<DTypeObject>(module, "DType", "The type of an array's elements.", nb::is_final())
      .def_prop_ro("name", name)
      .def_prop_ro("itemsize", [](DTypeObject self) { return itemsize(self.dtype); })
      .def_prop_ro(
          "dtype",
          [=](DTypeObject self) {
            if (self.dtype == bfloat16 || is_float8(self.dtype))
              throw nb::attribute_error(("NumPy has no " + name(self)).c_str());
            return nb::module_::import_("numpy").attr("dtype")(name(self));
          },
          "NumPy's dtype of this name, through which NumPy's functions accept ours.")
      .def("__str__", name)
      .def("__repr__", [=](DTypeObject self) { return "warploom." + name(self); })
      .def("__reduce__", name)
      .def("__hash__", [=](DTypeObject self) { return nb::hash(nb::cast(name(self))); })
      .def(
          "__eq__", [](DTypeObject self, nb::handle other) { return if_dtype(other) == self.dtype; },
          nb::arg("other").none());

  for (const DType dtype : known_dtypes) {
    dtype_objects[static_cast<int>(dtype)] = nb::cast(DTypeObject{dtype}).release();
    module.attr(name({dtype}).c_str()) = wrap(dtype);
  }
  bind_limits(module);
  module.def("default_dtype", default_dtype, "The dtype of real numbers where nothing else decides it.");
  module.def("set_default_dtype", set_default_dtype, nb::arg("dtype"),
             "Makes it float32, as it starts, or float64, for all threads.");
  module.def("promote_types", promote_types, nb::arg("a"), nb::arg("b"),
             "The dtype of a + b: PyTorch's promotion, and NumPy's where PyTorch has none.");
}

}  // namespace warploom::python
