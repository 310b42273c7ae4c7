#include "core/host/libraries.hpp"

#include <sstream>

#include "core/host/windows/win32.hpp"

namespace warploom::host {

void* open_library(const std::string& name) {
  // The default search would include the working folder, where anyone may have left a DLL.
  const bool is_path = name.find_first_of("/\\") != std::string::npos;
  const DWORD search = LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | (is_path ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0);
  const std::wstring wide = is_path ? long_path(name) : widen(name);
  DWORD earlier_mode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &earlier_mode);  // or a damaged DLL would open a dialog
  const HMODULE library = LoadLibraryExW(wide.c_str(), nullptr, search);
  const DWORD error = GetLastError();
  SetThreadErrorMode(earlier_mode, nullptr);
  if (library == nullptr) throw Failure{name + ": " + failure_of(error).reason};
  return library;
}

void* loaded_library(const std::string& name) {
  HMODULE library = nullptr;
  GetModuleHandleExW(0, widen(name).c_str(), &library);
  return library;
}

void* find_symbol(void* library, const char* symbol) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), symbol));
}

std::string binary_holding(const void* address) {
  constexpr DWORD flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
  HMODULE binary = nullptr;
  if (GetModuleHandleExW(flags, static_cast<const wchar_t*>(address), &binary) == 0) return "";
  return narrow(
      text_from([&](wchar_t* buffer, DWORD capacity) { return GetModuleFileNameW(binary, buffer, capacity); }));
}

std::vector<std::string> other_library_folders() {
  std::vector<std::string> folders;
  std::istringstream list(variable("PATH").value_or(""));
  for (std::string folder; std::getline(list, folder, list_separator);) {
    if (folder.find(':') == 1) folders.push_back(folder);  // the absolute ones
  }
  return folders;
}

}  // namespace warploom::host
