#include "core/host/libraries.hpp"

#include <dlfcn.h>

namespace warploom::host {

void* open_library(const std::string& name) {
  void* const library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw Failure{dlerror()};
  return library;
}

void* loaded_library(const std::string& name) { return dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD); }

void* find_symbol(void* library, const char* symbol) { return dlsym(library, symbol); }

std::string binary_holding(const void* address) {
  Dl_info binary{};
  return dladdr(address, &binary) != 0 && binary.dli_fname != nullptr ? binary.dli_fname : "";
}

std::vector<std::string> other_library_folders() {
  if (this_system != System::macos) return {};
  return {"/opt/homebrew/lib", "/usr/local/lib", "/opt/local/lib"};
}

}  // namespace warploom::host
