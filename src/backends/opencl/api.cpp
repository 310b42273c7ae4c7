#include "backends/opencl/api.hpp"

#include "core/host/libraries.hpp"
#include "core/require.hpp"

namespace warploom::backends::opencl {
namespace {

SharedLibrary open_loader() {
  try {
    return SharedLibrary(host::names_here({.gnu_linux = {"libOpenCL.so.1"},
                                           .macos = {"/System/Library/Frameworks/OpenCL.framework/OpenCL"},
                                           .windows = {"OpenCL.dll"}}));
  } catch (const Unsupported& error) {
    fail<Unsupported>("{}; install an OpenCL loader (ocl-icd-libopencl1) and your GPU's OpenCL driver", error.what());
  }
}

}  // namespace

Api::Api() : EntryPoints(open_loader()) {}

const Api& api() {
  static const Api* const functions = new Api;
  return *functions;
}

void check(Status status, const char* action) {
  if (status == success) return;
  require<OutOfMemory>(
      status != mem_object_allocation_failure && status != out_of_host_memory && status != invalid_buffer_size,
      "OpenCL had no memory to {} (error {})", action, status);
  fail<DeviceError>("OpenCL could not {} (error {}){}", action, status,
                    status == out_of_resources ? ": the device ran out of resources, or was lost" : "");
}

}  // namespace warploom::backends::opencl
