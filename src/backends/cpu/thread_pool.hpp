#pragma once

#include <functional>

namespace warploom::backends::cpu {

/// WARPLOOM_THREADS, or else the cores that this process may use.
int thread_count();

/// Calls `work` on this thread, and on up to `helpers` others if they are free and wake before it returns. So `work`
/// should take pieces from a common store until none is left. Waits for all calls, and rethrows the first exception.
void run_together(int helpers, const std::function<void()>& work);

}  // namespace warploom::backends::cpu
