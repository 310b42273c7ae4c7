#include "backends/hip/api.hpp"

#include <algorithm>

#include "core/host/libraries.hpp"
#include "core/log.hpp"
#include "core/require.hpp"

namespace warploom::backends::hip {
namespace {

constexpr bool is_windows = host::this_system == host::System::windows;

/// A library's file names in one major version of ROCm.
using Names = std::vector<std::string> (*)(int major);

std::vector<std::string> runtime_names(int major) {
  return {is_windows ? fmt::format("amdhip64_{}.dll", major) : fmt::format("libamdhip64.so.{}", major)};
}

std::vector<std::string> compiler_names(int major) {
  if (!is_windows) return {fmt::format("libhiprtc.so.{}", major)};
  std::vector<std::string> names;
  for (int minor = 9; minor >= 0; --minor) names.push_back(fmt::format("hiprtc{:02}{:02}.dll", major, minor));
  return names;
}

SharedLibrary open_rocm(Names names_in) {
  // Two runtimes in one process do not know each other's memory and streams, so one that is loaded decides.
  const auto has_runtime = [](int major) { return SharedLibrary::in_process(runtime_names(major)[0]).has_value(); };
  int majors[] = {6, 7};
  std::ranges::stable_partition(majors, has_runtime);
  for (const std::string& name : names_in(majors[0])) {
    if (const auto loaded = SharedLibrary::in_process(name)) return *loaded;
  }

  const std::string roots[] = {environment("ROCM_PATH"), is_windows ? environment("HIP_PATH") : "/opt/rocm"};
  std::vector<std::string> candidates;
  for (const int major : majors) {
    for (const std::string& name : names_in(major)) {
      candidates.push_back(name);
      for (const std::string& root : roots) {
        if (!root.empty()) candidates.push_back(fmt::format("{}/{}/{}", root, is_windows ? "bin" : "lib", name));
      }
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
    const SharedLibrary library = open_rocm(runtime_names);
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

Rtc::Rtc() : EntryPoints(open_rocm(compiler_names)) {}

}  // namespace warploom::backends::hip
