#include "core/host/system.hpp"

#include <malloc.h>

#include <bit>
#include <cstdlib>

#include "core/host/windows/win32.hpp"
// It needs windows.h before it.
#include <shellapi.h>

namespace warploom::host {

std::optional<std::string> variable(const char* name) {
  const std::wstring wide = widen(name);
  if (GetEnvironmentVariableW(wide.c_str(), nullptr, 0) == 0) return std::nullopt;
  return narrow(text_from(
      [&](wchar_t* buffer, DWORD capacity) { return GetEnvironmentVariableW(wide.c_str(), buffer, capacity); }));
}

// This sets both the C runtime's copy and the system's.
void set_variable(const char* name, const std::string& value) { _wputenv_s(widen(name).c_str(), widen(value).c_str()); }

std::string user_cache_folder() { return variable("LOCALAPPDATA").value_or(""); }

std::int64_t physical_memory_bytes() {
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof(status);
  GlobalMemoryStatusEx(&status);
  return static_cast<std::int64_t>(status.ullTotalPhys);
}

void* allocate(std::int64_t bytes) { return _aligned_malloc(static_cast<std::size_t>(bytes), 256); }

void release(void* memory) noexcept { _aligned_free(memory); }

int usable_cores() {
  DWORD_PTR allowed = 0;
  DWORD_PTR all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  // A mask covers one group of at most 64 cores, so it counts only if it leaves some out.
  return allowed != all ? std::popcount(allowed) : static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS));
}

std::int64_t process_id() { return GetCurrentProcessId(); }

void call_in_forked_children(void (* /*handler*/)()) {}
void call_before_exit_handlers(void (* /*handler*/)()) {}

std::vector<std::string> start_command(int /*count*/, char** /*arguments*/) {
  // The console outlives us, so it gets its code page back.
  static const UINT earlier_code_page = GetConsoleOutputCP();
  if (SetConsoleOutputCP(CP_UTF8) != 0) std::atexit([] { SetConsoleOutputCP(earlier_code_page); });

  // main's arguments have lost what the system's code page lacks.
  int count = 0;
  wchar_t** const wide = CommandLineToArgvW(GetCommandLineW(), &count);
  std::vector<std::string> words;
  for (int i = 1; i < count; ++i) words.push_back(narrow(wide[i]));
  LocalFree(wide);
  return words;
}

bool stderr_is_terminal() {
  const HANDLE console = GetStdHandle(STD_ERROR_HANDLE);
  DWORD mode = 0;
  return GetConsoleMode(console, &mode) != 0 && SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING) != 0;
}

}  // namespace warploom::host
