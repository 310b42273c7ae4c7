#include "backends/hip/api.hpp"

#include <algorithm>

#include "core/log.hpp"
#include "core/require.hpp"

namespace warploom::backends::hip {
namespace {

SharedLibrary open_rocm(std::string_view stem) {
  // Two runtimes in one process do not know each other's memory and streams, so one that is loaded decides.
  const auto has_runtime = [](int major) {
    return SharedLibrary::in_process(fmt::format("libamdhip64.so.{}", major)).has_value();
  };
  int majors[] = {6, 7};
  std::ranges::stable_partition(majors, has_runtime);
  const auto name_of = [&](int major) { return fmt::format("{}.so.{}", stem, major); };
  if (const auto loaded = SharedLibrary::in_process(name_of(majors[0]))) return *loaded;

  std::vector<std::string> candidates;
  for (const int major : majors) {
    candidates.push_back(name_of(major));
    for (const std::string& root : {environment("ROCM_PATH"), std::string("/opt/rocm")}) {
      if (!root.empty()) candidates.push_back(fmt::format("{}/lib/{}", root, name_of(major)));
    }
  }
  try {
    return SharedLibrary(candidates);
  } catch (const Unsupported& error) {
    fail<Unsupported>("{}; install ROCm 6 or later, or add its lib folder to WARPLOOM_DRIVER_PATH", error.what());
  }
}

/// What stands behind the entries that HIP spells unlike CUDA.
struct {
  Result (*get_device)(int* device);
  Result (*set_device)(int device);
  int (*stream_device)(Handle stream);
  Result (*allocate_pinned)(void** pointer, std::size_t bytes, unsigned flags);
} unlike;

// HIP has deprecated contexts, so a device's number stands for its own.
Handle context_of(int device) { return reinterpret_cast<Handle>(std::intptr_t{device} + 1); }

void adapt(Api& api) {
  api.retain_primary_context = [](Handle* context, int device) {
    *context = context_of(device);
    return modules::success;
  };
  api.get_context = [](Handle* context) {
    int device = 0;
    const Result result = unlike.get_device(&device);
    *context = context_of(device);
    return result;
  };
  api.set_context = [](Handle context) {
    return unlike.set_device(static_cast<int>(reinterpret_cast<std::intptr_t>(context) - 1));
  };
  api.allocate_pinned = [](void** pointer, std::size_t bytes) { return unlike.allocate_pinned(pointer, bytes, 0); };
  if (unlike.stream_device == nullptr) return;
  api.stream_context = [](Handle stream, Handle* context) {
    *context = context_of(unlike.stream_device(stream));
    return modules::success;
  };
  api.context_device = [](int* device) { return unlike.get_device(device); };
}

}  // namespace

const Api& load_api() {
  static const Api loaded = [] {
    const SharedLibrary library = open_rocm("libamdhip64");
    Api api{};
    api.name = "HIP";
    library.bind(api.init, "hipInit");
    library.bind(api.driver_version, "hipRuntimeGetVersion");
    library.bind(api.error_string, "hipDrvGetErrorString");
    library.bind(api.device_count, "hipGetDeviceCount");
    library.bind(api.device_get, "hipDeviceGet");
    library.bind(api.device_name, "hipDeviceGetName");
    if (library.find("hipDeviceGetPCIBusId") != nullptr) library.bind(api.device_pci_address, "hipDeviceGetPCIBusId");
    library.bind(api.device_memory, "hipDeviceTotalMem");
    library.bind(api.device_attribute, "hipDeviceGetAttribute");
    library.bind(api.device_properties, "hipGetDevicePropertiesR0000");
    library.bind(api.synchronize_context, "hipDeviceSynchronize");
    library.bind(api.allocate, "hipMalloc");
    library.bind(api.free, "hipFree");
    library.bind(api.copy_to_device, "hipMemcpyHtoDAsync");
    library.bind(api.copy_to_host, "hipMemcpyDtoHAsync");
    library.bind(api.load_module, "hipModuleLoadData");
    library.bind(api.unload_module, "hipModuleUnload");
    library.bind(api.get_function, "hipModuleGetFunction");
    library.bind(api.launch, "hipModuleLaunchKernel");
    library.bind(api.synchronize_stream, "hipStreamSynchronize");
    library.bind(api.wait_for_event, "hipStreamWaitEvent");
    library.bind(api.create_event, "hipEventCreateWithFlags");
    library.bind(api.destroy_event, "hipEventDestroy");
    library.bind(api.record_event, "hipEventRecord");
    library.bind(api.query_event, "hipEventQuery");
    library.bind(api.synchronize_event, "hipEventSynchronize");
    if (library.find("hipGetStreamDeviceId") != nullptr) library.bind(unlike.stream_device, "hipGetStreamDeviceId");
    library.bind(unlike.get_device, "hipGetDevice");
    library.bind(unlike.set_device, "hipSetDevice");
    library.bind(unlike.allocate_pinned, "hipHostMalloc");
    adapt(api);
    return api;
  }();
  return loaded;
}

Rtc::Rtc() : EntryPoints(open_rocm("libhiprtc")) {}

}  // namespace warploom::backends::hip
