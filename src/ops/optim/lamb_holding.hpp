#pragma once

#include "ops/optim/array_set.hpp"
#include "ops/optim/kernels.hpp"

namespace warploom::ops::optim {

/// LAMB with the updates waiting in shared memory until their array's norms are known, which moves 7 words an element
/// where two passes move 10.
class HoldingLamb {
 public:
  static bool accepts(const ArraySet& arrays, DType real);
  /// Whether enough of this step's elements lie in arrays that are short enough to gain.
  static bool suits(ArraySet& arrays);

  explicit HoldingLamb(ArraySet& arrays);

  /// `guard_arguments` are those of `guard`.
  void step(ArraySet& arrays, const Array& counts, const Array& numbers, GuardSpec guard,
            const kernel::Arguments& guard_arguments, std::uint32_t seed) const;

 private:
  /// int32, and back at 0 when a step ends.
  Array tallies_;
  Array tree_;
  Array rates_;
};

}  // namespace warploom::ops::optim
