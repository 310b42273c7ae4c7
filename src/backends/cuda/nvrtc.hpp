#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/shared_library.hpp"

// Compute capabilities are written as 90 for 9.0.
namespace warploom::backends::cuda {

/// NVIDIA's run-time compiler.
class Nvrtc {
 public:
  /// The newest one that is installed, has a major version of at most `newest_major`, and has not dropped cards of this
  /// capability. It stays loaded. Throws Unsupported, saying what to install.
  static const Nvrtc& find(int capability, int newest_major);

  explicit Nvrtc(SharedLibrary library);

  const std::string& version() const { return version_; }

  /// `generated` source needs neither textures nor the CUDA runtime. `report` takes any source, and logs its resources.
  enum class Use : std::uint8_t { generated, hand_written, report };
  /// For an architecture such as "sm_90a". They ask for machine code if this compiler knows it, and otherwise for the
  /// PTX of an older one, which the driver finishes.
  std::vector<std::string> options(const std::string& architecture, Use use) const;

  struct Output {
    /// Machine code or PTX.
    std::string image;
    std::string log;
  };
  /// Throws CompileError.
  Output compile(std::string_view name, const std::string& source, const std::vector<std::string>& options) const;

 private:
  using Program = void*;
  std::string fetch(Program program, const char* size_function, const char* get_function) const;

  SharedLibrary library_;
  std::string version_;
  bool has_minimal_mode_ = false;
  bool has_cache_ = false;
  /// Ascending.
  std::vector<int> capabilities_;
};

/// 90 for "sm_90a", and 0 for a name of another form.
int capability_of(const std::string& architecture);

}  // namespace warploom::backends::cuda
