#pragma once

namespace warploom::runtime {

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
