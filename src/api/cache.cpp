#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "api/backends.hpp"
#include "core/require.hpp"
#include "core/text.hpp"
#include "runtime/disk_cache.hpp"
#include "runtime/tuning.hpp"
#include "warploom/tune.hpp"

namespace warploom {
namespace {

namespace fs = std::filesystem;

/// The folder goes too, unless it holds more.
void remove_files(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    std::error_code error;
    fs::remove(path, error);
    require<FileError>(!error, "{} cannot be removed: {}", path, error.message());
  }
  if (!paths.empty()) rmdir(fs::path(paths.front()).parent_path().c_str());
}

/// A back end's name, then a hash of the device. The contents are no test, since a damaged file must be removable.
bool has_tuning_name(const fs::path& path) {
  const std::string stem = path.stem();
  const std::size_t dash = stem.find('-');
  const auto is_named = [&](const runtime::Backend& backend) { return backend.name == stem.substr(0, dash); };
  return path.extension() == ".json" && stem.size() == dash + 17 && is_hex(stem.substr(dash + 1)) &&
         std::ranges::any_of(api::backends(), is_named);
}

std::vector<std::string> tuning_files() {
  std::vector<std::string> paths;
  std::error_code absent;
  for (const fs::directory_entry& file : fs::directory_iterator(runtime::tuning_directory(), absent)) {
    if (file.is_regular_file(absent) && has_tuning_name(file.path())) paths.push_back(file.path());
  }
  std::ranges::sort(paths);
  return paths;
}

}  // namespace

CacheInfo cache_info() {
  CacheInfo info{runtime::cache_directory()};
  for (const std::string& path : runtime::cached_kernel_files()) {
    std::error_code evicted;
    const std::uintmax_t bytes = fs::file_size(path, evicted);
    if (evicted) continue;
    ++info.kernels;
    info.kernel_bytes += static_cast<std::int64_t>(bytes);
  }
  info.tuning_files = tuning_files();
  return info;
}

void clear_kernel_cache() { remove_files(runtime::cached_kernel_files()); }

void clear_tuning() {
  remove_files(tuning_files());
  runtime::forget_tuning();
}

}  // namespace warploom
