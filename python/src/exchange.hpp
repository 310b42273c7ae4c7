#pragma once

#include "module.hpp"

// Arrays to and from other libraries.
namespace warploom::python {

inline bool is_sequence(nb::handle object) { return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()); }
/// Whether it is NumPy's array, or lies on the host as one does.
inline bool is_ndarray(nb::handle object) { return nb::hasattr(object, "__array_interface__"); }
/// Whether `asarray` might take it as an array rather than as a number.
bool is_array_like(nb::handle object);

/// Whether it is a number or a list of Python's numbers, which `asarray` takes for float32 unless told otherwise.
bool holds_python_numbers(nb::handle object);
/// Whether it is float64 or complex128: an array of any library, or that dtype, or a list that holds such an array.
bool is_double(nb::handle object);
/// Whether it is NumPy's float64 or complex128 scalar.
bool is_numpy_double(nb::handle object);
/// `asarray`, but one of our arrays stays as it is, for the op to check.
inline Array as_argument(nb::handle object, const AsArrayOptions& options) {
  const Array* x = if_array(object);
  return x != nullptr ? *x : asarray(object, options);
}
/// `as_argument`, for an array that a file or a state dict is to hold.
inline Array as_saved(nb::handle object) { return as_argument(object, {.device = "cpu", .detaches = true}); }
/// A key of a dict of such arrays.
std::string to_array_name(nb::handle key);
/// `asarray`, for data that is to meet float64 if `beside_double`: Python's numbers then keep all their digits.
Array asarray_beside(nb::handle object, bool beside_double, OptionalDevice device);

/// Python gets None for an undefined array.
inline std::optional<Array> if_defined(const Array& x) { return x.defined() ? std::optional(x) : std::nullopt; }

/// Views the tensor where it lies, after the work that its library has queued on it.
Array from_dlpack(nb::handle tensor);
/// A capsule whose tensor is ready for work queued on the consumer's `stream`.
nb::object to_dlpack(const Array& x, std::optional<std::intptr_t> stream, bool versioned, bool copied);

/// A copy; bfloat16 widens to float32.
nb::object to_numpy(const Array& x);

/// Runs `release` from any thread with the GIL held, unless the interpreter has gone, and its objects with it.
void release_in_python(const std::function<void()>& release) noexcept;
/// A reference that any thread may copy and drop, with or without the GIL.
std::shared_ptr<PyObject> shared_reference(nb::handle object);

}  // namespace warploom::python
