// A HIP runtime with two devices whose memory is the host's. It runs no kernel, but prints each launch. With
// STAND_IN_LOST set, launches fail as on a lost device. MAJOR is its version, and a stream's lowest bit is its device.
#include <hip/hip_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace {

constexpr std::size_t memory_bytes = 1 << 26;
thread_local int current_device = 0;

template <class T>
hipError_t give(T* place, T value) {
  *place = value;
  return hipSuccess;
}

hipError_t copy(void* to, const void* from, std::size_t bytes) {
  std::memcpy(to, from, bytes);
  return hipSuccess;
}

}  // namespace

extern "C" {

hipError_t hipInit(unsigned) { return hipSuccess; }
hipError_t hipRuntimeGetVersion(int* version) { return give(version, MAJOR * 10000000); }
hipError_t hipDrvGetErrorString(hipError_t, const char** text) {
  return give<const char*>(text, "the stand-in failed");
}
hipError_t hipGetDeviceCount(int* count) { return give(count, 2); }
hipError_t hipDeviceGet(hipDevice_t* device, int ordinal) { return give(device, ordinal); }
hipError_t hipDeviceGetName(char* name, int, hipDevice_t) { return copy(name, "Stand-in", 9); }
hipError_t hipDeviceTotalMem(std::size_t* bytes, hipDevice_t) { return give(bytes, memory_bytes); }
hipError_t hipGetDevice(int* device) { return give(device, current_device); }
int hipGetStreamDeviceId(hipStream_t stream) { return reinterpret_cast<std::size_t>(stream) & 1; }
hipError_t hipSetDevice(int device) { return give(&current_device, device); }

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int) {
  if (attribute == hipDeviceAttributeWarpSize) return give(value, 64);
  if (attribute == hipDeviceAttributeMultiprocessorCount) return give(value, 104);
  if (attribute == hipDeviceAttributeMaxSharedMemoryPerBlock) return give(value, 65536);
  return hipErrorInvalidValue;
}

hipError_t hipGetDevicePropertiesR0000(hipDeviceProp_t* properties, int) {
  *properties = {};
  std::strcpy(properties->gcnArchName, "gfx90a:sramecc+:xnack-");
  return hipSuccess;
}

hipError_t hipMalloc(void** pointer, std::size_t bytes) {
  return bytes > memory_bytes ? hipErrorOutOfMemory : give(pointer, std::aligned_alloc(256, bytes));
}
hipError_t hipHostMalloc(void** pointer, std::size_t bytes, unsigned) { return hipMalloc(pointer, bytes); }
hipError_t hipFree(void* pointer) {
  std::free(pointer);
  return hipSuccess;
}
hipError_t hipMemcpyHtoDAsync(hipDeviceptr_t to, void* from, std::size_t bytes, hipStream_t) {
  return copy(to, from, bytes);
}
hipError_t hipMemcpyDtoHAsync(void* to, hipDeviceptr_t from, std::size_t bytes, hipStream_t) {
  return copy(to, from, bytes);
}

hipError_t hipModuleLoadData(hipModule_t*, const void* image) {
  return std::string_view(static_cast<const char*>(image), 4) == "\177ELF" ? hipSuccess : hipErrorInvalidImage;
}
hipError_t hipModuleUnload(hipModule_t) { return hipSuccess; }
hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t, const char* name) {
  return give(function, reinterpret_cast<hipFunction_t>(strdup(name)));
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                                 unsigned, hipStream_t stream, void** parameters, void**) {
  if (std::getenv("STAND_IN_LOST") != nullptr) return hipErrorLaunchFailure;
  std::printf("%s on %d in stream %#zx, writing %p\n", reinterpret_cast<const char*>(function), current_device,
              reinterpret_cast<std::size_t>(stream), *static_cast<void**>(parameters[0]));
  return hipSuccess;
}

hipError_t hipDeviceSynchronize() { return hipSuccess; }
hipError_t hipStreamSynchronize(hipStream_t) { return hipSuccess; }
hipError_t hipStreamWaitEvent(hipStream_t, hipEvent_t, unsigned) { return hipSuccess; }
hipError_t hipEventCreateWithFlags(hipEvent_t*, unsigned) { return hipSuccess; }
hipError_t hipEventDestroy(hipEvent_t) { return hipSuccess; }
hipError_t hipEventRecord(hipEvent_t, hipStream_t) { return hipSuccess; }
hipError_t hipEventQuery(hipEvent_t) { return hipSuccess; }
hipError_t hipEventSynchronize(hipEvent_t) { return hipSuccess; }

}  // extern "C"
