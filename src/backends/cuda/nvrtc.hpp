#pragma once

#include <string>
#include <vector>

#include "core/shared_library.hpp"

namespace warploom::backends::cuda {

/// NVIDIA's run-time compiler.
class Nvrtc {
 public:
  /// Loads one whose major version is at most `newest_major`. Throws Unsupported, saying what to install.
  explicit Nvrtc(int newest_major);

  const std::string& version() const { return version_; }

  struct Output {
    /// Machine code, or PTX for the driver to finish if the architecture is newer than this compiler.
    std::string image;
    std::string log;
  };
  /// Throws CompileError.
  Output compile(std::string_view name, const std::string& source, const std::string& architecture,
                 bool report_resources) const;

 private:
  using Program = void*;
  std::string fetch(Program program, const char* size_function, const char* get_function) const;

  SharedLibrary library_;
  std::string version_;
  bool has_cache_ = false;
  int newest_architecture_ = 0;
};

}  // namespace warploom::backends::cuda
