#include "runtime/kernel_cache.hpp"

#include <algorithm>
#include <chrono>

#include "core/log.hpp"
#include "core/require.hpp"
#include "lang/trace.hpp"

namespace warploom::runtime {

std::shared_ptr<const CompiledKernel> KernelCache::get(const kernel::AnyKernel& kernel, const void* spec) {
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = entries_.find({kernel.identity(), kernel.less(), spec}); found != entries_.end()) {
      found->second.last_used = ++clock_;
      return found->second.compiled;
    }
  }
  // Unlocked, so that other threads keep launching. Two that want the same kernel both compile it, and one is kept.
  Entry entry{kernel.clone(spec), compile(kernel, spec)};
  Entry evicted;
  const std::lock_guard lock(mutex_);
  if (entries_.size() >= capacity) {
    const auto older = [](const auto& a, const auto& b) { return a.second.last_used < b.second.last_used; };
    evicted = std::move(entries_.extract(std::min_element(entries_.begin(), entries_.end(), older)).mapped());
  }
  entry.last_used = ++clock_;
  const Key key{kernel.identity(), kernel.less(), entry.spec.get()};
  return entries_.try_emplace(key, std::move(entry)).first->second.compiled;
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
  for (const ir::Id parameter : traced.imaginary_parameters) compiled->slots[parameter].is_imaginary_part = true;

  if (logging()) {
    const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
    log_line(fmt::format("compiled {} for {} in {:.1f} ms", code.name, driver_->info().name, elapsed.count()));
  }
  return compiled;
}

}  // namespace warploom::runtime
