#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

namespace warploom::runtime {

/// WARPLOOM_CACHE_DIR, else the user's cache folder. Empty if that variable is "off", or there is no home.
std::string cache_directory();

/// The binary stored under `key` (source, options, device, driver and compiler), or else the one that `build` returns,
/// which is then stored. A damaged entry is rebuilt, and a folder that cannot be written only costs time.
std::string cached_binary(std::initializer_list<std::string_view> key, const std::function<std::string()>& build);

/// The files that `cached_binary` wrote. The folder may hold a user's own as well.
std::vector<std::string> cached_kernel_files();
/// Whether a file of this name and these contents would be one of those.
bool is_cache_entry(std::string_view name, std::string_view contents);

}  // namespace warploom::runtime
