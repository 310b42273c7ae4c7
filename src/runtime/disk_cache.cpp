#include "runtime/disk_cache.hpp"

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <optional>
#include <vector>

#include "core/files.hpp"
#include "core/hash.hpp"
#include "core/host/paths.hpp"
#include "core/host/system.hpp"
#include "core/log.hpp"
#include "core/require.hpp"
#include "core/text.hpp"

namespace warploom::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t size_limit = std::uintmax_t{512} << 20;

std::string hex(const Fingerprint& hash) { return fmt::format("{:016x}{:016x}", hash[0], hash[1]); }

/// An entry is its binary's fingerprint in hex, then the binary.
constexpr std::size_t header = 32;

bool is_whole(std::string_view entry) {
  return entry.size() >= header && entry.starts_with(hex(fingerprint(entry.substr(header))));
}

std::optional<std::string> read_entry(const fs::path& path) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  if (error || size > size_limit) return std::nullopt;
  std::string bytes(size, '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  if (!is_whole(bytes)) return std::nullopt;
  return bytes.substr(header);
}

/// Whether it has the name of an entry, or of one that a killed process was writing.
bool has_entry_name(const fs::directory_entry& file) {
  const std::string name = host::to_text(file.path().filename());
  const bool is_staged = name.size() == 46 && name[32] == '.' && is_hex(name.substr(33, 8)) && name.ends_with(".part");
  std::error_code gone;
  return (name.size() == 32 || is_staged) && is_hex(name.substr(0, 32)) &&
         fs::is_regular_file(file.symlink_status(gone));
}

/// For a file with an entry's name. Other programs name files by 32 digits too, so only the checksum is proof.
bool is_ours(const fs::path& path) { return path.has_extension() || read_entry(path).has_value(); }

void evict_oldest(const fs::path& folder) {
  struct File {
    fs::file_time_type used;
    std::uintmax_t bytes;
    fs::path path;
  };
  std::vector<File> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    // Other processes rename and remove files meanwhile.
    std::error_code gone;
    const File file{entry.last_write_time(gone), entry.file_size(gone), entry.path()};
    if (!gone && has_entry_name(entry)) files.push_back(file);
  }
  std::sort(files.begin(), files.end(), [](const File& a, const File& b) { return a.used > b.used; });
  std::uintmax_t total = 0;
  for (const File& file : files) {
    total += file.bytes;
    if (total > size_limit && is_ours(file.path)) fs::remove(file.path);
  }
}

void write_entry(const fs::path& path, const std::string& binary) {
  static std::atomic<unsigned> written{0};
  try {
    fs::create_directories(path.parent_path());
    replace_file(host::to_text(path), hex(fingerprint(binary)) + binary, false);
    // Listing the folder costs more than a write, so only every so often.
    if (written++ % 256 == 0) evict_oldest(path.parent_path());
  } catch (const std::runtime_error& error) {
    if (logging()) log_line(fmt::format("the kernel cache was not updated: {}", error.what()));
  }
}

}  // namespace

std::string cache_directory() {
  if (const std::string chosen = environment("WARPLOOM_CACHE_DIR"); !chosen.empty())
    return parse_switch(chosen) == false ? "" : chosen;
  if (const std::string chosen = environment("XDG_CACHE_HOME"); !chosen.empty()) return chosen + "/warploom";
  const std::string caches = host::user_cache_folder();
  return caches.empty() ? "" : caches + "/warploom";
}

std::vector<std::string> cached_kernel_files() {
  std::vector<std::string> paths;
  const std::string folder = cache_directory();
  if (folder.empty()) return paths;
  std::error_code absent;
  for (const fs::directory_entry& file : fs::directory_iterator(host::to_path(folder) / "kernels", absent)) {
    if (has_entry_name(file) && is_ours(file.path())) paths.push_back(host::to_text(file.path()));
  }
  return paths;
}

bool is_cache_entry(std::string_view name, std::string_view contents) {
  return name.size() == 32 && is_hex(name) && is_whole(contents);
}

std::string cached_binary(std::initializer_list<std::string_view> key, const std::function<std::string()>& build) {
  const std::string folder = cache_directory();
  if (folder.empty()) return build();
  std::string joined;
  for (const std::string_view part : key) joined += fmt::format("{}:{}", part.size(), part);
  const fs::path path = host::to_path(folder) / "kernels" / hex(fingerprint(joined));
  if (std::optional<std::string> binary = read_entry(path)) {
    std::error_code read_only;
    fs::last_write_time(path, fs::file_time_type::clock::now(), read_only);
    return *std::move(binary);
  }
  std::string binary = build();
  write_entry(path, binary);
  return binary;
}

}  // namespace warploom::runtime
