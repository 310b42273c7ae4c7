#pragma once

#include "ops/common/layout.hpp"
#include "ops/fft/pass.hpp"
#include "ops/fft/pass_kernel.hpp"

namespace warploom::ops::fft {

/// A pass with its tile chosen, but not how it shares the device.
class PlannedPass {
 public:
  explicit PlannedPass(Pass pass);

  const PassSpec& spec() const { return spec_; }
  std::int64_t sequences() const { return sequences_; }
  /// What a PassProgram declares.
  void append(kernel::Arguments& arguments) const;

 private:
  Pass pass_;
  PassSpec spec_;
  Layout grid_;
  std::int64_t sequences_ = 1;
};

/// How many workgroups of this many threads should share a compute unit, so that the compiler does not spend registers
/// on fewer.
int resident_workgroups(const TilePlan& plan, int threads, const DeviceInfo& device);

}  // namespace warploom::ops::fft
