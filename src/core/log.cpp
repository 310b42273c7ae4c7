#include "core/log.hpp"

#include <fmt/core.h>

#include <cstdio>

#include "core/host/system.hpp"
#include "core/switches.hpp"

namespace warploom {

std::string environment(const char* name) { return host::variable(name).value_or(""); }

bool logging() {
  static const bool is_on = is_switched_on("WARPLOOM_LOG");
  return is_on;
}

void log_line(std::string_view line) { std::fputs(fmt::format("warploom: {}\n", line).c_str(), stderr); }

}  // namespace warploom
