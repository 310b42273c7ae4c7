#pragma once

#include <string>
#include <vector>

#include "core/host/system.hpp"

// The system's loader, beneath core/shared_library.hpp.
namespace warploom::host {

/// What a library is called on each system, best first.
struct LibraryNames {
  std::vector<std::string> gnu_linux = {}, macos = {}, windows = {};
};

inline std::vector<std::string> names_here(const LibraryNames& names) {
  if (this_system == System::windows) return names.windows;
  return this_system == System::macos ? names.macos : names.gnu_linux;
}

/// Takes a file name or a path. Throws Failure.
void* open_library(const std::string& name);
/// Null unless the process has loaded it already.
void* loaded_library(const std::string& name);
/// Null if the symbol is missing.
void* find_symbol(void* library, const char* symbol);
/// The path of the library or program that holds this address, or nothing.
std::string binary_holding(const void* address);
/// Where libraries are often installed, though open_library does not look there.
std::vector<std::string> other_library_folders();

}  // namespace warploom::host
