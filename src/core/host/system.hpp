#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What differs between operating systems. This folder declares it, and posix/ or windows/ defines it. All text is
// UTF-8.
namespace warploom::host {

enum class System { gnu_linux, macos, windows, other };

#if defined(_WIN32)
constexpr System this_system = System::windows;
#elif defined(__APPLE__)
constexpr System this_system = System::macos;
#elif defined(__linux__)
constexpr System this_system = System::gnu_linux;
#else
constexpr System this_system = System::other;
#endif

/// Between the folders of a variable such as PATH.
constexpr char list_separator = this_system == System::windows ? ';' : ':';

/// A call that the system refused. Callers turn it into an Error that says what they were doing.
struct Failure {
  std::string reason;
  /// Whether the reason is that there is no such file or folder.
  bool is_absent = false;
};

/// Empty if the variable is not set.
std::optional<std::string> variable(const char* name);
void set_variable(const char* name, const std::string& value);
/// Where this user's programs keep their caches, or nothing.
std::string user_cache_folder();

std::int64_t physical_memory_bytes();
/// Aligned to 256 bytes, and in huge pages where that helps. Null if there is no room.
void* allocate(std::int64_t bytes);
void release(void* memory) noexcept;

/// Those that this process may run on.
int usable_cores();
std::int64_t process_id();
/// Does nothing on a system with no fork.
void call_in_forked_children(void (*handler)());
/// Has the calling thread run `handler` as it ends. In an exit that is before any library's static objects go, even
/// those made later, which `atexit` cannot promise. Only a thread's first call counts.
/// Does nothing on Windows, which ends other threads before those objects go.
void call_before_exit_handlers(void (*handler)());

/// Readies the process to be a command-line program, and returns its arguments after the first.
std::vector<std::string> start_command(int count, char** arguments);
/// Whether stderr is a terminal that takes escape sequences.
bool stderr_is_terminal();

/// As std::from_chars on the whole text, which libc++ lacks for floating point.
std::optional<double> parse_real(std::string_view text);

}  // namespace warploom::host
