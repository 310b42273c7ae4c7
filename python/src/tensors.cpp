#include "tensors.hpp"

#include <algorithm>
#include <bit>
#include <span>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "core/shared_library.hpp"

namespace warploom::python {
namespace {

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

/// Which word of an object holds this address; 0 if none does.
std::ptrdiff_t find_word(const void* object, std::size_t bytes, nb::handle address) {
  const std::span words(static_cast<void* const*>(object), bytes / sizeof(void*));
  const auto found = std::ranges::find(words, PyLong_AsVoidPtr(address.ptr()));
  return found == words.end() ? 0 : found - words.begin();
}

/// PyTorch negates lazily, as in z.conj().imag: the memory then holds the negatives of the values.
bool is_negated(nb::handle tensor) { return tensor.attr("is_neg")().is(Py_True); }

std::optional<TensorPlace> place_from_attributes(nb::handle tensor) {
  try {
    const std::optional<Shape> shape = if_dims(tensor.attr("shape"));
    const std::optional<Strides> strides = if_dims(tensor.attr("stride")());
    if (!shape || !strides || is_negated(tensor)) return {};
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
  require<Unsupported>(
      !is_negated(tensor),
      "warploom.torch: a parameter's memory holds the negatives of its values; use tensor.resolve_neg()");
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
  const nb::module_ torch = nb::module_::import_("torch");
  const SharedLibrary library({nb::str(torch.attr("_C").attr("__file__")).c_str()});
  constexpr const char* is_neg = "_ZN2at6native6is_negERKNS_6TensorE";  // at::native::is_neg(const Tensor&)
  // torch::autograd::impl::bump_version(const Tensor&), which adds 1 to an atomic
  constexpr const char* bump_version = "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE";
  constexpr const char* version_counter = "_ZN5torch8autograd4impl15version_counterERKN2at6TensorE";
  // Of the stable functions, the first here is the newest.
  for (const char* name : {"aoti_torch_get_layout", is_neg, bump_version, version_counter}) {
    if (library.find(name) == nullptr) return;
  }
  library.bind(api_.is_negated, is_neg);
  library.bind(api_.increment_version, bump_version);
  library.bind(api_.version_counter, version_counter);
  library.bind(api_.layout, "aoti_torch_get_layout");
  library.bind(api_.dtype, "aoti_torch_get_dtype");
  library.bind(api_.device_index, "aoti_torch_get_device_index");
  library.bind(api_.ndim, "aoti_torch_get_dim");
  library.bind(api_.shape, "aoti_torch_get_sizes");
  library.bind(api_.strides, "aoti_torch_get_strides");
  library.bind(api_.address, "aoti_torch_get_data_ptr");

  // A handle points to an at::Tensor. Each Python tensor holds one, which is the word that `_cdata` gives.
  const nb::object sample = torch.attr("Tensor")(1), storage = sample.attr("untyped_storage")();
  handle_word_ =
      find_word(sample.ptr(), nb::cast<std::size_t>(sample.type().attr("__basicsize__")), sample.attr("_cdata"));
  if (handle_word_ == 0) return;
  tensor_type_ = nb::borrow(sample.type());
  // Both are near the start of their objects, after the reference counts.
  constexpr std::size_t start = 6 * sizeof(void*);
  const Inner tensor{*static_cast<void**>(handle_of(sample))};
  storage_word_ = find_word(tensor.implementation, start, storage.attr("_cdata"));
  if (storage_word_ != 0) memory_word_ = find_word(storage_of(tensor), start, storage.attr("data_ptr")());
}

std::optional<TensorReader::Inner> TensorReader::inner(nb::handle tensor) const {
  if (memory_word_ == 0) return {};
  return Inner{*static_cast<void**>(handle_of(tensor))};
}

std::array<const void*, 2> TensorReader::version_records(Inner tensor) const {
  void* const* const counter = api_.version_counter(&tensor);
  return {counter, *counter};
}

std::optional<TensorPlace> TensorReader::place(nb::handle tensor) const {
  if (handle_word_ == 0 || PyObject_TypeCheck(tensor.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type_.ptr())) == 0) {
    return place_from_attributes(tensor);
  }
  void* const handle = handle_of(tensor);
  constexpr std::int32_t strided = 0;
  std::int32_t layout = strided;
  if (api_.layout(handle, &layout) != 0 || layout != strided || api_.is_negated(handle)) return {};
  std::int32_t dtype = 0;
  std::int32_t device = 0;
  std::int64_t ndim = 0;
  std::int64_t* shape = nullptr;
  std::int64_t* strides = nullptr;
  void* address = nullptr;
  if (api_.dtype(handle, &dtype) != 0 || api_.device_index(handle, &device) != 0 || api_.ndim(handle, &ndim) != 0 ||
      api_.shape(handle, &shape) != 0 || api_.strides(handle, &strides) != 0 || api_.address(handle, &address) != 0) {
    return {};
  }
  return TensorPlace{reinterpret_cast<std::intptr_t>(address),
                     hash_layout(device, dtype, std::span(shape, ndim), strides)};
}

}  // namespace warploom::python
