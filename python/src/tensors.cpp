#include "tensors.hpp"

#include <bit>

#include "core/require.hpp"
#include "core/shape.hpp"

namespace warploom::python {
namespace {

/// DLPackExchangeAPI, as far as it is used.
struct ExchangeApi {
  std::uint32_t major;
  std::uint32_t minor;
  void* previous;
  void* owning_functions[3];
  int (*describe)(void* tensor, nb::dlpack::dltensor* result);
};

/// The stride of an axis of length 1 means nothing, and is left out.
std::uint64_t hash_layout(std::int64_t device, std::int64_t dtype, std::span<const std::int64_t> shape,
                          const std::int64_t* strides) {
  std::uint64_t hash = shape.size();
  const auto add = [&](std::int64_t value) { hash = std::rotl((hash ^ value) * 0x9e3779b97f4a7c15, 31); };
  add(device << 8);
  add(dtype);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    add(shape[axis]);
    if (shape[axis] > 1) add(strides[axis]);
  }
  return hash;
}

std::optional<TensorPlace> place_from_attributes(nb::handle tensor) {
  try {
    const std::optional<Shape> shape = if_dims(tensor.attr("shape"));
    const std::optional<Strides> strides = if_dims(tensor.attr("stride")());
    if (!shape || !strides) return {};
    const auto dtype = reinterpret_cast<std::intptr_t>(tensor.attr("dtype").ptr());
    return TensorPlace{nb::cast<std::int64_t>(tensor.attr("data_ptr")()),
                       hash_layout(nb::cast<int>(tensor.attr("get_device")()), dtype, {shape->begin(), shape->end()},
                                   strides->begin())};
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_RuntimeError)) throw;
    return {};
  }
}

}  // namespace

Array view_of(nb::handle tensor, Device device) {
  const std::string layout = nb::repr(tensor.attr("layout")).c_str();
  require<Unsupported>(layout == "torch.strided", "warploom.torch: tensors must be dense, but one is {}", layout);
  const int index = nb::cast<int>(tensor.attr("get_device")());
  if (index != (device.backend() == "cpu" ? -1 : device.index()) || tensor.attr("is_meta").is(Py_True)) {
    fail("warploom.torch: a tensor is on {}, but its parameter is on {}", nb::repr(tensor.attr("device")).c_str(),
         device);
  }
  const std::optional<DType> dtype = if_dtype(tensor.attr("dtype"));
  const std::optional<Shape> shape = if_dims(tensor.attr("shape"));
  void* const address = PyLong_AsVoidPtr(tensor.attr("data_ptr")().ptr());
  if (!dtype || !shape || (address == nullptr && element_count("warploom.torch", *shape) > 0)) {
    fail<Unsupported>(
        "warploom.torch: a {} of {} and {} cannot be shared; it needs memory of its own and at most {} axes",
        nb::inst_name(tensor).c_str(), nb::repr(tensor.attr("dtype")).c_str(), nb::repr(tensor.attr("shape")).c_str(),
        max_ndim);
  }
  return from_pointer(address, *shape, *dtype, device, {.strides = if_dims(tensor.attr("stride")())});
}

TensorReader::TensorReader() : grad_(nb::steal(PyUnicode_InternFromString("grad"))) {
  const nb::object capsule =
      nb::getattr(nb::module_::import_("torch").attr("Tensor"), "__dlpack_c_exchange_api__", nb::none());
  constexpr const char* name = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return;
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), name));
  if (api->major == 1) describe_ = api->describe;
}

std::optional<TensorPlace> TensorReader::place(nb::handle tensor) const {
  if (describe_ == nullptr) return place_from_attributes(tensor);
  nb::dlpack::dltensor x;
  if (describe_(tensor.ptr(), &x) != 0) {
    PyErr_Clear();
    return {};
  }
  return TensorPlace{reinterpret_cast<std::intptr_t>(x.data) + static_cast<std::int64_t>(x.byte_offset),
                     hash_layout(std::int64_t{x.device.device_type} << 32 | x.device.device_id,
                                 x.dtype.code << 8 | x.dtype.bits, std::span(x.shape, x.ndim), x.strides)};
}

}  // namespace warploom::python
