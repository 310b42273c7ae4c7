#include "backends/vulkan/api.hpp"

#include "core/host/libraries.hpp"
#include "core/require.hpp"

namespace warploom::backends::vulkan {
namespace {

SharedLibrary open_loader() {
  try {
    return SharedLibrary(host::names_here({.gnu_linux = {"libvulkan.so.1", "libvulkan.so"},
                                           .macos = {"libvulkan.1.dylib"},
                                           .windows = {"vulkan-1.dll"}}));
  } catch (const Unsupported& error) {
    fail<Unsupported>("{}; install the Vulkan loader (libvulkan1) and your GPU's Vulkan driver", error.what());
  }
}

}  // namespace

Api::Api() : EntryPoints(open_loader()) {}

const Api& api() {
  static const Api* const functions = new Api;
  return *functions;
}

void check(Result result, const char* action) {
  if (result >= success) return;
  require<OutOfMemory>(result != error_out_of_host_memory && result != error_out_of_device_memory &&
                           result != error_memory_map_failed && result != error_too_many_objects,
                       "Vulkan had no memory to {} (error {})", action, result);
  fail<DeviceError>("Vulkan could not {} (error {}){}", action, result,
                    result == error_device_lost ? ": the device was lost" : "");
}

}  // namespace warploom::backends::vulkan
