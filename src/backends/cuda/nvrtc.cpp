#include "backends/cuda/nvrtc.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>

#include "core/host/libraries.hpp"
#include "core/log.hpp"
#include "core/require.hpp"

namespace warploom::backends::cuda {
namespace {

constexpr int oldest_major = 12;
constexpr bool is_windows = host::this_system == host::System::windows;

/// Throws Unsupported, with the loader's reason.
const Nvrtc& load(int major) {
  static std::mutex mutex;
  static auto& loaded = *new std::map<int, Nvrtc>;
  const std::lock_guard lock(mutex);
  if (const auto found = loaded.find(major); found != loaded.end()) return found->second;
  const std::string name = is_windows ? fmt::format("nvrtc64_{}0_0.dll", major) : fmt::format("libnvrtc.so.{}", major);
  const char* const folder = !is_windows ? "lib64" : major >= 13 ? "bin/x64" : "bin";
  std::vector<std::string> candidates{name};
  for (const std::string& toolkit :
       {environment("CUDA_HOME"), environment("CUDA_PATH"), std::string("/usr/local/cuda")}) {
    if (!toolkit.empty()) candidates.push_back(fmt::format("{}/{}/{}", toolkit, folder, name));
  }
  return loaded.try_emplace(major, SharedLibrary(candidates)).first->second;
}

/// NVRTC opens its companion by name alone, which fails in a folder that the loader does not search.
void load_builtins_beside(const std::string& nvrtc, int major, int minor) {
  const std::string name = is_windows ? fmt::format("nvrtc-builtins64_{}{}.dll", major, minor)
                                      : fmt::format("libnvrtc-builtins.so.{}.{}", major, minor);
  try {
    host::open_library(nvrtc.substr(0, nvrtc.find_last_of("/\\") + 1) + name);
  } catch (const host::Failure&) {
    // NVRTC may yet find it, and says so in its log if it does not.
  }
}

template <class... Args>
int invoke(const SharedLibrary& library, const char* symbol, Args... args) {
  int (*function)(Args...) = nullptr;
  library.bind(function, symbol);
  return function(args...);
}

}  // namespace

int capability_of(const std::string& architecture) {
  return architecture.starts_with("sm_") ? std::atoi(architecture.c_str() + 3) : 0;
}

const Nvrtc& Nvrtc::find(int capability, int newest_major) {
  require<Unsupported>(newest_major >= oldest_major,
                       "the NVIDIA driver is for CUDA {}; install one for CUDA {} or later", newest_major,
                       oldest_major);
  std::string reasons;
  for (int major = newest_major; major >= oldest_major; --major) {
    if (!reasons.empty()) reasons += "; ";
    try {
      const Nvrtc& compiler = load(major);
      if (compiler.capabilities_.front() <= capability) return compiler;
      reasons += fmt::format("NVRTC {} starts at sm_{}", compiler.version_, compiler.capabilities_.front());
    } catch (const Unsupported& error) {
      reasons += error.what();
    }
  }
  fail<Unsupported>(
      "NVRTC was not found for sm_{} ({}); install NVIDIA's nvidia-cuda-nvrtc-cu12 wheel or the CUDA toolkit, or add "
      "its folder to WARPLOOM_DRIVER_PATH",
      capability, reasons);
}

Nvrtc::Nvrtc(SharedLibrary library) : library_(std::move(library)) {
  int major = 0;
  int minor = 0;
  invoke(library_, "nvrtcVersion", &major, &minor);
  version_ = fmt::format("{}.{}", major, minor);
  has_minimal_mode_ = std::pair(major, minor) >= std::pair(12, 4);
  has_cache_ = std::pair(major, minor) >= std::pair(12, 9);
  load_builtins_beside(host::binary_holding(library_.address("nvrtcVersion")), major, minor);

  int count = 0;
  invoke(library_, "nvrtcGetNumSupportedArchs", &count);
  require<Unsupported>(count > 0, "{} lists no architecture", library_.name());
  capabilities_.resize(count);
  invoke(library_, "nvrtcGetSupportedArchs", capabilities_.data());
}

std::string Nvrtc::fetch(Program program, const char* size_function, const char* get_function) const {
  std::size_t size = 0;
  invoke(library_, size_function, program, &size);
  std::string bytes(size, '\0');
  if (size > 0) invoke(library_, get_function, program, bytes.data());
  return bytes;
}

std::vector<std::string> Nvrtc::options(const std::string& architecture, Use use) const {
  const int capability = capability_of(architecture);
  std::string target = architecture;
  if (!std::ranges::binary_search(capabilities_, capability)) {
    // The first of a generation is taken, since later ones have been renumbered: sm_101 became sm_110.
    int older = capabilities_.front();
    for (const int known : capabilities_) older = known < capability && known % 10 == 0 ? known : older;
    target = fmt::format("compute_{}", older);
  }
  // Warnings 177 and 550 are about unused names, which generated code is full of.
  std::vector<std::string> options{"--gpu-architecture=" + target, "--diag-suppress=177,550"};
  // It gives the same code, about 6 ms sooner.
  if (use == Use::generated && has_minimal_mode_) options.emplace_back("--minimal");
  if (use == Use::report) options.emplace_back("--ptxas-options=--verbose");
  // A hit in NVRTC's own cache would leave the report empty.
  if (use == Use::report && has_cache_) options.emplace_back("--no-cache");
  return options;
}

Nvrtc::Output Nvrtc::compile(std::string_view name, const std::string& source,
                             const std::vector<std::string>& options) const {
  Program program = nullptr;
  const char* const* const none = nullptr;
  require<DeviceError>(
      invoke(library_, "nvrtcCreateProgram", &program, source.c_str(), "kernel.cu", 0, none, none) == 0,
      "{}: NVRTC could not start", name);
  const auto destroy = [&](Program* owned) { invoke(library_, "nvrtcDestroyProgram", owned); };
  const std::unique_ptr<Program, decltype(destroy)> owner(&program, destroy);

  std::vector<const char*> words;
  for (const std::string& option : options) words.push_back(option.c_str());
  const int status = invoke(library_, "nvrtcCompileProgram", program, static_cast<int>(words.size()), words.data());
  std::string log = fetch(program, "nvrtcGetProgramLogSize", "nvrtcGetProgramLog");
  std::erase(log, '\0');
  if (status != 0) throw CompileError(name, log, source);
  const std::string machine_code = fetch(program, "nvrtcGetCUBINSize", "nvrtcGetCUBIN");
  return {machine_code.empty() ? fetch(program, "nvrtcGetPTXSize", "nvrtcGetPTX") : machine_code, log};
}

}  // namespace warploom::backends::cuda
