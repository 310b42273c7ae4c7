#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "warploom/added.hpp"

// Compiling kernels before they are needed, here or on another machine.
namespace warploom::added {

/// Calls `calls` once, as `capture` does, and compiles on all cores the kernels that it would launch. None is run, and
/// the arrays that it makes never get values.
void warm(const std::function<void()>& calls);

/// Writes the disk cache's kernels and tuned plans to one file, and returns how many entries that is.
std::int64_t export_cache(const std::string& path);
/// Adds such a file's entries to the disk cache, and returns how many were new. Throws FileError, and adds nothing, if
/// a kernel is damaged. Kernels are programs: import only what you trust.
std::int64_t import_cache(const std::string& path);

}  // namespace warploom::added
