#pragma once

#include <span>
#include <utility>
#include <vector>

#include "ops/optim/array_set.hpp"

namespace warploom::ops::optim {

/// Refuses parameters that cannot be updated together.
void check_parameters(Method method, std::span<const Member> members);

/// Checks a step's arguments against the parameters.
class ParameterChecks {
 public:
  ParameterChecks(Method method, std::span<const Member> members);

  void check_request(std::size_t gradients, const warploom::optim::StepOptions& options) const;
  void check_gradient(std::size_t i, const Array& gradient) const;
  /// Whether x may share memory with any parameter.
  bool overlap(const Array& x) const;

  /// A buffer (0 for all memory that has addresses) and a byte in it.
  using Place = std::pair<std::uintptr_t, std::int64_t>;
  struct Extent {
    Place begin;
    Place end;
    std::size_t parameter = 0;
  };

 private:
  std::string_view op_;
  std::vector<Array> params_;
  /// Sorted by `begin`; each `end` is the furthest so far.
  std::vector<Extent> extents_;
};

}  // namespace warploom::ops::optim
