#include "core/log.hpp"

#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>

namespace warploom {

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool logging() {
  static const bool is_on = !environment("WARPLOOM_LOG").empty() && environment("WARPLOOM_LOG") != "0";
  return is_on;
}

void log_line(std::string_view line) { std::fputs(fmt::format("warploom: {}\n", line).c_str(), stderr); }

void warn(std::string_view line) { log_line(fmt::format("warning: {}", line)); }

}  // namespace warploom
