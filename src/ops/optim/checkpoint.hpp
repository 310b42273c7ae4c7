#pragma once

#include <string>
#include <vector>

#include "io/sealed.hpp"
#include "warploom/optim.hpp"

// The checkpoint format, which docs/optimizers.md describes.
namespace warploom::ops::optim {

using warploom::optim::StateDict;

void write_checkpoint(const std::string& path, const std::vector<Array>& params, const StateDict& state);

class Checkpoint {
 public:
  /// Reads the whole file once, and throws FileError unless it is an undamaged checkpoint of a known version.
  explicit Checkpoint(const std::string& path);

  /// All but the arrays.
  const StateDict& header() const { return header_; }
  /// Throws FileError before writing anything, unless the file has exactly these arrays.
  void read_into(const std::vector<Array>& params, const StateDict& state) const;

 private:
  std::string path_;
  io::SealedFile file_;
  StateDict header_;
};

}  // namespace warploom::ops::optim
