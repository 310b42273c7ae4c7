#pragma once

#include <array>
#include <atomic>
#include <deque>

#include "runtime/driver.hpp"
#include "runtime/kernel_cache.hpp"
#include "runtime/memory_pool.hpp"

namespace warploom::runtime {

/// What lies behind a Device: a driver, and the state that every back end needs on top of one. Never destroyed, since
/// arrays may outlive `main` and drivers may not.
class Context {
 public:
  Context(std::string name, int index, std::unique_ptr<Driver> driver);

  const std::string& name() const { return name_; }
  int index() const { return index_; }
  const DeviceInfo& info() const { return info_; }
  Driver& driver() const { return *driver_; }
  MemoryPool& pool() { return pool_; }
  KernelCache& kernels() { return kernels_; }

  /// Waits for queued work, then calls `after_wait`.
  void synchronize();
  /// Runs the deleters that are due, and throws if a kernel has raised a fault flag.
  void after_wait();

  /// Runs `deleter` once the work queued so far has finished, at some later call.
  void defer(std::function<void()> deleter);
  void run_due_deleters();

  /// The first wait after the returned array has gone reads the flag.
  Array fault_flag(std::string_view message);

  /// For the only thread of a forked child. From here on the device refuses all work.
  void abandon_driver();

 private:
  struct Deferred {
    std::function<bool()> is_due;
    std::function<void()> deleter;
  };

  std::string name_;
  int index_;
  std::unique_ptr<Driver> driver_;
  const DeviceInfo& info_;
  MemoryPool pool_;
  KernelCache kernels_;

  std::mutex deferred_mutex_;
  std::deque<Deferred> deferred_;
  std::atomic<bool> has_deferred_ = false;

  struct Fault {
    explicit Fault(Array zero) : flag(std::move(zero)) {}
    Array flag;
    std::atomic<bool> was_lent = false;
  };
  std::mutex faults_mutex_;
  std::map<std::string, Fault, std::less<>> faults_;
};

/// The memory under a set of views: the pool's, or a caller's.
class Storage {
 public:
  Storage(Context& context, std::int64_t bytes);
  Storage(Context& context, Allocation borrowed, std::function<void()> deleter, bool read_only);
  /// The memory of another, which a capture lends to its temporaries in turn.
  explicit Storage(std::shared_ptr<Storage> lender);
  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  const Allocation& allocation() const { return allocation_; }
  bool is_read_only() const { return read_only_; }

  /// Set by whoever borrowed the memory, if its owner has to hear of each use (runtime/access.hpp). It may throw.
  std::function<void(bool writes)> before_use;
  /// Its size if it was allocated inside a capture and holds nothing until that graph is called; otherwise 0.
  std::atomic<std::int64_t> unwritten_bytes = 0;
  /// For memory whose owner may move it.
  struct Loan {
    /// Where the owner keeps its address, and what that was.
    void* const* word = nullptr;
    void* address = nullptr;
    /// What `before_use` touches for a write, for `note_uses` to prefetch.
    std::array<const void*, 2> write_records{};
  } loan;
  /// What those need kept alive.
  std::shared_ptr<void> owner;

 private:
  Context& context_;
  Allocation allocation_;
  std::function<void()> deleter_;
  std::shared_ptr<Storage> lender_;
  bool is_borrowed_ = false;
  bool read_only_ = false;
};

}  // namespace warploom::runtime
