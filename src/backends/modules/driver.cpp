#include "backends/modules/driver.hpp"

#include <algorithm>
#include <cstring>

#include "core/require.hpp"
#include "core/text.hpp"
#include "print/cuda.hpp"

namespace warploom::backends::modules {
namespace {

using runtime::Allocation;
using runtime::BoundArgument;

Address address_of(const Allocation& allocation, std::int64_t offset) {
  return reinterpret_cast<Address>(allocation.handle) + offset;
}

}  // namespace

void Api::raise(Result result, const char* action) const {
  const char* text = nullptr;
  error_string(result, &text);
  const std::string message =
      fmt::format("{} could not {}: {} (error {})", name, action, text != nullptr ? text : "unknown error", result);
  if (result == out_of_memory) throw OutOfMemory(message);
  throw DeviceError(message);
}

ModuleProgram::ModuleProgram(const Api& api, Queue& queue, const ir::Kernel& kernel, const std::string& image,
                             bool starts_early)
    : api_(api),
      queue_(queue),
      threads_(kernel.workgroup_size),
      shared_bytes_(print::dynamic_shared_bytes(kernel)),
      starts_early_(starts_early) {
  const Queue::Current current(queue);
  api.check(api.load_module(&module_, image.c_str()), "load a kernel");
  const auto found = api.get_function(&function_, module_, print::entry_point(kernel).c_str());
  if (function_ == nullptr) api.unload_module(module_);
  api.check(found, "find a kernel");
}

ModuleProgram::~ModuleProgram() {
  try {
    const Queue::Current current(queue_);
    const std::lock_guard lock(queue_.whole_context());
    api_.synchronize_context();
    api_.unload_module(module_);
  } catch (const Error&) {
    // The driver has shut down, and taken the module with it.
  }
}

void ModuleProgram::launch(Handle stream, std::int64_t workgroups, std::span<const BoundArgument> arguments) const {
  thread_local std::vector<std::uint64_t> values;
  thread_local std::vector<void*> parameters;
  values.resize(arguments.size());
  parameters.resize(arguments.size());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const BoundArgument& argument = arguments[i];
    values[i] = argument.allocation != nullptr ? address_of(*argument.allocation, argument.offset) : argument.bits;
    parameters[i] = argument.descriptor != nullptr ? const_cast<runtime::Descriptor*>(argument.descriptor)
                                                   : static_cast<void*>(&values[i]);
  }
  const auto grid = static_cast<unsigned>(workgroups);
  if (!starts_early_) {
    return api_.check(
        api_.launch(function_, grid, 1, 1, threads_, 1, 1, shared_bytes_, stream, parameters.data(), nullptr),
        "launch a kernel");
  }
  const LaunchAttribute overlap{LaunchAttribute::programmatic_stream_serialization, {1}};
  const LaunchConfig config{{grid, 1, 1}, {threads_, 1, 1}, static_cast<unsigned>(shared_bytes_), stream, &overlap, 1};
  api_.check(api_.launch_configured(&config, function_, parameters.data(), nullptr), "launch a kernel");
}

int ModuleDriver::attribute(int which) const {
  int value = 0;
  api_.check(api_.device_attribute(&value, which, device_), "describe a device");
  return value;
}

void ModuleDriver::set_info(DeviceInfo info) {
  char name[256] = {};
  std::size_t memory = 0;
  api_.check(api_.device_name(name, sizeof(name) - 1, device_), "name a device");
  api_.check(api_.device_memory(&memory, device_), "measure a device's memory");
  info_ = std::move(info);
  info_.name = name;
  char slot[32] = {};
  if (api_.device_pci_address != nullptr) api_.device_pci_address(slot, sizeof(slot) - 1, device_);
  // It ends with the function's number: "0000:3B:00.0".
  info_.pci_address = lower_case(std::string_view(slot, std::strcspn(slot, ".")));
  info_.memory_bytes = static_cast<std::int64_t>(memory);
}

Allocation ModuleDriver::allocate(std::int64_t bytes) {
  const Queue::Current current(queue_);
  Address address = 0;
  api_.check(api_.allocate(&address, bytes), "allocate memory");
  return {reinterpret_cast<void*>(address), bytes};
}

void ModuleDriver::release(const Allocation& allocation) noexcept {
  try {
    const Queue::Current current(queue_);
    const std::lock_guard lock(queue_.whole_context());
    api_.synchronize_context();
    api_.free(address_of(allocation, 0));
  } catch (const Error&) {
    // The driver has shut down, and taken the memory with it.
  }
}

void ModuleDriver::upload(const Allocation& to, std::int64_t offset, std::span<const std::byte> source) {
  queue_.upload(address_of(to, offset), source);
}

void ModuleDriver::download(const Allocation& from, std::int64_t offset, std::span<std::byte> destination) {
  const Queue::Current current(queue_);
  Handle stream = current_stream();
  api_.check(api_.copy_to_host(destination.data(), address_of(from, offset), destination.size(), stream),
             "copy to the host");
  api_.check(api_.synchronize_stream(stream), "finish queued work");
}

void ModuleDriver::launch(runtime::Program& program, std::int64_t workgroups,
                          std::span<const BoundArgument> arguments) {
  const Queue::Turn turn(queue_);
  static_cast<ModuleProgram&>(program).launch(turn.stream(), workgroups, arguments);
}

void ModuleDriver::synchronize() {
  const Queue::Current current(queue_);
  api_.check(api_.synchronize_stream(current_stream()), "finish queued work");
}

std::function<bool()> ModuleDriver::fence() {
  const Queue::Turn turn(queue_);
  Handle created = nullptr;
  api_.check(api_.create_event(&created, event_disable_timing), "create an event");
  const std::shared_ptr<void> event(created, api_.destroy_event);
  api_.check(api_.record_event(created, turn.stream()), "record an event");
  return [this, event] { return api_.query_event(event.get()) != not_ready; };
}

bool ModuleDriver::is_foreign_stream(void* stream) const {
  // The handles up to 2 name each device's own default streams.
  if (reinterpret_cast<std::uintptr_t>(stream) <= 2 || api_.stream_context == nullptr) return false;
  Handle callers = nullptr;
  Handle streams = nullptr;
  int owner = 0;
  api_.check(api_.get_context(&callers), "get the current context");
  api_.check(api_.stream_context(stream, &streams), "find a stream's device");
  if (streams != callers) api_.check(api_.set_context(streams), "find a stream's device");
  const Result result = api_.context_device(&owner);
  if (streams != callers) api_.set_context(callers);
  api_.check(result, "find a stream's device");
  return owner != device_;
}

}  // namespace warploom::backends::modules
