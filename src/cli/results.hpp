#pragma once

#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "warploom/registry.hpp"

namespace warploom::cli {

/// Where a command's results go: to a .npy file each, or without any files to the screen.
class ResultFiles {
 public:
  /// Tries the paths at once. `names` is empty for a single result, or for a list, whose length is not yet known.
  ResultFiles(std::string op, std::vector<std::string> names, std::vector<std::string> paths, bool is_list = false);

  /// No file is replaced until all are on the disk.
  void deliver(const CommonOptions& common, const registry::Results& results) const;

 private:
  void save(const registry::Results& results) const;

  std::string op_;
  std::vector<std::string> names_, paths_;
};

}  // namespace warploom::cli
