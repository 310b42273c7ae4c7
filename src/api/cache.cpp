#include <algorithm>
#include <filesystem>

#include "core/require.hpp"
#include "runtime/disk_cache.hpp"
#include "runtime/tuning.hpp"
#include "warploom/tune.hpp"

namespace warploom {
namespace {

namespace fs = std::filesystem;

void remove_folder(std::string_view name) {
  const std::string cache = runtime::cache_directory();
  if (cache.empty()) return;
  std::error_code error;
  fs::remove_all(fs::path(cache) / name, error);
  require<FileError>(!error, "{}/{} cannot be removed: {}", cache, name, error.message());
}

}  // namespace

CacheInfo cache_info() {
  CacheInfo info{runtime::cache_directory()};
  if (info.directory.empty()) return info;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(fs::path(info.directory) / "kernels", absent)) {
    const std::uintmax_t bytes = entry.file_size(absent);
    if (absent) continue;  // another process has just evicted it
    ++info.kernels;
    info.kernel_bytes += static_cast<std::int64_t>(bytes);
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(runtime::tuning_directory(), absent)) {
    if (entry.path().extension() == ".json") info.tuning_files.push_back(entry.path().string());
  }
  std::sort(info.tuning_files.begin(), info.tuning_files.end());
  return info;
}

void clear_kernel_cache() { remove_folder("kernels"); }

void clear_tuning() {
  remove_folder("tuning");
  runtime::forget_tuning();
}

}  // namespace warploom
