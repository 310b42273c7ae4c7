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
  /// Whether it has its parameter's device, dtype and shape, and lies as the state does. It then needs no other check.
  bool is_plain(std::size_t i, const runtime::View& gradient) const;
  /// Whether x may share memory with any parameter.
  bool overlap(const Array& x);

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
  /// Each parameter's dtype, and then the length and the state's stride of each axis, packed to stay in the cache.
  std::vector<std::int64_t> layouts_;
  std::vector<std::size_t> layout_starts_{0};
  const runtime::Context* context_;
  /// Sorted by `begin`; each `end` is the furthest so far.
  std::vector<Extent> extents_;
  /// How many of them began before the end of the last array tested. The next is often its neighbour in memory.
  std::size_t last_rank_ = 0;
};

}  // namespace warploom::ops::optim
