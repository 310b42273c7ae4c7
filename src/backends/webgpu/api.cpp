#include "backends/webgpu/api.hpp"

#include "core/require.hpp"

namespace warploom::backends::webgpu {
namespace {

constexpr unsigned supported_major_version = 27;

SharedLibrary open_library() {
  try {
    return SharedLibrary({"libwgpu_native.so", "libwgpu_native.dylib", WARPLOOM_WGPU_LIBRARY});
  } catch (const Unsupported& error) {
    fail<Unsupported>("{}. Install conda-forge's wgpu-native {}, and add its lib folder to WARPLOOM_DRIVER_PATH",
                      error.what(), supported_major_version);
  }
}

}  // namespace

Api::Api() : EntryPoints(open_library()) {
  // Its structs change between versions. Packagers' builds report none.
  const unsigned major = get_version() >> 24;
  require<Unsupported>(major == 0 || major == supported_major_version, "wgpu-native is version {}; install version {}",
                       major, supported_major_version);
}

const Api& api() {
  static const Api* const functions = new Api;
  return *functions;
}

std::string to_string(WGPUStringView text) {
  if (text.data == nullptr) return {};
  return text.length == WGPU_STRLEN ? std::string(text.data) : std::string(text.data, text.length);
}

}  // namespace warploom::backends::webgpu
