#include "core/files.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <memory>
#include <random>

#include "core/require.hpp"

namespace warploom {

void replace_file(const std::string& path, const std::function<void(std::FILE*)>& write, bool durable) {
  namespace fs = std::filesystem;
  const auto check = [&](bool succeeded) {
    require<FileError>(succeeded, "cannot write {}: {}", path, std::strerror(errno));
  };

  // Renaming onto a link or a device would replace it, where the user means what it leads to.
  std::error_code ignored;
  const fs::file_status existing = fs::status(path, ignored);
  const bool is_regular = fs::is_regular_file(existing);
  require<FileError>(is_regular || !fs::exists(existing), "cannot write {}: it is not a regular file", path);
  const std::string target = is_regular ? fs::canonical(path, ignored).string() : path;

  const std::string temporary = fmt::format("{}.{:08x}.part", target, std::random_device()());
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(temporary.c_str(), "wbx"), std::fclose);
  check(file != nullptr);
  try {
    if (is_regular) fs::permissions(temporary, existing.permissions(), ignored);
    write(file.get());
    check(std::fflush(file.get()) == 0 && std::ferror(file.get()) == 0);
    check(!durable || fsync(fileno(file.get())) == 0);
    check(std::rename(temporary.c_str(), target.c_str()) == 0);
  } catch (...) {
    fs::remove(temporary, ignored);
    throw;
  }
}

}  // namespace warploom
