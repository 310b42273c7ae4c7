#include "core/warning.hpp"

#include <atomic>
#include <mutex>
#include <set>

#include "core/log.hpp"

namespace warploom {
namespace {

std::atomic<bool (*)(const std::string&)> warning_handler = nullptr;

bool is_first_time(const std::string& message) {
  constexpr std::size_t most_remembered = 1024;
  static std::mutex mutex;
  // Never destroyed, since exit handlers warn too.
  static auto* const shown = new std::set<std::string>;
  const std::lock_guard lock(mutex);
  if (shown->size() > most_remembered) shown->clear();
  return shown->insert(message).second;
}

}  // namespace

void warn(const std::string& message) {
  const auto handler = warning_handler.load();
  if (handler == nullptr || !handler(message)) warn_on_stderr(message);
}

void warn_on_stderr(const std::string& message) {
  if (is_first_time(message)) log_line("warning: " + message);
}

void set_warning_handler(bool (*handler)(const std::string&)) { warning_handler = handler; }

}  // namespace warploom
