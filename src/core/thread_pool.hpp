#pragma once

#include <cstdint>
#include <functional>

namespace warploom {

/// WARPLOOM_THREADS, or else the cores that this process may use.
int thread_count();

/// Calls `work` on this thread, and on up to `helpers` others if they are free and wake before it returns. So `work`
/// should take pieces from a common store until none is left. Waits for all calls, and rethrows the first exception.
void run_together(int helpers, const std::function<void()>& work);

/// Calls `work` for ranges that together cover [0, count), on as many threads as that repays. `cost` is the number of
/// multiply-adds in one item.
void share_out(std::int64_t count, std::int64_t cost,
               const std::function<void(std::int64_t first, std::int64_t limit)>& work);

}  // namespace warploom
