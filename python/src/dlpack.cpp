#include <nanobind/stl/pair.h>

#include "api/dlpack.hpp"
#include "core/require.hpp"
#include "exchange.hpp"
#include "foreign.hpp"
#include "runtime/context.hpp"
#include "runtime/view.hpp"
#include "stable_abi.hpp"

namespace warploom::python {
namespace {

namespace dlpack = api::dlpack;

// The names of a capsule, by the layout that it holds.
template <class Managed>
constexpr const char* fresh_name = std::is_same_v<Managed, dlpack::Legacy> ? "dltensor" : "dltensor_versioned";
template <class Managed>
constexpr const char* used_name = std::is_same_v<Managed, dlpack::Legacy> ? "used_dltensor" : "used_dltensor_versioned";

// The array API's numbers for streams.
constexpr std::intptr_t no_synchronization = -1;
constexpr std::intptr_t cuda_legacy_default = 1;

template <class Managed>
Array consume(nb::handle capsule) {
  auto* const managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), fresh_name<Managed>));
  // Whether or not it can be borrowed, the last copy of `owner` releases the tensor, and the capsule no longer does.
  PyCapsule_SetName(capsule.ptr(), used_name<Managed>);
  std::shared_ptr<Managed> owner(managed, [](Managed* released) {
    if (released->deleter != nullptr) release_in_python([released] { released->deleter(released); });
  });
  return dlpack::borrow(*managed, std::move(owner));
}

Array consume_capsule(nb::handle capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), fresh_name<dlpack::Versioned>) != 0) return consume<dlpack::Versioned>(capsule);
  require(PyCapsule_IsValid(capsule.ptr(), fresh_name<dlpack::Legacy>) != 0,
          "from_dlpack: the capsule holds no tensor; each can be used only once");
  return consume<dlpack::Legacy>(capsule);
}

nb::object request_capsule(nb::handle tensor) {
  const auto [type, index] = nb::cast<std::pair<int, int>>(tensor.attr("__dlpack_device__")());
  const Device device = dlpack::device_of(type, index);
  nb::dict keywords;
  if (device.backend() == "metal") {
    // Metal has no streams to name, and PyTorch exports a tensor without waiting for it.
    if (is_tensor(tensor)) nb::module_::import_("torch").attr("mps").attr("synchronize")();
  } else if (device.backend() != "cpu") {
    const auto stream = reinterpret_cast<std::intptr_t>(device.context().driver().current_stream());
    keywords["stream"] = stream == 0 && device.backend() == "cuda" ? cuda_legacy_default : stream;
  }
  // PyTorch exports a lazily negated tensor, such as z.conj().imag, without its sign.
  const nb::object is_negated = nb::getattr(tensor, "is_neg", nb::none());
  require(is_negated.is_none() || !is_negated().is(Py_True),
          "from_dlpack: the tensor's memory holds the negatives of its values; pass tensor.resolve_neg()");
  require_unmasked(tensor);
  const nb::object export_tensor = tensor.attr("__dlpack__");
  try {
    return export_tensor(nb::arg("max_version") = nb::make_tuple(1, 0), **keywords);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    return export_tensor(**keywords);  // a producer from before DLPack 1.0
  }
}

template <class Managed>
nb::object make_capsule(Managed* managed) {
  return nb::steal(PyCapsule_New(managed, fresh_name<Managed>, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, fresh_name<Managed>) == 0) return;  // a consumer took it
    const nb::error_scope keep_error;
    auto* const unused = static_cast<Managed*>(PyCapsule_GetPointer(capsule, fresh_name<Managed>));
    unused->deleter(unused);
  }));
}

}  // namespace

void release_in_python(const std::function<void()>& release) noexcept {
  if (!nb::is_alive() || Py_IsInitialized() == 0) return;
  const AcquiredGil gil;
  release();
}

std::shared_ptr<PyObject> shared_reference(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* kept) { release_in_python([kept] { Py_DECREF(kept); }); }};
}

Array from_dlpack(nb::handle tensor) {
  if (PyCapsule_CheckExact(tensor.ptr())) return consume_capsule(tensor);
  require<ArgumentTypeError>(nb::hasattr(tensor, "__dlpack__"), "from_dlpack: {} has no __dlpack__",
                             name_of_type(tensor));
  if (!is_tensor(tensor)) return consume_capsule(request_capsule(tensor));
  // PyTorch's capsule keeps the tensor, which `tensor.data = other` gives another storage. An alias that only we hold
  // keeps the storage itself, and shares the tensor's version.
  const nb::object alias = tensor.attr("detach")();
  Array x = consume_capsule(request_capsule(alias));
  watch_tensor(x, alias);
  return x;
}

nb::object to_dlpack(const Array& x, std::optional<std::intptr_t> stream, bool versioned, bool copied) {
  const Device device = x.device();
  if (device.info().offline || !dlpack::shares_memory(device)) {
    throw nb::buffer_error(("__dlpack__: memory on " + device.str() + " cannot be shared; use x.numpy()").c_str());
  }
  if (runtime::is_read_only(x) && !versioned)
    throw nb::buffer_error("__dlpack__: a read-only array needs max_version=(1, 0)");
  dlpack::prepare_to_lend(x);
  without_gil([&] {
    if (device.backend() == "cpu" || device.backend() == "metal") {
      synchronize(device);
    } else if (stream != no_synchronization) {
      const bool is_default = !stream || (*stream == cuda_legacy_default && device.backend() == "cuda");
      device.context().driver().order_before(is_default ? nullptr : reinterpret_cast<void*>(*stream));
    }
  });
  if (!versioned) return make_capsule(dlpack::lend_legacy(x));
  dlpack::Versioned* const managed = dlpack::lend(x);
  if (copied) managed->flags |= dlpack::copied_flag;
  return make_capsule(managed);
}

}  // namespace warploom::python
