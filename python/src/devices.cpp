#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "core/require.hpp"
#include "module.hpp"
#include "scope.hpp"
#include "stable_abi.hpp"
#include "struct_repr.hpp"

namespace warploom::python {
namespace {

using namespace nb::literals;

/// A raw handle, or a PyTorch or CuPy stream.
void* stream_handle(nb::handle stream) {
  for (const char* attribute : {"cuda_stream", "ptr"}) {
    if (nb::hasattr(stream, attribute)) return stream_handle(nb::object(stream.attr(attribute)));
  }
  require<ArgumentTypeError>(PyLong_Check(stream.ptr()), "stream: expected a stream or its integer handle, not {}",
                             nb::inst_name(stream).c_str());
  void* const handle = PyLong_AsVoidPtr(stream.ptr());
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return handle;
}

void bind_info(nb::module_& module) {
  nb::class_<Capabilities>(module, "Capabilities", "What kernels may use on a device.")
      .def_ro("float64", &Capabilities::float64)
      .def_ro("pointers", &Capabilities::pointers)
      .def_ro("accurate_math", &Capabilities::accurate_math)
      .def_ro("exact_fma", &Capabilities::exact_fma)
      .def_ro("inline_ptx", &Capabilities::inline_ptx)
      .def_ro("warp_mma", &Capabilities::warp_mma)
      .def_ro("warpgroup_mma", &Capabilities::warpgroup_mma)
      .def_ro("host_memory", &Capabilities::host_memory)
      .def_ro("fences", &Capabilities::fences)
      .def_ro("matrix_loads", &Capabilities::matrix_loads)
      .def_ro("async_copies", &Capabilities::async_copies)
      .def_ro("tensor_maps", &Capabilities::tensor_maps)
      .def_ro("early_launch", &Capabilities::early_launch)
      .def("__repr__", describe_fields);
  nb::class_<MatrixUnit>(module, "MatrixUnit", "A tensor core or its like, which multiplies one block at a time.")
      .def_prop_ro(
          "shape", [](const MatrixUnit& self) { return Shape{self.rows, self.columns, self.depth}; },
          "A block's rows, its columns, and the length of its sums.")
      .def_ro("operand_dtype", &MatrixUnit::operand_dtype, "float32 stands for tf32.")
      .def_ro("sum_dtype", &MatrixUnit::sum_dtype)
      .def_ro("threads", &MatrixUnit::threads)
      .def("__repr__", describe_fields);
  nb::class_<DeviceInfo>(module, "DeviceInfo", "A device's name, memory, limits and capabilities.")
      .def_ro("name", &DeviceInfo::name)
      .def_ro("backend", &DeviceInfo::backend)
      .def_ro("architecture", &DeviceInfo::architecture)
      .def_ro("driver", &DeviceInfo::driver)
      .def_ro("is_gpu", &DeviceInfo::is_gpu)
      .def_ro("offline", &DeviceInfo::offline)
      .def_ro("memory_bytes", &DeviceInfo::memory_bytes)
      .def_ro("max_buffer_bytes", &DeviceInfo::max_buffer_bytes)
      .def_ro("max_buffers", &DeviceInfo::max_buffers)
      .def_ro("compute_units", &DeviceInfo::compute_units)
      .def_ro("max_workgroup_size", &DeviceInfo::max_workgroup_size)
      .def_ro("max_shared_bytes", &DeviceInfo::max_shared_bytes)
      .def_ro("subgroup_width", &DeviceInfo::subgroup_width)
      .def_ro("max_cluster_size", &DeviceInfo::max_cluster_size)
      .def_ro("vector_bytes", &DeviceInfo::vector_bytes)
      .def_ro("max_loop_iterations", &DeviceInfo::max_loop_iterations)
      .def_ro("pci_address", &DeviceInfo::pci_address)
      .def_ro("capabilities", &DeviceInfo::capabilities)
      .def_ro("matrix_units", &DeviceInfo::matrix_units)
      .def("__repr__", describe_fields);
  nb::class_<MemoryStats>(module, "MemoryStats", "Bytes in a device's memory pool.")
      .def_ro("in_use", &MemoryStats::in_use)
      .def_ro("cached", &MemoryStats::cached)
      .def_ro("peak_in_use", &MemoryStats::peak_in_use)
      .def("__repr__", describe_fields);
}

/// Binds a function of an optional device, which runs without the GIL.
template <class Result>
void def_on_device(nb::module_& module, const char* name, Result (*function)(OptionalDevice), const char* doc) {
  module.def(
      name,
      [function](DeviceLike device) {
        const OptionalDevice chosen = to_optional_device(device);
        const ReleasedGil release;
        return function(chosen);
      },
      "device"_a = nb::none(), doc);
}

}  // namespace

Device to_device(nb::handle object) {
  if (nb::isinstance<Device>(object)) return *nb::inst_ptr<Device>(object);
  const std::string kind = name_of_type(object);
  require<ArgumentTypeError>(PyUnicode_Check(object.ptr()) || kind == "torch.device",
                             "device: expected a Device or a name such as \"cuda:0\", not {}", kind);
  return {nb::str(object).c_str()};
}

OptionalDevice to_optional_device(nb::handle object) {
  if (object.is_none()) return {};
  return to_device(object);
}

void bind_devices(nb::module_& module) {
  bind_info(module);
  nb::class_<Device>(module, "Device", "A device, such as \"cuda:0\". A back end's name alone means its best device.",
                     nb::is_final())
      .def(nb::init_implicit<std::string>(), "name"_a)
      .def(nb::init<Device>(), "device"_a)
      .def_prop_ro("backend", &Device::backend)
      .def_prop_ro("index", &Device::index)
      .def_prop_ro("info", &Device::info, nb::rv_policy::reference)
      .def("__str__", &Device::str)
      .def("__repr__", [](Device self) { return nb::str("Device({!r})").format(self.str()); })
      .def("__hash__", [](Device self) { return nb::hash(nb::cast(self.str())); })
      .def("__reduce__", [](Device self) { return nb::make_tuple(nb::type<Device>(), nb::make_tuple(self.str())); })
      .def(
          "__eq__",
          [](Device self, nb::handle other) {
            if (PyUnicode_Check(other.ptr())) return self.str() == nb::str(other).c_str();
            return nb::isinstance<Device>(other) && self == nb::cast<Device>(other);
          },
          "other"_a.none());

  module.def("devices", devices, Waits(), "Every device that is present.");
  module.def(
      "absent_backends",
      [] {
        nb::typed<nb::dict, std::string, std::string> reasons;
        for (const AbsentBackend& backend : without_gil(absent_backends))
          reasons[backend.name.c_str()] = backend.reason;
        return reasons;
      },
      "For each back end without a device: why, and what to install.");
  module.def("default_device", default_device, Waits(),
             "The device last set, else the one that WARPLOOM_DEVICE names, else the best real GPU, else cpu.");
  module.def(
      "set_default_device", [](DeviceLike device) { set_default_device(to_device(device)); }, "device"_a,
      "Sets where new arrays go, for all threads.");
  def_on_device(module, "synchronize", synchronize,
                "Waits for queued work, and raises what only the device could see.");
  def_on_device(module, "memory_stats", memory_stats, "The bytes that the device's pool has in use and cached.");
  def_on_device(module, "reset_peak_memory", reset_peak_memory, "Starts `peak_in_use` again from what is in use now.");
  def_on_device(module, "empty_cache", empty_cache, "Gives the pool's unused memory back to the driver.");

  nb::class_<Scope>(module, "Scope", "A setting that holds for this thread inside a `with` block.")
      .def("__enter__", &Scope::enter)
      .def("__exit__", [](const Scope& self, const nb::args& /*exception*/) { self.exit(); });
  module.def(
      "stream",
      [](nb::handle handle, DeviceLike device) {
        return Scope{[stream = stream_handle(handle), device = to_optional_device(device)] {
          return std::make_shared<StreamGuard>(stream, device);
        }};
      },
      "handle"_a, "device"_a = nb::none(),
      "Inside `with`, this thread's work on the stream's GPU goes to a CUDA or HIP stream: its handle, or a PyTorch or "
      "CuPy stream.");
}

}  // namespace warploom::python
