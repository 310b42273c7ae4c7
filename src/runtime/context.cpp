#include "runtime/context.hpp"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/require.hpp"
#include "core/switches.hpp"
#include "core/warning.hpp"
#include "runtime/forked.hpp"
#include "runtime/recording.hpp"
#include "runtime/view.hpp"

namespace warploom {
namespace runtime {
namespace {

/// Fills fresh memory with NaN, so that tests notice an element that nothing wrote.
void poison(Context& context, const Allocation& allocation) {
  constexpr std::int64_t most = std::int64_t{16} << 20;
  const std::vector<std::byte> bytes(std::min(allocation.bytes, most), std::byte{0xff});
  context.driver().upload(allocation, 0, bytes);
}

[[noreturn]] void no_streams(const Driver& driver) {
  fail<Unsupported>("{} has no streams; only cuda and hip devices do", driver.info().name);
}

}  // namespace

std::function<bool()> Driver::fence() {
  synchronize();
  return [] { return true; };
}

void* Driver::exchange_stream(void* /*stream*/) { no_streams(*this); }
void* Driver::current_stream() { no_streams(*this); }
void Driver::order_before(void* /*stream*/) { no_streams(*this); }

Descriptor Driver::encode_tensor_map(const Array& /*array*/, const kernel::TensorMapOptions& /*options*/) {
  fail<Unsupported>("{} does not have tensor maps", info().name);
}

Context::Context(std::string name, int index, std::unique_ptr<Driver> driver)
    : name_(std::move(name)),
      index_(index),
      driver_(std::move(driver)),
      info_(driver_->info()),
      pool_(*driver_),
      kernels_(*driver_) {}

void Context::synchronize() {
  driver_->synchronize();
  after_wait();
}

void Context::after_wait() {
  run_due_deleters();
  std::string raised;
  const std::lock_guard lock(faults_mutex_);
  for (auto& [message, fault] : faults_) {
    if (!fault.was_lent.exchange(false) || info_.offline) continue;
    const Allocation& flag = fault.flag.view().storage->allocation();
    std::int32_t value = 0;
    driver_->download(flag, 0, std::as_writable_bytes(std::span(&value, 1)));
    if (value == 0) continue;
    value = 0;
    driver_->upload(flag, 0, std::as_bytes(std::span(&value, 1)));
    raised.append(raised.empty() ? "" : "; ").append(message);
  }
  require(raised.empty(), "{}", raised);
}

Array Context::fault_flag(std::string_view message) {
  std::unique_lock lock(faults_mutex_);
  auto found = faults_.find(message);
  if (found == faults_.end()) {
    // Allocating may run a caller's deleter, which must not find a lock held.
    lock.unlock();
    const PausedRecording paused;
    const std::int32_t zero = 0;
    const Array flag = empty_strided({1}, {1}, int32, Device(*this));
    upload(flag, std::as_bytes(std::span(&zero, 1)));
    lock.lock();
    found = faults_.try_emplace(std::string(message), flag).first;
  }
  // Marked only once the launch has been queued, or another thread's wait could clear the mark too soon.
  Fault& fault = found->second;
  return Array(std::shared_ptr<const View>(&fault.flag.view(), [&fault](const View*) { fault.was_lent = true; }));
}

void Context::abandon_driver() {
  // Even destroying the old one could hang.
  [[maybe_unused]] const Driver* const left = driver_.release();
  driver_ = make_forked_driver(name_, info_);
  pool_.set_driver(*driver_);
  // Likewise left as it is: it may be waiting for kernels that other threads were compiling.
  std::construct_at(&kernels_, *driver_);
}

void Context::defer(std::function<void()> deleter) {
  if (info_.capabilities.host_memory) return deleter();
  Deferred deferred{driver_->fence(), std::move(deleter)};
  {
    const std::lock_guard lock(deferred_mutex_);
    deferred_.push_back(std::move(deferred));
    has_deferred_ = true;
  }
  run_due_deleters();
}

void Context::run_due_deleters() {
  while (has_deferred_.load(std::memory_order_relaxed)) {
    std::unique_lock lock(deferred_mutex_);
    if (deferred_.empty() || !deferred_.front().is_due()) return;
    const Deferred due = std::move(deferred_.front());
    deferred_.pop_front();
    has_deferred_ = !deferred_.empty();
    lock.unlock();
    due.deleter();
  }
}

Storage::Storage(Context& context, std::int64_t bytes) : context_(context) {
  static const bool poisons = is_switched_on("WARPLOOM_POISON");
  context.run_due_deleters();
  allocation_ = context.pool().take(bytes);
  if (poisons && !context.info().offline) poison(context, allocation_);
}

Storage::Storage(Context& context, Allocation borrowed, std::function<void()> deleter, bool read_only)
    : context_(context),
      allocation_(borrowed),
      deleter_(std::move(deleter)),
      is_borrowed_(true),
      read_only_(read_only) {}

Storage::Storage(std::shared_ptr<Storage> lender)
    : context_(lender->context_), allocation_(lender->allocation_), lender_(std::move(lender)), is_borrowed_(true) {}

Storage::~Storage() {
  if (!is_borrowed_) {
    context_.pool().give_back(allocation_);
  } else if (deleter_) {
    try {
      context_.defer(std::move(deleter_));
    } catch (const std::exception& error) {
      warn_on_stderr(fmt::format("borrowed memory on {} was not released: {}", context_.name(), error.what()));
    }
  }
}

Array fault_flag(Device device, std::string_view message) {
  if (Recording* recording = Recording::current()) recording->add_fault(device, message);
  return device.context().fault_flag(message);
}

}  // namespace runtime

const std::string& Device::str() const { return context_->name(); }
int Device::index() const { return context_->index(); }
const DeviceInfo& Device::info() const { return context_->info(); }

}  // namespace warploom
