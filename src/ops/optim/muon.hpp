#pragma once

#include "ops/optim/array_set.hpp"

namespace warploom::ops::optim {

/// What a step of Muon reads from the device: 0-d arrays.
struct MuonNumbers {
  /// Of the gradients.
  Array factor;
  /// Not 0 if the step is skipped.
  Array skip;
  /// For each group.
  std::vector<Coefficients<Array>> groups;
};

/// Advances the momentum of each member that has a gradient, and returns its direction: orthogonalized, scaled for its
/// shape, and in bfloat16.
std::vector<Array> muon_directions(std::span<const Member> members, std::span<const Array> grads,
                                   std::span<const Settings> settings, const MuonNumbers& numbers);

}  // namespace warploom::ops::optim
