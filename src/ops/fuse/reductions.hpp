#pragma once

#include <vector>

#include "ops/reduce/reducers.hpp"
#include "warploom/fuse.hpp"

namespace warploom::ops::fuse {

reduce::Kind kind_of(const Reduced& reduced);

/// What the user wrote of a reduction's axes. Only a call's shapes say what it means.
struct WrittenAxes {
  std::string op;
  ReducedAxes axis;
  bool keepdims = false;
};

/// While it lives, a Reduced of the current trace can be used as a value.
class Reductions {
 public:
  Reductions();
  ~Reductions();
  Reductions(const Reductions&) = delete;
  Reductions& operator=(const Reductions&) = delete;

  /// Gives the tag of a reduction's calls: its place in `written`, from 1.
  static int tag(const WrittenAxes& axes);
  const std::vector<WrittenAxes>& written() const { return written_; }

 private:
  std::uint32_t trace_;
  Reductions* outer_;
  std::vector<WrittenAxes> written_;
};

}  // namespace warploom::ops::fuse
