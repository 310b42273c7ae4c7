#include "core/shared_library.hpp"

#include <algorithm>

#include "core/host/libraries.hpp"
#include "core/host/paths.hpp"
#include "core/log.hpp"
#include "core/require.hpp"

namespace warploom {
namespace {

namespace fs = std::filesystem;

/// Where the wheels of NVRTC, wgpu-native and OpenBLAS keep their libraries.
constexpr const char* folders_in_wheels[] = {
    "nvidia/cu13/lib",       "nvidia/cu13/bin/x86_64", "nvidia/cuda_nvrtc/lib",
    "nvidia/cuda_nvrtc/bin", "wgpu/resources",         "scipy_openblas32/lib",
};

bool is_path(const std::string& name) { return name.find_first_of("/\\") != std::string::npos; }

bool file_exists(const std::string& path) {
  std::error_code unreadable;
  return fs::exists(host::to_path(path), unreadable);
}

/// Python's site-packages, if this code is in the module or the command of an installed wheel.
std::optional<fs::path> site_packages() {
  fs::path folder = host::to_path(host::binary_holding(folders_in_wheels)).parent_path();
  if (folder.filename() == "bin") folder = folder.parent_path();
  if (!folder.is_absolute() || !file_exists(host::to_text(folder / "__init__.py"))) return std::nullopt;
  return folder.parent_path();
}

/// WARPLOOM_DRIVER_PATH, then the wheels beside ours.
std::vector<std::string> preferred_folders() {
  std::vector<std::string> folders;
  const std::string list = environment("WARPLOOM_DRIVER_PATH");
  for (std::size_t start = 0; start < list.size();) {
    const std::size_t end = std::min(list.find(host::list_separator, start), list.size());
    if (end > start) folders.push_back(list.substr(start, end - start));
    start = end + 1;
  }
  if (const std::optional<fs::path> site = site_packages()) {
    for (const char* folder : folders_in_wheels) folders.push_back(host::to_text(*site / folder));
  }
  return folders;
}

std::vector<std::string> search_order(const std::vector<std::string>& candidates) {
  std::vector<std::string> paths;
  const auto look_in = [&](const std::vector<std::string>& folders) {
    for (const std::string& folder : folders) {
      for (const std::string& name : candidates) {
        if (!is_path(name)) paths.push_back(fmt::format("{}/{}", folder, name));
      }
    }
  };
  look_in(preferred_folders());
  paths.insert(paths.end(), candidates.begin(), candidates.end());
  look_in(host::other_library_folders());
  return paths;
}

}  // namespace

SharedLibrary::SharedLibrary(const std::vector<std::string>& candidates, const Check& check) {
  std::string reason = "its library is not made for this operating system";
  bool was_found = false;
  for (const std::string& path : search_order(candidates)) {
    name_ = path;
    std::string error;
    // Why a file that is there will not do says more than that another is missing.
    bool is_there = true;
    try {
      handle_ = host::open_library(path);
      if (check) check(*this);
      return;
    } catch (const host::Failure& failure) {
      error = failure.reason;
      is_there = is_path(path) && file_exists(path);
    } catch (const Unsupported& refusal) {
      error = refusal.what();
    }
    if (!was_found && (is_there || path == candidates.front())) reason = error;
    was_found |= is_there;
  }
  fail<Unsupported>("{}", reason);
}

std::optional<SharedLibrary> SharedLibrary::in_process(const std::string& name) {
  SharedLibrary library;
  library.handle_ = host::loaded_library(name);
  library.name_ = name;
  return library.handle_ != nullptr ? std::optional(library) : std::nullopt;
}

void* SharedLibrary::find(const char* symbol) const { return host::find_symbol(handle_, symbol); }

void* SharedLibrary::address(const char* symbol) const {
  void* found = find(symbol);
  require<Unsupported>(found != nullptr, "{} is too old: it has no {}", name_, symbol);
  return found;
}

}  // namespace warploom
