#include "backends/webgpu/api.hpp"

#include "core/host/libraries.hpp"
#include "core/log.hpp"
#include "core/require.hpp"

namespace warploom::backends::webgpu {
namespace {

/// Its structs change between versions.
void check_version(const SharedLibrary& library) {
  std::uint32_t (*get_version)() = nullptr;
  library.bind(get_version, "wgpuGetVersion");
  const unsigned major = get_version() >> 24;
  // A build from source reports no version. This function came and went with the structs that we declare.
  const bool fits = major == 0 ? library.find("wgpuGetInstanceCapabilities") != nullptr : major == 27;
  require<Unsupported>(fits, "{} is {}", library.name(),
                       major == 0 ? "not version 27" : fmt::format("version {}", major));
}

constexpr std::string_view remedy =
    "Install wgpu-native 27, with `pip install 'wgpu>=0.26,<0.32'` beside Warploom's wheel or from conda-forge, or add "
    "its folder to WARPLOOM_DRIVER_PATH";

SharedLibrary open_library() {
  // PyPI's wgpu package has it under the longer names.
  std::vector<std::string> candidates =
      host::names_here({.gnu_linux = {"libwgpu_native.so", "libwgpu_native-release.so"},
                        .macos = {"libwgpu_native.dylib", "libwgpu_native-release.dylib"},
                        .windows = {"wgpu_native.dll", "wgpu_native-release.dll"}});
  if (const std::string conda = environment("CONDA_PREFIX"); !conda.empty())
    candidates.push_back(conda + (host::this_system == host::System::windows ? "/Library/bin/" : "/lib/") +
                         candidates[0]);
#ifdef WARPLOOM_WGPU_LIBRARY
  candidates.emplace_back(WARPLOOM_WGPU_LIBRARY);
#endif
  try {
    return SharedLibrary(candidates, check_version);
  } catch (const Unsupported& error) {
    fail<Unsupported>("{}. {}", error.what(), remedy);
  }
}

}  // namespace

Api::Api() : EntryPoints(open_library()) {}

}  // namespace warploom::backends::webgpu
