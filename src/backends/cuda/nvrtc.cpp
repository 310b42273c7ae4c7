#include "backends/cuda/nvrtc.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <memory>

#include "core/log.hpp"
#include "core/require.hpp"

namespace warploom::backends::cuda {
namespace {

SharedLibrary open_nvrtc(int newest_major) {
  constexpr int oldest_major = 12;
  std::vector<std::string> candidates;
  for (int major = newest_major; major >= oldest_major; --major) {
    const std::string name = fmt::format("libnvrtc.so.{}", major);
    candidates.push_back(name);
    for (const std::string& toolkit :
         {environment("CUDA_HOME"), environment("CUDA_PATH"), std::string("/usr/local/cuda")}) {
      if (!toolkit.empty()) candidates.push_back(fmt::format("{}/lib64/{}", toolkit, name));
    }
  }
  require<Unsupported>(!candidates.empty(), "the NVIDIA driver is for CUDA {}; install one for CUDA {} or later",
                       newest_major, oldest_major);
  try {
    return SharedLibrary(candidates);
  } catch (const Unsupported& error) {
    fail<Unsupported>(
        "NVRTC was not found ({}); install the CUDA toolkit or NVIDIA's nvidia-cuda-nvrtc wheel, or add its folder to "
        "WARPLOOM_DRIVER_PATH",
        error.what());
  }
}

template <class... Args>
int invoke(const SharedLibrary& library, const char* symbol, Args... args) {
  int (*function)(Args...) = nullptr;
  library.bind(function, symbol);
  return function(args...);
}

}  // namespace

Nvrtc::Nvrtc(int newest_major) : library_(open_nvrtc(newest_major)) {
  int major = 0;
  int minor = 0;
  invoke(library_, "nvrtcVersion", &major, &minor);
  version_ = fmt::format("{}.{}", major, minor);
  has_cache_ = std::pair(major, minor) >= std::pair(12, 9);

  // NVRTC opens its companion by name alone, which fails in a folder that the loader does not search.
  if (Dl_info loaded; dladdr(library_.address("nvrtcVersion"), &loaded) != 0) {
    const std::string_view path = loaded.dli_fname;
    dlopen(fmt::format("{}libnvrtc-builtins.so.{}", path.substr(0, path.rfind('/') + 1), version_).c_str(), RTLD_LAZY);
  }

  int count = 0;
  invoke(library_, "nvrtcGetNumSupportedArchs", &count);
  std::vector<int> ascending(count);
  invoke(library_, "nvrtcGetSupportedArchs", ascending.data());
  newest_architecture_ = ascending.at(ascending.size() - 1);
}

std::string Nvrtc::fetch(Program program, const char* size_function, const char* get_function) const {
  std::size_t size = 0;
  invoke(library_, size_function, program, &size);
  std::string bytes(size, '\0');
  invoke(library_, get_function, program, bytes.data());
  return bytes;
}

Nvrtc::Output Nvrtc::compile(std::string_view name, const std::string& source, const std::string& architecture,
                             bool report_resources) const {
  const bool is_known = std::atoi(architecture.c_str() + std::string_view("sm_").size()) <= newest_architecture_;
  const std::string target =
      "--gpu-architecture=" + (is_known ? architecture : fmt::format("compute_{}", newest_architecture_));
  // Warnings 177 and 550 are about unused names, which generated code is full of.
  std::vector<const char*> options{target.c_str(), "--diag-suppress=177,550"};
  if (report_resources) options.push_back("--ptxas-options=--verbose");
  // A hit in NVRTC's own cache would leave the report empty.
  if (report_resources && has_cache_) options.push_back("--no-cache");

  Program program = nullptr;
  const char* const* const none = nullptr;
  require<DeviceError>(
      invoke(library_, "nvrtcCreateProgram", &program, source.c_str(), "kernel.cu", 0, none, none) == 0,
      "{}: NVRTC could not start", name);
  const auto destroy = [&](Program* owned) { invoke(library_, "nvrtcDestroyProgram", owned); };
  const std::unique_ptr<Program, decltype(destroy)> owner(&program, destroy);

  const int status = invoke(library_, "nvrtcCompileProgram", program, static_cast<int>(options.size()), options.data());
  std::string log = fetch(program, "nvrtcGetProgramLogSize", "nvrtcGetProgramLog");
  std::erase(log, '\0');
  if (status != 0) throw CompileError(name, log, source);
  return {is_known ? fetch(program, "nvrtcGetCUBINSize", "nvrtcGetCUBIN")
                   : fetch(program, "nvrtcGetPTXSize", "nvrtcGetPTX"),
          log};
}

}  // namespace warploom::backends::cuda
