#include "core/thread_pool.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "core/host/system.hpp"
#include "core/log.hpp"
#include "core/require.hpp"
#include "core/text.hpp"
#include "core/warning.hpp"

namespace warploom {
namespace {

constexpr int max_threads = 1024;

/// Watches for about as long as sleeping and waking would take, then sleeps.
template <class Condition>
void await(std::condition_variable& signal, std::unique_lock<std::mutex>& lock, Condition holds) {
  using Clock = std::chrono::steady_clock;
  lock.unlock();
  const auto deadline = Clock::now() + std::chrono::microseconds(40);
  while (!holds() && Clock::now() < deadline) std::this_thread::yield();
  lock.lock();
  signal.wait(lock, holds);
}

/// A pool is never destroyed, so that it also works while the process exits.
class Pool {
 public:
  void run(int helpers, const std::function<void()>& work) {
    std::unique_lock lock(mutex_);
    if (work_ != nullptr) {
      lock.unlock();
      return work();
    }
    grow(helpers);
    work_ = &work;
    wanted_ = helpers;
    for (int k = 0; k < helpers; ++k) posted_.notify_one();
    take_part(lock);
    wanted_ = 0;
    if (working_ != 0) await(finished_, lock, [&] { return working_ == 0; });
    work_ = nullptr;
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  void grow(int threads) {
    try {
      for (; threads_ < threads; ++threads_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      // The threads that there are do all the work.
    }
  }

  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      await(posted_, lock, [&] { return wanted_ > 0; });
      --wanted_;
      take_part(lock);
      if (working_ == 0) finished_.notify_one();
    }
  }

  void take_part(std::unique_lock<std::mutex>& lock) {
    const std::function<void()>& work = *work_;
    ++working_;
    lock.unlock();
    std::exception_ptr error;
    try {
      work();
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    --working_;
    if (!error_) error_ = error;
  }

  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable finished_;
  const std::function<void()>* work_ = nullptr;
  int threads_ = 0;
  // Changed only under the mutex.
  std::atomic<int> wanted_ = 0;
  std::atomic<int> working_ = 0;
  std::exception_ptr error_;
};

Pool& pool() {
  // A forked child has none of the threads, and perhaps a locked mutex, so it starts afresh.
  static Pool* current = [] {
    host::call_in_forked_children([] { current = new Pool; });
    return new Pool;
  }();
  return *current;
}

}  // namespace

int thread_count() {
  static const int count = [] {
    const std::string text = environment("WARPLOOM_THREADS");
    if (text.empty()) return host::usable_cores();
    const int threads = parse_number<int>(text).value_or(0);
    if (threads >= 1 && threads <= max_threads) return threads;
    warn(fmt::format("ignoring WARPLOOM_THREADS={}: it must be a whole number from 1 to {}", text, max_threads));
    return host::usable_cores();
  }();
  return count;
}

void run_together(int helpers, const std::function<void()>& work) {
  if (helpers == 0) return work();
  pool().run(helpers, work);
}

void share_out(std::int64_t count, std::int64_t cost, const std::function<void(std::int64_t, std::int64_t)>& work) {
  constexpr std::int64_t cost_of_range = 1 << 17;
  const std::int64_t length = (cost_of_range / std::max<std::int64_t>(cost, 1) + 16) / 16 * 16;
  std::atomic<std::int64_t> next = 0;
  run_together(static_cast<int>(std::clamp<std::int64_t>(count / length, 1, thread_count())) - 1, [&] {
    for (std::int64_t first = next.fetch_add(length); first < count; first = next.fetch_add(length))
      work(first, std::min(first + length, count));
  });
}

}  // namespace warploom
