// The real wgpu-native, which this is linked to, passed off as the version in DISGUISE_VERSION on an Apple GPU.
#include <dlfcn.h>

#include <cstdlib>

#include "backends/webgpu/types.hpp"

using namespace warploom::backends::webgpu;

template <class Function>
Function* real(Function*, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

extern "C" {

std::uint32_t wgpuGetVersion() { return std::atoi(std::getenv("DISGUISE_VERSION")) << 24; }

Code wgpuAdapterGetInfo(WGPUAdapter adapter, WGPUAdapterInfo* info) {
  const Code status = real(wgpuAdapterGetInfo, __func__)(adapter, info);
  info->backendType = WGPUBackendType_Metal;
  return status;
}

Code wgpuAdapterGetLimits(WGPUAdapter adapter, WGPULimits* limits) {
  const Code status = real(wgpuAdapterGetLimits, __func__)(adapter, limits);
  limits->maxStorageBuffersPerShaderStage = 31;
  return status;
}

}  // extern "C"
