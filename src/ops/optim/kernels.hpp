#pragma once

#include "ops/optim/walk.hpp"

// The passes of a step. Each lists the arguments that follow its tile's.
//
// `counts` is int32: for each array its step count, and how many of its workgroups have arrived. Arrivals are back at 0
// when a launch ends. `numbers` has the verdict, then each group's coefficients.
namespace warploom::ops::optim {

/// What is known of a step before any parameter changes.
enum VerdictField : std::uint8_t { verdict_norm, verdict_factor, verdict_skip, verdict_length };

/// Where a kernel learns what to multiply gradients by, and whether to skip the step. Its arguments are the number
/// `factor`, then the arrays `scale` and `veto` if it has them.
struct GuardSpec {
  bool has_scale = false;
  /// An array that is not 0 if the step must be skipped.
  bool has_veto = false;
  /// An earlier kernel has put the answer in `numbers`.
  bool judged = false;
  auto operator<=>(const GuardSpec&) const = default;
};

struct PassSpec {
  WalkSpec walk{};
  Method method = Method::sgd;
  /// Of `numbers` and of norms.
  DType real = float32;
  GuardSpec guard{};
  /// The workgroup that arrives last does the work of `judge_kernel` or `ratio_kernel`.
  bool concludes = false;
  auto operator<=>(const PassSpec&) const = default;
};

struct Guard {
  Expr factor;
  Expr skip;
};
Guard declare_guard(const PassSpec& spec, const kernel::Buffer& numbers);
Coefficients<Expr> load_coefficients(const kernel::Buffer& numbers, const Expr& group, DType dtype);

/// counts, numbers, guard, seed; for LAMB, whose moments are already updated, ratios too.
void update_kernel(const PassSpec& spec);

/// The norm of each tile's gradient. norms; if it concludes, one int32 for arrivals and the rest of `judge_kernel`'s.
void measure_kernel(const PassSpec& spec);
/// One workgroup and no tile. norms, how many there are, numbers, guard, skipped, max_norm (negative for none),
/// skip_nonfinite.
void judge_kernel(const PassSpec& spec);

/// LAMB's moments, and each tile's norms of parameter and update. counts, numbers, guard, norms; if it concludes,
/// ratios.
void lamb_moments_kernel(const PassSpec& spec);
/// A workgroup for each array and no tile. norms, tile_starts, ratios.
void ratio_kernel(const PassSpec& spec);
/// The same, but it stores each array's pair of norms.
void array_norms_kernel(const PassSpec& spec);

/// Writes the unscaled gradients to the first plane; NaN if the step is vetoed. numbers, guard.
void pack_kernel(const PassSpec& spec);

}  // namespace warploom::ops::optim
