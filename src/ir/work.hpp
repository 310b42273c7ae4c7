#pragma once

#include <functional>

#include "ir/ir.hpp"

namespace warploom::ir {

/// Roughly how long a launch runs, from its scalar arguments, for back ends that must keep launches short. It follows
/// the first thread through the kernel's loops, and counts simple instructions, with more for dear ones.
class WorkEstimate {
 public:
  explicit WorkEstimate(const Kernel& kernel);

  /// `scalar` gives a parameter's bits.
  double of_workgroup(std::int64_t workgroups, const std::function<std::uint64_t(Id)>& scalar) const;

 private:
  /// Integer arithmetic that a loop's bounds need. Operands are positions among the terms before it.
  struct Term {
    Op op;
    /// A constant, or a parameter's number.
    std::int64_t number = 0;
    DType dtype = int32;
    int operands[3] = {};
  };
  /// The kernel's body comes first, and every loop after the one around it.
  struct Loop {
    int parent = 0;
    /// Terms; or -1 where they depend on memory.
    int first = -1, limit = -1, step = -1;
    double work = 0;
  };
  struct Builder;

  int threads_;
  std::vector<Term> terms_;
  std::vector<Loop> loops_{1};
};

}  // namespace warploom::ir
