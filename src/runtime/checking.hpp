#pragma once

#include <cstdint>
#include <limits>

namespace warploom::runtime {

/// What a checked kernel puts in place of a flat index, if one of the indices that made it is outside its own axis.
inline constexpr std::int32_t outside_an_axis = std::numeric_limits<std::int32_t>::min();

/// While it lives, the kernels that this thread compiles for `cpu` check their accesses, as all do under
/// WARPLOOM_CHECK=1.
class CheckedKernels {
 public:
  explicit CheckedKernels(bool checked);
  ~CheckedKernels();
  CheckedKernels(const CheckedKernels&) = delete;
  CheckedKernels& operator=(const CheckedKernels&) = delete;

  static bool are_wanted();

 private:
  bool outer_;
};

}  // namespace warploom::runtime
