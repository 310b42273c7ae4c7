// asarray and numpy(). NumPy reads lists and converts host data; it is imported on first need.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include <cstring>
#include <limits>

#include "core/require.hpp"
#include "exchange.hpp"
#include "foreign.hpp"
#include "stable_abi.hpp"
#include "warploom/copy.hpp"
#include "warploom/manipulation.hpp"

namespace warploom::python {
namespace {

using namespace nb::literals;

nb::module_ numpy() { return nb::module_::import_("numpy"); }

/// The first element's address, and whether it is read-only.
std::pair<std::uintptr_t, bool> data_of(nb::handle ndarray) {
  return nb::cast<std::pair<std::uintptr_t, bool>>(ndarray.attr("__array_interface__")["data"]);
}

/// The dtype that holds these values when none is asked for.
DType natural_dtype(nb::handle ndarray, bool from_python_numbers) {
  const nb::str name_object(ndarray.attr("dtype").attr("name"));
  const std::string_view name = name_object.c_str();
  if (from_python_numbers && name == "float64") return default_dtype();
  if (from_python_numbers && name == "complex128") return complex_dtype(default_dtype());
  if (name == "uint16") return int32;
  if (name == "uint64") {
    const nb::object greatest = ndarray.attr("max")("initial"_a = 0).attr("item")();
    require(greatest <= nb::int_(std::numeric_limits<std::int64_t>::max()),
            "asarray: uint64 becomes int64, which cannot hold {}; give keep_dtypes=True, or a dtype",
            nb::str(greatest).c_str());
    return int64;
  }
  const auto dtype = if_dtype(name_object);
  require<Unsupported>(dtype.has_value(), "asarray: there is no dtype like NumPy's {}; give a dtype to convert to",
                       name);
  return *dtype;
}

/// NumPy's reading of anything that is not one of our arrays, as numbers.
nb::object read_numbers(nb::handle object, std::optional<DType> dtype) {
  nb::object ndarray;
  try {
    // Given an integer dtype, NumPy refuses Python numbers that do not fit it.
    const bool checked = dtype && is_integer(*dtype) && !is_ndarray(object);
    ndarray = checked ? numpy().attr("asarray")(object, to_string(*dtype)) : numpy().attr("asarray")(object);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ValueError) && !error.matches(PyExc_OverflowError)) throw;
    fail("asarray: {}", nb::str(error.value()).c_str());
  }
  const nb::object held = ndarray.attr("dtype");
  const bool numeric = std::strchr("biufc", nb::str(held.attr("kind")).c_str()[0]) != nullptr || if_dtype(held);
  require<ArgumentTypeError>(numeric, "asarray: expected numbers, but NumPy reads this {} as dtype {}",
                             name_of_type(object), nb::str(held).c_str());
  require(nb::cast<int>(ndarray.attr("ndim")) <= max_ndim, "asarray: the data has {} axes; the most is {}",
          nb::cast<int>(ndarray.attr("ndim")), max_ndim);
  require_unmasked(object);
  return ndarray;
}

/// Strides in elements, if the ndarray can be used where it lies as `dtype`.
std::optional<Strides> shareable_strides(nb::handle ndarray, DType dtype) {
  if (if_dtype(nb::object(ndarray.attr("dtype"))) != dtype) return {};  // other byte orders print as ">f4"
  if (data_of(ndarray).first % itemsize(dtype) != 0) return {};
  Strides strides = nb::cast<Dims>(ndarray.attr("strides"));
  for (std::int64_t& stride : strides) {
    if (stride % itemsize(dtype) != 0) return {};
    stride /= itemsize(dtype);
  }
  return strides;
}

Array upload(nb::handle ndarray, DType dtype, Device device) {
  if ((dtype == bfloat16 || is_float8(dtype)) && if_dtype(nb::object(ndarray.attr("dtype"))) != dtype) {
    // NumPy has no such dtype, and the device may have no float64 to round from.
    const std::optional<DType> held = if_dtype(nb::object(ndarray.attr("dtype").attr("name")));
    const Array wide = upload(ndarray, held && !is_complex(*held) ? *held : float64, "cpu");
    return without_gil([&] { return wide.astype(dtype).to(device); });
  }
  const nb::object packed = numpy().attr("asarray")(ndarray, to_string(dtype), "order"_a = "C");
  const std::span bytes(reinterpret_cast<const std::byte*>(data_of(packed).first),
                        nb::cast<std::size_t>(packed.attr("nbytes")));
  const Shape shape = nb::cast<Dims>(packed.attr("shape"));
  return without_gil([&] { return Array::from_bytes(bytes, shape, dtype, device); });
}

Array from_host(nb::handle object, const AsArrayOptions& options) {
  const nb::object ndarray = read_numbers(object, options.dtype);
  const DType dtype = options.dtype ? *options.dtype : natural_dtype(ndarray, holds_python_numbers(object));
  const Device device = options.device ? *options.device : default_device();

  const bool is_callers_memory = ndarray.is(object) || !ndarray.attr("base").is_none();
  const bool may_share = options.copy != true && is_callers_memory && device == Device("cpu");
  if (const auto strides = may_share ? shareable_strides(ndarray, dtype) : std::nullopt) {
    const auto [address, read_only] = data_of(ndarray);
    std::shared_ptr<PyObject> owner = shared_reference(ndarray);
    return from_pointer(reinterpret_cast<void*>(address), nb::cast<Dims>(ndarray.attr("shape")), dtype, device,
                        {.strides = strides, .deleter = [owner]() mutable { owner.reset(); }, .read_only = read_only});
  }
  require(options.copy != false, "asarray: this {} cannot be used as {} on {} without a copy", name_of_type(object),
          dtype, device);
  return upload(ndarray, dtype, device);
}

Array convert(const Array& x, DType dtype, Device device, std::optional<bool> copy) {
  const bool same = dtype == x.dtype() && device == x.device();
  require(same || copy != false, "asarray: {} on {} cannot be used as {} on {} without a copy", x.dtype(), x.device(),
          dtype, device);
  return without_gil([&] {
    if (same) return copy == true ? warploom::copy(x) : x;
    // The cast happens on whichever side can compute in float64.
    return device.info().capabilities.float64 ? x.to(device).astype(dtype) : x.astype(dtype).to(device);
  });
}

/// The items of a list or tuple, if all are Arrays.
std::vector<Array> listed_arrays(nb::handle object) {
  std::vector<Array> arrays;
  if (!is_sequence(object)) return arrays;
  for (const nb::handle item : object) {
    if (if_array(item) == nullptr) return {};
    arrays.push_back(*if_array(item));
  }
  return arrays;
}

}  // namespace

bool is_array_like(nb::handle object) {
  return is_sequence(object) || PyRange_Check(object.ptr()) || nb::hasattr(object, "__dlpack__") ||
         nb::hasattr(object, "__array__") || is_ndarray(object);
}

bool holds_python_numbers(nb::handle object) {
  PyObject* first = object.ptr();
  for (int depth = 0; depth <= max_ndim && (PyList_Check(first) || PyTuple_Check(first)); ++depth) {
    const bool is_list = PyList_Check(first);
    if ((is_list ? PyList_Size(first) : PyTuple_Size(first)) == 0) return true;
    first = is_list ? PyList_GetItem(first, 0) : PyTuple_GetItem(first, 0);
  }
  return !nb::hasattr(first, "__array__") && !nb::hasattr(first, "__dlpack__") && PyObject_CheckBuffer(first) == 0;
}

bool is_double(nb::handle object) {
  if (const Array* x = if_array(object)) return real_dtype(x->dtype()) == float64;
  if (is_sequence(object)) {
    for (const nb::handle item : object) {
      if (if_scalar(item)) break;  // a list of numbers, which may be long
      if (is_array_like(item) && !holds_python_numbers(item) && is_double(item)) return true;
    }
    return false;
  }
  if (if_scalar(object)) return false;
  const std::optional<DType> dtype =
      if_dtype(is_array_like(object) ? nb::getattr(object, "dtype", nb::none()) : object);
  return dtype && real_dtype(*dtype) == float64;
}

bool is_numpy_double(nb::handle object) {
  const std::string type = name_of_type(object);
  return type == "numpy.float64" || type == "numpy.complex128";
}

Array asarray_beside(nb::handle object, bool beside_double, OptionalDevice device) {
  const bool widens = beside_double && holds_python_numbers(object);
  return asarray(widens ? read_numbers(object, {}) : object, {.device = device});
}

Array asarray(nb::handle object, const AsArrayOptions& options) {
  if (const Array* x = if_array(object)) {
    return convert(*x, options.dtype.value_or(x->dtype()), options.device.value_or(x->device()), options.copy);
  }
  if (const std::vector<Array> arrays = listed_arrays(object); !arrays.empty() && options.copy != false) {
    const Array x = without_gil([&] { return stack(arrays); });
    return convert(x, options.dtype.value_or(x.dtype()), options.device.value_or(x.device()), {});
  }
  if (is_ndarray(object) || !(nb::hasattr(object, "__dlpack__") || PyCapsule_CheckExact(object.ptr()))) {
    return from_host(object, options);
  }
  if (!options.detaches && is_tracked(object)) warn_of_lost_gradient("warploom");
  const Array x = from_dlpack(object);
  Device device = x.device();
  if (options.device) {
    device = *options.device;
  } else if (device.backend() == "cpu" && options.copy != false) {
    device = default_device();
  }
  return convert(x, options.dtype.value_or(x.dtype()), device, options.copy);
}

nb::object to_numpy(const Array& x) {
  if (is_float8(x.dtype())) return to_numpy(without_gil([&] { return x.astype(float32); }));
  const bool widen = x.dtype() == bfloat16;
  nb::object ndarray = numpy().attr("empty")(x.shape(), to_string(widen ? float32 : x.dtype()));
  auto* const data = reinterpret_cast<std::byte*>(data_of(ndarray).first);
  without_gil([&] {
    x.copy_to_host({data, static_cast<std::size_t>(x.nbytes())});
    // In place, from the end: a bfloat16 is the upper half of a float32.
    for (std::int64_t i = widen ? x.size() : 0; i-- > 0;) {
      std::uint16_t upper = 0;
      std::memcpy(&upper, data + 2 * i, sizeof upper);
      const std::uint32_t whole = std::uint32_t{upper} << 16;
      std::memcpy(data + 4 * i, &whole, sizeof whole);
    }
  });
  return ndarray;
}

}  // namespace warploom::python
