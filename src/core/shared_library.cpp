#include "core/shared_library.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>

#include "core/log.hpp"
#include "core/require.hpp"

namespace warploom {
namespace {

/// Each file name in each folder of WARPLOOM_DRIVER_PATH, then the candidates as they are.
std::vector<std::string> search_order(const std::vector<std::string>& candidates) {
  std::vector<std::string> paths;
  const std::string folders = environment("WARPLOOM_DRIVER_PATH");
  for (std::size_t start = 0; start < folders.size();) {
    const std::size_t end = std::min(folders.find(':', start), folders.size());
    for (const std::string& name : candidates) {
      if (end > start && name.find('/') == std::string::npos)
        paths.push_back(folders.substr(start, end - start) + "/" + name);
    }
    start = end + 1;
  }
  paths.insert(paths.end(), candidates.begin(), candidates.end());
  return paths;
}

}  // namespace

SharedLibrary::SharedLibrary(const std::vector<std::string>& candidates, const Check& check) {
  std::string reason = "no library was named";
  bool was_found = false;
  for (const std::string& path : search_order(candidates)) {
    handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    name_ = path;
    std::string error;
    try {
      if (handle_ != nullptr && check) check(*this);
      if (handle_ != nullptr) return;
      error = dlerror();
    } catch (const Unsupported& refusal) {
      error = refusal.what();
    }
    // Why a file that is there will not do says more than that another is missing.
    const bool is_there =
        handle_ != nullptr || (path.find('/') != std::string::npos && access(path.c_str(), F_OK) == 0);
    if (!was_found && (is_there || path == candidates.front())) reason = error;
    was_found |= is_there;
  }
  fail<Unsupported>("{}", reason);
}

std::optional<SharedLibrary> SharedLibrary::in_process(const std::string& name) {
  SharedLibrary library;
  library.handle_ = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
  library.name_ = name;
  return library.handle_ != nullptr ? std::optional(library) : std::nullopt;
}

void* SharedLibrary::find(const char* symbol) const { return dlsym(handle_, symbol); }

void* SharedLibrary::address(const char* symbol) const {
  void* found = find(symbol);
  require<Unsupported>(found != nullptr, "{} is too old: it has no {}", name_, symbol);
  return found;
}

}  // namespace warploom
