#pragma once

#include <nanobind/nanobind.h>

#include <functional>

// Use these two guards in place of nanobind's own: they keep count of the threads that are inside the library, for
// which a fork and the exit wait.
namespace warploom::python {

/// Goes around whatever may wait or compile.
class ReleasedGil {
 public:
  ReleasedGil();
  /// Runs what `run_with_gil` has queued meanwhile, which may throw.
  ~ReleasedGil() noexcept(false);
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;

 private:
  PyThreadState* state_;
  bool was_inside_;
};

/// For any thread, whether or not it holds the GIL.
class AcquiredGil {
 public:
  AcquiredGil();
  ~AcquiredGil();
  AcquiredGil(const AcquiredGil&) = delete;
  AcquiredGil& operator=(const AcquiredGil&) = delete;

 private:
  PyGILState_STATE state_ = PyGILState_UNLOCKED;
  bool was_inside_;
};

using Waits = nanobind::call_guard<ReleasedGil>;

template <class Work>
auto without_gil(const Work& work) {
  const ReleasedGil released;
  return work();
}

/// Runs `work` as soon as this thread holds the GIL: now, or at the end of its ReleasedGil. Returns false, and drops
/// the work, on a thread that Python did not call.
bool run_with_gil(std::function<void()> work);

void watch_forks_and_exit();

}  // namespace warploom::python
