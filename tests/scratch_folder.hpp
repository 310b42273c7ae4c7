#pragma once

#include <filesystem>
#include <random>
#include <string>

#include "core/host/paths.hpp"

namespace warploom {

/// A new folder, removed with all that it holds. No Windows code page has all the letters of its name.
class ScratchFolder {
 public:
  ScratchFolder() { std::filesystem::create_directory(path_); }
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::string operator/(const std::string& name) const { return host::to_text(path_) + "/" + name; }

 private:
  std::filesystem::path path_ = std::filesystem::temp_directory_path() /
                                host::to_path("warploom é Ж 織 🧵 " + std::to_string(std::random_device()()));
};

}  // namespace warploom
