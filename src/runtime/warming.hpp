#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace warploom::runtime {

/// The threads on which `warm` compiles. They start as work comes, since the caller may need a kernel meanwhile.
class Warming {
 public:
  ~Warming();
  void add(std::function<void()> compile);
  /// Waits for all, and throws the first error.
  void finish();

  /// Whether any `warm` has compiles left. They go on while its function runs, so a fork has to wait for them.
  static bool is_any_busy();

 private:
  void work();
  void join();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;
  bool is_closed_ = false;
  std::exception_ptr error_;
  std::vector<std::thread> threads_;
};

}  // namespace warploom::runtime
