#include <algorithm>
#include <filesystem>

#include "api/backends.hpp"
#include "core/files.hpp"
#include "core/host/paths.hpp"
#include "core/require.hpp"
#include "core/text.hpp"
#include "runtime/disk_cache.hpp"
#include "runtime/tuning.hpp"
#include "warploom/safetensors.hpp"
#include "warploom/tune.hpp"
#include "warploom/warm.hpp"

namespace warploom {
namespace {

namespace fs = std::filesystem;

/// The folder goes too, unless it holds more.
void remove_files(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    std::error_code error;
    fs::remove(host::to_path(path), error);
    require<FileError>(!error, "{} cannot be removed: {}", path, error.message());
  }
  if (paths.empty()) return;
  const fs::path folder = host::to_path(paths.front()).parent_path();
  if (std::error_code holds_more; !fs::is_symlink(folder, holds_more)) fs::remove(folder, holds_more);
}

/// A back end's name, then a hash of the device. The contents are no test, since a damaged file must be removable.
bool has_tuning_name(const fs::path& path) {
  const std::string stem = host::to_text(path.stem());
  const std::size_t dash = stem.find('-');
  const auto is_named = [&](const runtime::Backend& backend) { return backend.name == stem.substr(0, dash); };
  return path.extension() == ".json" && stem.size() == dash + 17 && is_hex(stem.substr(dash + 1)) &&
         std::ranges::any_of(api::backends(), is_named);
}

std::vector<std::string> tuning_files() {
  std::vector<std::string> paths;
  std::error_code absent;
  for (const fs::directory_entry& file : fs::directory_iterator(host::to_path(runtime::tuning_directory()), absent)) {
    if (file.is_regular_file(absent) && has_tuning_name(file.path())) paths.push_back(host::to_text(file.path()));
  }
  std::ranges::sort(paths);
  return paths;
}

// An exported cache is a safetensors file. Each array holds one file's bytes, under its path in the cache's folder.
constexpr const char* format_key = "warploom.cache";
constexpr const char* format_version = "1";

std::string folder_for(std::string_view op) {
  std::string folder = runtime::cache_directory();
  require<Unsupported>(!folder.empty(), "{}: the cache is off; set WARPLOOM_CACHE_DIR", op);
  return folder;
}

bool belongs_in_cache(std::string_view name, std::string_view contents) {
  const std::vector<std::string_view> parts = split(name, "/");
  if (parts.size() != 2 || name != fmt::format("{}/{}", parts[0], parts[1])) return false;
  return parts[0] == "kernels" ? runtime::is_cache_entry(parts[1], contents)
                               : parts[0] == "tuning" && !host::to_path(parts[1]).has_parent_path() &&
                                     has_tuning_name(host::to_path(parts[1]));
}

}  // namespace

std::int64_t added::export_cache(const std::string& path) {
  folder_for("export_cache");
  NamedArrays files;
  for (const auto& [folder, paths] :
       {std::pair("kernels/", runtime::cached_kernel_files()), {"tuning/", tuning_files()}}) {
    for (const std::string& each : paths) {
      if (each.ends_with(".part")) continue;
      const InputFile file(each, "export_cache: " + each);
      const std::string bytes = file.text(0, file.size());
      files[folder + host::to_text(host::to_path(each).filename())] =
          Array::from_bytes(std::as_bytes(std::span(bytes)), {file.size()}, uint8, "cpu");
    }
  }
  save_dict(path, files, {{{format_key, format_version}}});
  return std::ssize(files);
}

std::int64_t added::import_cache(const std::string& path) {
  const fs::path folder = host::to_path(folder_for("import_cache"));
  const std::string version = load_metadata(path)[format_key];
  require<FileError>(!version.empty(), "import_cache: {} is not an exported cache", path);
  require<FileError>(version == format_version, "import_cache: {} has version {}, and this release reads {}", path,
                     version, format_version);
  std::map<fs::path, std::string> fresh;
  for (const auto& [name, array] : load_dict(path, "cpu")) {
    std::string bytes(array.nbytes(), '\0');
    array.copy_to_host(std::as_writable_bytes(std::span(bytes)));
    require<FileError>(belongs_in_cache(name, bytes), "import_cache: {} is damaged at '{}'", path, name);
    std::error_code unreadable;
    if (!fs::exists(folder / name, unreadable)) fresh[folder / name] = std::move(bytes);
  }
  for (const auto& [destination, bytes] : fresh) {
    std::error_code reported_by_the_write;
    fs::create_directories(destination.parent_path(), reported_by_the_write);
    replace_file(host::to_text(destination), bytes, false);
  }
  runtime::forget_tuning();
  return std::ssize(fresh);
}

CacheInfo cache_info() {
  CacheInfo info{runtime::cache_directory()};
  for (const std::string& path : runtime::cached_kernel_files()) {
    std::error_code evicted;
    const std::uintmax_t bytes = fs::file_size(host::to_path(path), evicted);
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
