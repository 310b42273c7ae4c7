#pragma once

#include <string>
#include <vector>

#include "cli/output.hpp"
#include "warploom/specialize.hpp"

namespace warploom::cli {

/// As `warploom devices --json` shows them.
Json describe_devices(const std::vector<Device>& present, const std::vector<AbsentBackend>& absent);

/// The file that `check --report` writes, about the default device. It is saved at every step, so that a driver which
/// crashes or hangs leaves all that came before, and the name of the op.
class Report {
 public:
  explicit Report(std::string path);

  void set(const std::string& key, Json value);
  void begin(const registry::Op& op, const registry::Problem& problem);
  /// Adds the outcome of what was begun. A failure gets the source of its kernels.
  void end(Json row);

 private:
  void save() const;

  std::string path_;
  Json json_;
  const registry::Op* op_ = nullptr;
  registry::Problem problem_;
};

}  // namespace warploom::cli
