#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>

#include "core/require.hpp"
#include "exchange.hpp"
#include "foreign.hpp"
#include "runtime/access.hpp"
#include "runtime/context.hpp"
#include "runtime/recording.hpp"
#include "runtime/view.hpp"

namespace warploom::python {
namespace {

using Code = nb::dlpack::dtype_code;

// The two layouts that a capsule may hold, as DLPack fixes them.
struct LegacyTensor {
  static constexpr const char* capsule = "dltensor";
  static constexpr const char* consumed = "used_dltensor";
  nb::dlpack::dltensor tensor;
  void* owner = nullptr;
  void (*deleter)(LegacyTensor*) = nullptr;
};

struct VersionedTensor {
  static constexpr const char* capsule = "dltensor_versioned";
  static constexpr const char* consumed = "used_dltensor_versioned";
  std::uint32_t major = 1;
  std::uint32_t minor = 0;
  void* owner = nullptr;
  void (*deleter)(VersionedTensor*) = nullptr;
  std::uint64_t flags = 0;
  nb::dlpack::dltensor tensor;
};
constexpr std::uint64_t read_only_flag = 1;
constexpr std::uint64_t copied_flag = 2;

// The array API's numbers for streams.
constexpr std::intptr_t no_synchronization = -1;
constexpr std::intptr_t cuda_legacy_default = 1;

nb::dlpack::dtype dlpack_dtype(DType dtype) {
  Code code = Code::Int;
  if (dtype == bool_) code = Code::Bool;
  if (is_unsigned(dtype)) code = Code::UInt;
  if (is_floating(dtype)) code = dtype == bfloat16 ? Code::Bfloat : Code::Float;
  if (is_complex(dtype)) code = Code::Complex;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * itemsize(dtype)), 1};
}

DType our_dtype(nb::dlpack::dtype theirs) {
  for (const DType dtype : known_dtypes) {
    if (dlpack_dtype(dtype) == theirs) return dtype;
  }
  fail<Unsupported>("from_dlpack: no dtype has DLPack's code {}, {} bits and {} lanes; convert the tensor first",
                    theirs.code, theirs.bits, theirs.lanes);
}

Device our_device(int type, int index) {
  switch (type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
    case nb::device::rocm_host::value:
      return "cpu";
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value:
      return "cuda:" + std::to_string(index);
    case nb::device::rocm::value:
      return "hip:" + std::to_string(index);
    default:
      fail<Unsupported>("from_dlpack: memory of DLPack device type {} cannot be shared; move it to the host", type);
  }
}

template <class Managed>
Array consume(nb::handle capsule) {
  auto* const managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::capsule));
  BorrowOptions options;
  if constexpr (std::is_same_v<Managed, VersionedTensor>) {
    require<Unsupported>(managed->major == 1, "from_dlpack: the tensor has DLPack version {}, not 1", managed->major);
    options.read_only = (managed->flags & read_only_flag) != 0;
  }
  const nb::dlpack::dltensor& tensor = managed->tensor;
  require(tensor.ndim >= 0 && tensor.ndim <= max_ndim, "from_dlpack: the tensor has {} axes; the most is {}",
          tensor.ndim, max_ndim);
  const auto dims = [&](const std::int64_t* values) { return Dims(std::span(values, tensor.ndim)); };
  if (tensor.strides != nullptr) options.strides = dims(tensor.strides);
  const DType dtype = our_dtype(tensor.dtype);
  const Device device = our_device(tensor.device.device_type, tensor.device.device_id);

  // Whether or not from_pointer succeeds, the last copy of `owner` releases the tensor, and the capsule no longer does.
  PyCapsule_SetName(capsule.ptr(), Managed::consumed);
  std::shared_ptr<Managed> owner(managed, [](Managed* released) {
    if (released->deleter != nullptr) release_in_python([released] { released->deleter(released); });
  });
  options.deleter = [owner]() mutable { owner.reset(); };
  return from_pointer(static_cast<std::byte*>(tensor.data) + tensor.byte_offset, dims(tensor.shape), dtype, device,
                      std::move(options));
}

Array consume_capsule(nb::handle capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), VersionedTensor::capsule) != 0) return consume<VersionedTensor>(capsule);
  require(PyCapsule_IsValid(capsule.ptr(), LegacyTensor::capsule) != 0,
          "from_dlpack: the capsule holds no tensor; each can be used only once");
  return consume<LegacyTensor>(capsule);
}

nb::object request_capsule(nb::handle tensor) {
  const auto [type, index] = nb::cast<std::pair<int, int>>(tensor.attr("__dlpack_device__")());
  const Device device = our_device(type, index);
  nb::dict keywords;
  if (device.backend() != "cpu") {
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
nb::object make_capsule(const Array& x, std::uint64_t flags) {
  struct Export {
    Managed managed;
    Array array;
    Shape shape;
    Strides strides;
  };
  const auto [type, index] = dlpack_device(x.device());
  void* const data = x.data_ptr();
  auto* const owner = new Export{{}, x, x.shape(), x.strides()};
  Managed& managed = owner->managed;
  managed.tensor = {
      data, {type, index}, x.ndim(), dlpack_dtype(x.dtype()), owner->shape.begin(), owner->strides.begin()};
  managed.owner = owner;
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->owner); };
  if constexpr (std::is_same_v<Managed, VersionedTensor>) managed.flags = flags;
  return nb::steal(PyCapsule_New(&managed, Managed::capsule, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, Managed::capsule) == 0) return;  // a consumer took it
    const nb::error_scope keep_error;
    auto* const unused = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::capsule));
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
                             Py_TYPE(tensor.ptr())->tp_name);
  if (!is_tensor(tensor)) return consume_capsule(request_capsule(tensor));
  // PyTorch's capsule keeps the tensor, which `tensor.data = other` gives another storage. An alias that only we hold
  // keeps the storage itself, and shares the tensor's version.
  const nb::object alias = tensor.attr("detach")();
  Array x = consume_capsule(request_capsule(alias));
  watch_tensor(x, alias);
  return x;
}

bool shares_memory(Device device) {
  // A Vulkan address means something only to the device that we opened.
  return device.info().capabilities.pointers && device.backend() != "vulkan";
}

std::pair<int, int> dlpack_device(Device device) {
  const std::string& backend = device.backend();
  if (backend == "cpu") return {nb::device::cpu::value, 0};
  if (backend == "cuda") return {nb::device::cuda::value, device.index()};
  if (backend == "hip") return {nb::device::rocm::value, device.index()};
  if (backend == "vulkan") return {nb::device::vulkan::value, device.index()};
  constexpr int webgpu = 15;
  return {backend == "opencl" ? nb::device::opencl::value : webgpu, device.index()};
}

nb::object to_dlpack(const Array& x, std::optional<std::intptr_t> stream, bool versioned, bool copied) {
  const Device device = x.device();
  const bool on_host = device.backend() == "cpu";
  if (device.info().offline || !shares_memory(device)) {
    throw nb::buffer_error(("__dlpack__: memory on " + device.str() + " cannot be shared; use x.numpy()").c_str());
  }
  const bool read_only = runtime::is_read_only(x);
  if (read_only && !versioned) throw nb::buffer_error("__dlpack__: a read-only array needs max_version=(1, 0)");
  if (const auto* recording = runtime::Recording::current();
      recording != nullptr && recording->writes(*x.view().storage))
    runtime::refuse_while_recording("hand another library an array whose kernels have not run");
  runtime::note_use(*x.view().storage, false);
  without_gil([&] {
    if (on_host) {
      synchronize(device);
    } else if (stream != no_synchronization) {
      const bool is_default = !stream || (*stream == cuda_legacy_default && device.backend() == "cuda");
      device.context().driver().order_before(is_default ? nullptr : reinterpret_cast<void*>(*stream));
    }
  });
  const std::uint64_t flags = (read_only ? read_only_flag : 0) | (copied ? copied_flag : 0);
  return versioned ? make_capsule<VersionedTensor>(x, flags) : make_capsule<LegacyTensor>(x, flags);
}

}  // namespace warploom::python
