#include "backends/cuda/api.hpp"

#include "core/host/libraries.hpp"
#include "core/shared_library.hpp"

namespace warploom::backends::cuda {

const Api& load_api() {
  static const Api loaded = [] {
    const SharedLibrary library(host::names_here({.gnu_linux = {"libcuda.so.1"}, .windows = {"nvcuda.dll"}}));
    Api api{};
    api.name = "CUDA";
    api.inlines_short_uploads = true;
    library.bind(api.init, "cuInit");
    library.bind(api.driver_version, "cuDriverGetVersion");
    library.bind(api.error_string, "cuGetErrorString");
    library.bind(api.device_count, "cuDeviceGetCount");
    library.bind(api.device_get, "cuDeviceGet");
    library.bind(api.device_name, "cuDeviceGetName");
    if (library.find("cuDeviceGetPCIBusId") != nullptr) library.bind(api.device_pci_address, "cuDeviceGetPCIBusId");
    library.bind(api.device_memory, "cuDeviceTotalMem_v2");
    library.bind(api.device_attribute, "cuDeviceGetAttribute");
    library.bind(api.retain_primary_context, "cuDevicePrimaryCtxRetain");
    library.bind(api.get_context, "cuCtxGetCurrent");
    library.bind(api.set_context, "cuCtxSetCurrent");
    library.bind(api.synchronize_context, "cuCtxSynchronize");
    library.bind(api.allocate, "cuMemAlloc_v2");
    library.bind(api.free, "cuMemFree_v2");
    library.bind(api.allocate_pinned, "cuMemAllocHost_v2");
    library.bind(api.copy_to_device, "cuMemcpyHtoDAsync_v2");
    library.bind(api.copy_to_host, "cuMemcpyDtoHAsync_v2");
    library.bind(api.load_module, "cuModuleLoadData");
    library.bind(api.unload_module, "cuModuleUnload");
    library.bind(api.get_function, "cuModuleGetFunction");
    library.bind(api.set_function_attribute, "cuFuncSetAttribute");
    library.bind(api.launch, "cuLaunchKernel");
    library.bind(api.synchronize_stream, "cuStreamSynchronize");
    library.bind(api.wait_for_event, "cuStreamWaitEvent");
    library.bind(api.create_event, "cuEventCreate");
    library.bind(api.destroy_event, "cuEventDestroy_v2");
    library.bind(api.record_event, "cuEventRecord");
    library.bind(api.query_event, "cuEventQuery");
    library.bind(api.synchronize_event, "cuEventSynchronize");
    library.bind(api.create_stream, "cuStreamCreate");
    library.bind(api.destroy_stream, "cuStreamDestroy_v2");
    library.bind(api.begin_capture, "cuStreamBeginCapture_v2");
    library.bind(api.end_capture, "cuStreamEndCapture");
    library.bind(api.destroy_graph, "cuGraphDestroy");
    library.bind(api.instantiate_graph, "cuGraphInstantiateWithFlags");
    library.bind(api.launch_graph, "cuGraphLaunch");
    library.bind(api.destroy_executable_graph, "cuGraphExecDestroy");
    if (library.find("cuStreamGetCtx") != nullptr) {
      library.bind(api.stream_context, "cuStreamGetCtx");
      library.bind(api.context_device, "cuCtxGetDevice");
    }
    if (library.find("cuTensorMapEncodeTiled") != nullptr) {
      library.bind(api.launch_configured, "cuLaunchKernelEx");
      library.bind(api.encode_tensor_map, "cuTensorMapEncodeTiled");
      library.bind(api.encode_im2col_map, "cuTensorMapEncodeIm2col");
    }
    if (library.find("cuOccupancyMaxPotentialClusterSize") != nullptr) {
      library.bind(api.largest_cluster, "cuOccupancyMaxPotentialClusterSize");
      library.bind(api.release_primary_context, "cuDevicePrimaryCtxRelease_v2");
    }
    if (library.find("cuStreamGetCaptureInfo_v3") != nullptr) {
      library.bind(api.capture_info, "cuStreamGetCaptureInfo_v3");
      library.bind(api.update_capture_dependencies, "cuStreamUpdateCaptureDependencies_v2");
    }
    return api;
  }();
  return loaded;
}

}  // namespace warploom::backends::cuda
