#include "runtime/warming.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/host/system.hpp"
#include "runtime/recording.hpp"
#include "warploom/warm.hpp"

namespace warploom {
namespace runtime {
namespace {

std::atomic<int>& unfinished_compiles() {
  static std::atomic<int> count = [] {
    host::call_in_forked_children([] { count = 0; });
    return 0;
  }();
  return count;
}

}  // namespace

Warming::~Warming() { join(); }

bool Warming::is_any_busy() { return unfinished_compiles() > 0; }

void Warming::add(std::function<void()> compile) {
  const std::lock_guard lock(mutex_);
  queue_.push_back(std::move(compile));
  ++unfinished_compiles();
  if (threads_.size() < std::max(std::thread::hardware_concurrency(), 1U)) threads_.emplace_back([this] { work(); });
  changed_.notify_one();
}

void Warming::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return is_closed_ || !queue_.empty(); });
    if (queue_.empty()) return;
    std::function<void()> compile = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    std::exception_ptr error;
    try {
      std::exchange(compile, nullptr)();
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    if (!error_) error_ = error;
    --unfinished_compiles();
  }
}

void Warming::join() {
  {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : std::exchange(threads_, {})) thread.join();
}

void Warming::finish() {
  join();
  if (error_) std::rethrow_exception(error_);
}

}  // namespace runtime

void added::warm(const std::function<void()>& calls) {
  runtime::Warming warming;
  runtime::Recording::make(calls, &warming);
  warming.finish();
}

}  // namespace warploom
