// Finding devices by name, and the default one.
#include <algorithm>
#include <chrono>
#include <future>
#include <system_error>
#include <thread>

#include "api/backends.hpp"
#include "api/self_check.hpp"
#include "backends/cpu/cpu.hpp"
#include "core/host/system.hpp"
#include "core/log.hpp"
#include "core/require.hpp"
#include "core/switches.hpp"
#include "core/text.hpp"
#include "core/warning.hpp"
#include "runtime/context.hpp"
#include "runtime/offline.hpp"
#include "warploom/plan.hpp"

namespace warploom {
namespace {

using runtime::Context;

struct Discovery {
  std::vector<Device> devices;
  /// Why there are none, or why one was passed over.
  std::string absence;
};

/// Every device made so far. Never destroyed, like the devices themselves.
struct Inventory {
  std::mutex mutex;
  std::map<std::string_view, Discovery> discovered;
  /// Simulators and offline devices, which exist only once asked for.
  std::map<std::string, Device> made_to_order;
  std::atomic<Context*> default_device = nullptr;
};

/// Of the back ends that have been started, only cpu works in a forked child.
void abandon_drivers(const Inventory& all) {
  for (const auto& [backend, found] : all.discovered) {
    if (backend == "cpu") continue;
    for (const Device device : found.devices) device.context().abandon_driver();
  }
}

Inventory& inventory() {
  static Inventory* const instance = [] {
    host::call_in_forked_children([] {
      if (instance != nullptr) abandon_drivers(*instance);
    });
    return new Inventory;
  }();
  return *instance;
}

/// PoCL and lavapipe make a kernel's machine code on a thread of their own when it first runs, and crash if an exit
/// takes LLVM apart meanwhile.
void finish_software_drivers() {
  constexpr std::chrono::seconds longest_wait(10);
  const std::unique_lock lock(inventory().mutex, std::try_to_lock);
  if (!lock) return;
  std::vector<Context*> contexts;
  for (const auto& [backend, found] : inventory().discovered) {
    for (const Device device : found.devices) {
      if (backend != "cpu" && !device.info().is_gpu) contexts.push_back(&device.context());
    }
  }
  if (contexts.empty()) return;
  // On another thread, since this one has lost its thread-local objects, and a driver may be what called exit.
  std::packaged_task<void()> finish([contexts] {
    for (Context* context : contexts) context->driver().synchronize();
  });
  const std::future<void> finished = finish.get_future();
  try {
    std::thread waiter(std::move(finish));
    finished.wait_for(longest_wait) == std::future_status::ready ? waiter.join() : waiter.detach();
  } catch (const std::system_error&) {
    // There is no room for another thread, which must not turn the exit into an abort.
  }
}

/// The thread that loads the library is most often the one that will exit.
[[maybe_unused]] const bool finishes_at_exit = (api::expect_exit_on_this_thread(), true);

/// Why the device must not be used; empty if it may.
std::string objection_to(const std::string& name, runtime::Driver& driver) {
  const std::string fault = api::self_check(driver);
  if (fault.empty()) return {};
  return fmt::format(
      "{0} ({1}) failed its self-check and is not used: {2}. Please send us the file that "
      "`WARPLOOM_SELF_CHECK=off warploom check --device {0} --report report.json` writes",
      name, driver.info().name, fault);
}

const Discovery& discover(const runtime::Backend& backend) {
  static const bool checks = is_switched_on("WARPLOOM_SELF_CHECK", true);
  const std::lock_guard lock(inventory().mutex);
  const auto [entry, is_new] = inventory().discovered.try_emplace(backend.name);
  Discovery& found = entry->second;
  if (!is_new) return found;
  try {
    runtime::Drivers drivers = backend.discover();
    // A device keeps its number when an earlier one is passed over, since other libraries know it by that.
    for (int index = 0; index < std::ssize(drivers); ++index) {
      const std::string name = backend.name == "cpu" ? "cpu" : fmt::format("{}:{}", backend.name, index);
      const bool is_trusted = !checks || api::has_run_on_hardware(backend);
      if (const std::string objection = is_trusted ? "" : objection_to(name, *drivers[index]); !objection.empty()) {
        found.absence = objection;
        warn_on_stderr(objection);
      } else {
        found.devices.emplace_back(*new Context(name, index, std::move(drivers[index])));
      }
    }
  } catch (const Error& error) {
    found.absence = error.what();
  }
  return found;
}

Device made_to_order(const std::string& name, const std::function<std::unique_ptr<runtime::Driver>()>& make) {
  const std::lock_guard lock(inventory().mutex);
  auto found = inventory().made_to_order.find(name);
  if (found == inventory().made_to_order.end())
    found = inventory().made_to_order.emplace(name, *new Context(name, 0, make())).first;
  return found->second;
}

/// "family:detail", in any letter case.
struct Name {
  explicit Name(std::string_view text) {
    const std::string lower = lower_case(text);
    const std::size_t colon = lower.find(':');
    family = trimmed(lower.substr(0, colon));
    if (colon != std::string::npos) detail = trimmed(lower.substr(colon + 1));
  }
  std::string family, detail;
};

template <class Entry>
const Entry& find_named(std::span<const Entry> entries, std::string_view name, std::string_view what) {
  std::string known;
  for (const Entry& entry : entries) {
    if (entry.name == name) return entry;
    known.append(known.empty() ? "" : ", ").append(entry.name);
  }
  fail("'{}' is not a {}; those are {}", name, what, known);
}

const Device* first_gpu(const std::vector<Device>& devices) {
  const auto found = std::find_if(devices.begin(), devices.end(), [](Device device) { return device.info().is_gpu; });
  return found == devices.end() ? nullptr : &*found;
}

Device first_gpu_or_cpu(std::span<const runtime::Backend> backends) {
  for (const runtime::Backend& backend : backends) {
    if (const Device* gpu = first_gpu(discover(backend).devices)) return *gpu;
  }
  return "cpu";
}

Device find_device(std::string_view text) {
  const Name name(text);
  if (name.family == "fastest" && name.detail.empty()) return first_gpu_or_cpu(api::fastest_backends_first());
  if (name.family == "offline") return offline_device(name.detail);
  const auto& profiles = backends::cpu::simulator_profiles;
  if (name.family == "cpu" && std::find(std::begin(profiles), std::end(profiles), name.detail) != std::end(profiles)) {
    return made_to_order("cpu:" + name.detail, [&] { return backends::cpu::make_simulator(name.detail); });
  }
  const Discovery& found = discover(find_named(api::backends(), name.family, "back end"));
  require<Unsupported>(!found.devices.empty(), "there is no {} device: {}", name.family, found.absence);
  if (name.detail.empty()) return first_gpu(found.devices) != nullptr ? *first_gpu(found.devices) : found.devices[0];
  for (const Device device : found.devices) {
    if (name.detail == std::to_string(device.index())) return device;
  }
  require<Unsupported>(found.absence.empty(), "there is no device '{}': {}", text, found.absence);
  fail("there is no device '{}'; {} has {}, numbered from 0", text, name.family, found.devices.size());
}

Device best_device() {
  try {
    if (const std::string chosen = environment("WARPLOOM_DEVICE"); !chosen.empty()) return Device(chosen);
  } catch (const InvalidArgument& error) {
    fail("WARPLOOM_DEVICE: {}", error.what());
  }
  return first_gpu_or_cpu(api::backends());
}

Context& context_of(const OptionalDevice& device) { return (device ? *device : default_device()).context(); }

/// The device that `stream` belongs to, which must be the named one if there is one.
Device device_of_stream(void* stream, const OptionalDevice& named) {
  const auto can_use = [&](Device device) { return !device.context().driver().is_foreign_stream(stream); };
  const Device expected(context_of(named));
  if (can_use(expected)) return expected;
  const std::vector<Device>& all = discover(find_named(api::backends(), expected.backend(), "back end")).devices;
  const auto owner = std::find_if(all.begin(), all.end(), can_use);
  require(owner != all.end(), "stream: {} is not a stream of any {} device", stream, expected.backend());
  require(!named, "stream: this stream belongs to {}, not to {}", *owner, expected);
  return *owner;
}

}  // namespace

void api::expect_exit_on_this_thread() { host::call_before_exit_handlers(finish_software_drivers); }

Device::Device(std::string_view name) : Device(find_device(name)) {}

std::vector<Device> devices() {
  std::vector<Device> all;
  for (const runtime::Backend& backend : api::backends()) {
    for (const Device device : discover(backend).devices) all.push_back(device);
  }
  return all;
}

std::vector<AbsentBackend> absent_backends() {
  std::vector<AbsentBackend> absent;
  for (const runtime::Backend& backend : api::backends()) {
    if (const Discovery& found = discover(backend); found.devices.empty())
      absent.push_back({std::string(backend.name), found.absence});
  }
  return absent;
}

Device default_device() {
  std::atomic<Context*>& chosen = inventory().default_device;
  if (Context* none = nullptr; chosen.load() == nullptr) chosen.compare_exchange_strong(none, &best_device().context());
  return Device(*chosen.load());
}

void set_default_device(Device device) { inventory().default_device = &device.context(); }

Device offline_device(std::string_view target) {
  const Name name(target);
  const runtime::SourceTarget& language =
      find_named(api::source_targets(), name.family == "webgpu" ? "wgsl" : name.family, "target");
  // It goes into a compiler's options.
  require(name.detail.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_:+-") == std::string::npos,
          "'{}' is not an architecture; write one such as sm_80 or gfx90a", name.detail);
  return made_to_order(fmt::format("offline:{}{}{}", language.name, name.detail.empty() ? "" : ":", name.detail),
                       [&] { return runtime::make_offline_driver(language, name.detail); });
}

std::string compile_offline(Device device, const std::string& source) {
  require(device.info().offline, "compile_offline: {} is not an offline device", device);
  const runtime::SourceTarget& language =
      find_named(api::source_targets(), Name(Name(device.str()).detail).family, "target");
  require<Unsupported>(language.compile != nullptr, "compile_offline: {} has no compiler that runs without a device",
                       language.name);
  return language.compile(source, device.info());
}

void synchronize(OptionalDevice device) { context_of(device).synchronize(); }
MemoryStats memory_stats(OptionalDevice device) { return context_of(device).pool().stats(); }
void reset_peak_memory(OptionalDevice device) { context_of(device).pool().reset_peak(); }

void empty_cache(OptionalDevice device) {
  context_of(device).run_due_deleters();
  context_of(device).pool().trim();
}

StreamGuard::StreamGuard(void* stream, OptionalDevice device)
    : device_(device_of_stream(stream, device)), previous_(device_.context().driver().exchange_stream(stream)) {}

StreamGuard::~StreamGuard() {
  try {
    device_.context().driver().exchange_stream(previous_);
  } catch (const Error& error) {
    warn_on_stderr(error.what());
  }
}

}  // namespace warploom
