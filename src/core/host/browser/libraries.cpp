// WebAssembly, in place of ../posix/libraries.cpp. Emscripten provides the rest of POSIX, over files in memory.
#include "core/host/libraries.hpp"

namespace warploom::host {

void* open_library(const std::string& name) { throw Failure{"a web page cannot load " + name}; }
void* loaded_library(const std::string& /*name*/) { return nullptr; }
void* find_symbol(void* /*library*/, const char* /*symbol*/) { return nullptr; }
std::string binary_holding(const void* /*address*/) { return ""; }
std::vector<std::string> other_library_folders() { return {}; }

}  // namespace warploom::host
