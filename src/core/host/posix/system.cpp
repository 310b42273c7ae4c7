#include "core/host/system.hpp"

#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <thread>

namespace warploom::host {

std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) return std::nullopt;
  return value;
}

void set_variable(const char* name, const std::string& value) { setenv(name, value.c_str(), 1); }

std::string user_cache_folder() {
  const std::string home = variable("HOME").value_or("");
  if (home.empty()) return "";
  return home + (this_system == System::macos ? "/Library/Caches" : "/.cache");
}

std::int64_t physical_memory_bytes() { return std::int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE); }

void* allocate(std::int64_t bytes) {
  constexpr std::int64_t huge_page = 2 << 20;
  const std::size_t alignment = bytes >= 2 * huge_page ? huge_page : 256;
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, static_cast<std::size_t>(bytes)) != 0) return nullptr;
#if defined(__linux__) && defined(MADV_HUGEPAGE)
  if (alignment == huge_page) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

void release(void* memory) noexcept { std::free(memory); }

int usable_cores() {
#ifdef __linux__
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

std::int64_t process_id() { return getpid(); }

void call_in_forked_children(void (*handler)()) { pthread_atfork(nullptr, nullptr, handler); }

void call_before_exit_handlers(void (*handler)()) {
  thread_local const struct AtThreadEnd {
    ~AtThreadEnd() { call(); }
    void (*call)();
  } at_thread_end{handler};
}

std::vector<std::string> start_command(int count, char** arguments) {
  std::signal(SIGXFSZ, SIG_IGN);  // a limit on file sizes then gives a message, and leaves nothing behind
  return {arguments + 1, arguments + count};
}

bool stderr_is_terminal() { return isatty(STDERR_FILENO) != 0; }

}  // namespace warploom::host
