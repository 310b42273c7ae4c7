#pragma once

#include <filesystem>
#include <string>
#include <string_view>

// Paths are UTF-8 strings on every system. Use these in place of std::filesystem::path's own conversions, which on
// Windows go through a code page that loses characters.
namespace warploom::host {

/// Throws FileError for text that cannot be a path here.
std::filesystem::path to_path(std::string_view text);
std::string to_text(const std::filesystem::path& path);

}  // namespace warploom::host
