#pragma once

#include <nanobind/nanobind.h>

#include <span>

#include "gil.hpp"
#include "warploom/array.hpp"

// What every binding shares. Array, Device, DType, Dims and Scalar can all be parameters and results of bound
// functions. Release the GIL (gil.hpp) around whatever may wait or compile.
namespace nb = nanobind;

namespace warploom::registry {
class Op;
}

namespace warploom::python {

// Each adds to the module. Whatever `module.def_submodule("name")` makes is `wl.name`, and importable.
void bind_errors(nb::module_& module);
void bind_dtypes(nb::module_& module);
void bind_devices(nb::module_& module);
void bind_array(nb::module_& module);
void bind_plans(nb::module_& module);
void bind_capture(nb::module_& module);
void bind_ops(nb::module_& module);
void bind_standard(nb::module_& module);
void bind_io(nb::module_& module);
void bind_quant(nb::module_& module);
void bind_fuse(nb::module_& module);
void bind_optim(nb::module_& module);
void bind_dist(nb::module_& module);
void bind_search(nb::module_& module);
void bind_ode(nb::module_& module);
// These add to a submodule.
void bind_kmeans(nb::module_& search);
void bind_tensor_stepper(nb::module_& optim);

/// Both an InvalidArgument and, in Python, a TypeError.
class ArgumentTypeError : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

/// Both an InvalidArgument and, in Python, an IndexError.
class IndexOutOfRange : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

/// For a `catch (...)` outside nanobind's own dispatch: sets Python's error from the exception in flight.
void raise_current_exception() noexcept;

/// The Array inside a `wl.Array`; null for any other object.
const Array* if_array(nb::handle object) noexcept;
nb::object wrap(Array array);

struct AsArrayOptions {
  std::optional<DType> dtype{};
  OptionalDevice device{};
  /// False refuses what cannot be shared: use it for an array that will be written.
  std::optional<bool> copy{};
  /// The caller means to leave autograd behind, so a tensor that requires a gradient brings no warning.
  bool detaches = false;
};
/// `wl.asarray`: takes Arrays, DLPack tensors, NumPy arrays, lists and numbers.
Array asarray(nb::handle object, const AsArrayOptions& options = {});

// Each is empty, with no Python error set, if the object is of another kind.
/// Python's and NumPy's numbers.
std::optional<Scalar> if_scalar(nb::handle object) noexcept;
/// Our dtypes, their names, NumPy's and PyTorch's, and Python's number types.
std::optional<DType> if_dtype(nb::handle object) noexcept;
/// An integer, or a sequence of up to `max_ndim`.
std::optional<Dims> if_dims(nb::handle object) noexcept;

/// A parameter that takes any object, for `to_device` to check, and says in the type stubs what it should be.
class DeviceLike : public nb::object {
  NB_OBJECT_DEFAULT(DeviceLike, object, "warploom.Device | str", [](PyObject*) { return true; })
};
/// A Device, its name, or a PyTorch device.
Device to_device(nb::handle object);
/// None gives no device.
OptionalDevice to_optional_device(nb::handle object);
/// A str, bytes or os.PathLike.
std::string to_path(nb::handle object);

nb::object wrap(Scalar number);
nb::object wrap(DType dtype);
nb::object wrap(const Dims& dims);

/// How the registry's ops take traced values, such as the Expr inside `wl.fuse`.
struct TracedCalls {
  /// Asked only of arguments that are neither Arrays nor plain numbers.
  bool (*is_traced)(nb::handle argument) = nullptr;
  /// Runs in place of the op if any argument is traced, with the GIL held. There is one argument for each of the op's
  /// parameters, as the caller gave it; a handle is not valid where it was left out.
  nb::object (*call)(const registry::Op& op, std::span<const nb::handle> arguments) = nullptr;
};
extern TracedCalls traced_calls;

/// For `nb::type_slots`: Python's arithmetic, bitwise and comparison operators, as calls of the registry's ops.
const PyType_Slot* operator_slots();

}  // namespace warploom::python

namespace nanobind::detail {

template <class T, std::optional<T> (*read)(handle) noexcept>
struct warploom_caster {
  static bool load(handle source, T& value) noexcept {
    const std::optional<T> result = read(source);
    if (result) value = *result;
    return result.has_value();
  }
  static handle from_cpp(const T& value, rv_policy, cleanup_list*) noexcept {
    return warploom::python::wrap(value).release();
  }
};

template <>
struct type_caster<warploom::Scalar> : warploom_caster<warploom::Scalar, warploom::python::if_scalar> {
  NB_TYPE_CASTER(warploom::Scalar, const_name("complex"))
  using warploom_caster::from_cpp;
  bool from_python(handle source, uint32_t, cleanup_list*) noexcept { return load(source, value); }
};

template <>
struct type_caster<warploom::DType> : warploom_caster<warploom::DType, warploom::python::if_dtype> {
  NB_TYPE_CASTER(warploom::DType, io_name("warploom.DType | str", "warploom.DType"))
  using warploom_caster::from_cpp;
  bool from_python(handle source, uint32_t, cleanup_list*) noexcept { return load(source, value); }
};

template <>
struct type_caster<warploom::Dims> : warploom_caster<warploom::Dims, warploom::python::if_dims> {
  NB_TYPE_CASTER(warploom::Dims, io_name("int | collections.abc.Sequence[int]", "tuple[int, ...]"))
  using warploom_caster::from_cpp;
  bool from_python(handle source, uint32_t, cleanup_list*) noexcept { return load(source, value); }
};

}  // namespace nanobind::detail
