#pragma once

#include <string>
#include <string_view>

namespace warploom {

/// The variable's value, or nothing if it is not set.
std::string environment(const char* name);

/// Whether WARPLOOM_LOG asks for compiles and choices to be shown. Check it before formatting a line.
bool logging();
void log_line(std::string_view line);

}  // namespace warploom
