#include "runtime/kernel_cache.hpp"

#include <algorithm>
#include <chrono>

#include "core/log.hpp"
#include "core/require.hpp"
#include "lang/trace.hpp"
#include "runtime/warming.hpp"

namespace warploom::runtime {
namespace {

/// All but the program.
std::shared_ptr<CompiledKernel> describe(const lang::TracedKernel& traced) {
  const ir::Kernel& code = traced.code;

  auto compiled = std::make_shared<CompiledKernel>();
  compiled->name = code.name;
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
  return compiled;
}

}  // namespace

std::shared_ptr<const CompiledKernel> KernelCache::get(const kernel::AnyKernel& kernel, const void* spec,
                                                       Warming* warming) {
  const Key key{kernel.identity(), kernel.less(), spec};
  std::unique_lock lock(mutex_);
  while (true) {
    if (const auto found = entries_.find(key); found != entries_.end()) {
      found->second.last_used = ++clock_;
      return found->second.compiled;
    }
    const auto claimed = compiling_.find(key);
    if (claimed == compiling_.end()) return add(key, kernel, warming, lock);
    if (warming != nullptr && claimed->second != nullptr) return claimed->second;
    compiled_.wait(lock);
  }
}

/// The work is done unlocked, so that other threads keep launching. Those that want the same kernel wait.
std::shared_ptr<const CompiledKernel> KernelCache::add(const Key& key, const kernel::AnyKernel& kernel,
                                                       Warming* warming, std::unique_lock<std::mutex>& lock) {
  const std::shared_ptr<const void> spec = kernel.clone(key.spec);
  const Key own{key.identity, key.less, spec.get()};
  const auto claim = compiling_.emplace(own, nullptr).first;
  lock.unlock();
  const auto start = std::chrono::steady_clock::now();
  std::shared_ptr<const lang::TracedKernel> traced;
  std::shared_ptr<CompiledKernel> compiled;
  try {
    traced = std::make_shared<lang::TracedKernel>(
        lang::trace_kernel(kernel.name(), driver_->info(), [&] { kernel.trace(key.spec); }));
    compiled = describe(*traced);
  } catch (...) {
    end_claim(own, {});
    throw;
  }
  const auto compile = [this, own, spec, traced, compiled, start] {
    try {
      compiled->program = driver_->compile(traced->code);
    } catch (...) {
      end_claim(own, {});
      throw;
    }
    end_claim(own, {spec, compiled});
    if (!logging()) return;
    const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
    log_line(fmt::format("compiled {} for {} in {:.1f} ms", compiled->name, driver_->info().name, elapsed.count()));
  };
  if (warming == nullptr) {
    compile();
    return compiled;
  }
  lock.lock();
  claim->second = compiled;
  lock.unlock();
  warming->add(compile);
  return compiled;
}

void KernelCache::end_claim(const Key& key, Entry entry) {
  // Before the lock, since unloading a kernel may wait for the device.
  Entry evicted;
  const std::lock_guard lock(mutex_);
  compiling_.erase(key);
  compiled_.notify_all();
  if (entry.compiled == nullptr) return;
  // A software driver keeps up to a megabyte or so for each kernel.
  const bool is_software = !driver_->info().is_gpu && driver_->info().backend != "cpu";
  if (entries_.size() >= (is_software ? capacity / 4 : capacity)) {
    const auto older = [](const auto& a, const auto& b) { return a.second.last_used < b.second.last_used; };
    evicted = std::move(entries_.extract(std::min_element(entries_.begin(), entries_.end(), older)).mapped());
  }
  entry.last_used = ++clock_;
  entries_.emplace(key, std::move(entry));
}

}  // namespace warploom::runtime
