#include "runtime/kernel_cache.hpp"

#include <algorithm>
#include <chrono>

#include "core/log.hpp"
#include "core/require.hpp"
#include "lang/trace.hpp"

namespace warploom::runtime {

std::shared_ptr<const CompiledKernel> KernelCache::get(const kernel::AnyKernel& kernel, const void* spec) {
  const Key key{kernel.identity(), kernel.less(), spec};
  std::unique_lock lock(mutex_);
  while (true) {
    if (const auto found = entries_.find(key); found != entries_.end()) {
      found->second.last_used = ++clock_;
      return found->second.compiled;
    }
    if (!compiling_.contains(key)) return add(key, kernel, lock);
    compiled_.wait(lock);
  }
}

/// Compiles unlocked, so that other threads keep launching. Those that want the same kernel wait.
std::shared_ptr<const CompiledKernel> KernelCache::add(const Key& key, const kernel::AnyKernel& kernel,
                                                       std::unique_lock<std::mutex>& lock) {
  const auto claim = compiling_.insert(key).first;
  const auto end_claim = [&] {
    lock.lock();
    compiling_.erase(claim);
    compiled_.notify_all();
  };
  lock.unlock();
  Entry entry;
  try {
    entry = {kernel.clone(key.spec), compile(kernel, key.spec)};
  } catch (...) {
    end_claim();
    throw;
  }
  end_claim();

  Entry evicted;
  if (entries_.size() >= capacity) {
    const auto older = [](const auto& a, const auto& b) { return a.second.last_used < b.second.last_used; };
    evicted = std::move(entries_.extract(std::min_element(entries_.begin(), entries_.end(), older)).mapped());
  }
  entry.last_used = ++clock_;
  entries_.emplace(Key{key.identity, key.less, entry.spec.get()}, entry);
  // Unloading the evicted kernel may wait for the device.
  lock.unlock();
  return entry.compiled;
}

std::shared_ptr<const CompiledKernel> KernelCache::compile(const kernel::AnyKernel& kernel, const void* spec) {
  const auto start = std::chrono::steady_clock::now();
  const lang::TracedKernel traced = lang::trace_kernel(kernel.name(), driver_->info(), [&] { kernel.trace(spec); });
  const ir::Kernel& code = traced.code;

  auto compiled = std::make_shared<CompiledKernel>();
  compiled->name = code.name;
  compiled->program = driver_->compile(code);
  compiled->cluster_size = code.cluster_size;
  compiled->follows_pointers = std::any_of(code.memories.begin(), code.memories.end(),
                                           [](const ir::Memory& memory) { return memory.space == ir::Space::pointer; });
  compiled->argument_count = code.parameters.size() - traced.imaginary_parameters.size();
  for (const ir::Parameter& parameter : code.parameters) {
    compiled->slots.push_back({parameter, parameter.memory != ir::none && code.memories[parameter.memory].writable});
  }
  ir::for_each_instruction(code, [&](const ir::Instruction& instruction) {
    if (instruction.op != ir::Op::atomic) return;
    for (CompiledKernel::Slot& slot : compiled->slots) slot.has_atomics |= slot.parameter.memory == instruction.target;
  });
  for (const ir::Id parameter : traced.imaginary_parameters) compiled->slots[parameter].is_imaginary_part = true;

  if (logging()) {
    const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
    log_line(fmt::format("compiled {} for {} in {:.1f} ms", code.name, driver_->info().name, elapsed.count()));
  }
  return compiled;
}

}  // namespace warploom::runtime
