#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "runtime/driver.hpp"

namespace warploom::runtime {

class Warming;

/// A program, and what is needed to check and convert its arguments.
struct CompiledKernel {
  struct Slot {
    ir::Parameter parameter;
    bool is_written = false;
    /// Filled from the same argument as the slot before it.
    bool is_imaginary_part = false;
    bool has_atomics = false;
  };
  std::string name;
  std::unique_ptr<Program> program;
  std::vector<Slot> slots;
  std::size_t argument_count = 0;
  int cluster_size = 1;
  bool follows_pointers = false;
};

/// One device's compiled kernels, by definition and Spec. The least recently used go when it is full.
class KernelCache {
 public:
  static constexpr std::size_t capacity = 4096;

  explicit KernelCache(Driver& driver) : driver_(&driver) {}
  /// With `warming`, a new kernel is only traced here, and its `program` comes later, from one of those threads.
  std::shared_ptr<const CompiledKernel> get(const kernel::AnyKernel& kernel, const void* spec,
                                            Warming* warming = nullptr);

 private:
  struct Key {
    kernel::AnyKernel::Identity identity;
    kernel::AnyKernel::Less less;
    const void* spec;
    bool operator<(const Key& other) const {
      return identity != other.identity ? std::less<>()(identity, other.identity) : less(spec, other.spec);
    }
  };
  struct Entry {
    std::shared_ptr<const void> spec;
    std::shared_ptr<const CompiledKernel> compiled;
    std::uint64_t last_used = 0;
  };

  std::shared_ptr<const CompiledKernel> add(const Key& key, const kernel::AnyKernel& kernel, Warming* warming,
                                            std::unique_lock<std::mutex>& lock);
  /// Adds the entry, if it has a kernel.
  void end_claim(const Key& key, Entry entry);

  Driver* driver_;
  std::mutex mutex_;
  std::map<Key, Entry> entries_;
  std::uint64_t clock_ = 0;
  /// Each is null until it has been traced.
  std::map<Key, std::shared_ptr<const CompiledKernel>> compiling_;
  std::condition_variable compiled_;
};

}  // namespace warploom::runtime
