#include "backends/opencl/opencl.hpp"

#include <algorithm>
#include <deque>
#include <mutex>
#include <utility>

#include "backends/opencl/api.hpp"
#include "backends/pci.hpp"
#include "core/require.hpp"
#include "ir/coarsen.hpp"
#include "print/opencl.hpp"
#include "print/printer.hpp"
#include "runtime/disk_cache.hpp"

namespace warploom::backends::opencl {
namespace {

using runtime::Allocation;
using runtime::BoundArgument;

constexpr int launches_per_batch = 16;
/// Launches over this much memory are worth starting at once.
constexpr std::int64_t large_batch_bytes = 4 << 20;
constexpr int batches_between_marks = 256;
/// A larger upload waits for the queue, where a smaller one is copied and sent later.
constexpr std::size_t largest_copied_upload = 1 << 20;
constexpr std::size_t most_uploads_in_flight = 256;

/// `get` takes the last three arguments of OpenCL's queries.
template <class Get>
std::string fetch_text(const Get& get) {
  std::size_t size = 0;
  check(get(0, nullptr, &size), "answer a query");
  std::string text(size, '\0');
  if (size > 0) check(get(size, text.data(), nullptr), "answer a query");
  std::erase(text, '\0');
  return text;
}

std::string text_of(Api::GetInfo get, Handle object, Query query) {
  return fetch_text(
      [&](std::size_t room, void* value, std::size_t* size) { return get(object, query, room, value, size); });
}

/// Any of a device's numbers, whether of 4 or 8 bytes.
std::int64_t number_of(Handle device, Query query) {
  std::int64_t value = 0;
  check(api().get_device_info(device, query, sizeof(value), &value, nullptr), "describe a device");
  return value;
}

/// The platform tells, and not the device's vendor: Mesa's rusticl and PoCL run on NVIDIA's cards too.
bool has_nvidias_compiler(const DeviceInfo& info) { return info.driver.starts_with("NVIDIA"); }

DeviceInfo describe(Handle platform, Handle device) {
  const auto number = [&](Query query) { return number_of(device, query); };
  const auto at_most = [](std::int64_t value, std::int64_t cap) { return static_cast<int>(std::min(value, cap)); };
  DeviceInfo info;
  info.name = text_of(api().get_device_info, device, device_name);
  info.backend = "opencl";
  info.driver = text_of(api().get_platform_info, platform, platform_name) + " " +
                text_of(api().get_device_info, device, driver_version);
  const bool is_nvidia = has_nvidias_compiler(info);
  // Simulators claim every type.
  info.is_gpu = (number(device_type) & (device_type_gpu | device_type_cpu)) == device_type_gpu;
  info.memory_bytes = number(device_global_mem_size);
  info.max_buffer_bytes = number(device_max_mem_alloc_size);
  // An array takes 16 bytes of arguments, and as much again is left for numbers.
  info.max_buffers = at_most(number(device_max_parameter_size) / 32, 128);
  info.compute_units = static_cast<int>(number(device_max_compute_units));
  // On a CPU, all of a workgroup's variables lie on one thread's stack.
  info.max_workgroup_size = at_most(number(device_max_work_group_size), info.is_gpu ? 1024 : 256);
  // NVIDIA's compiler keeps a few bytes for itself.
  info.max_shared_bytes = at_most(number(device_local_mem_size), 64 << 10) - (is_nvidia ? 64 : 0);
  if (unsigned slot[4];
      api().get_device_info(device, device_pci_bus_info_khr, sizeof(slot), slot, nullptr) == success) {
    info.pci_address = pci_address(slot[0], slot[1], slot[2]);
  }
  info.subgroup_width = is_nvidia ? 32 : 0;
  info.capabilities = {.float64 = number(device_double_fp_config) != 0,
                       .accurate_math = info.is_gpu,
                       .exact_fma = (number(device_single_fp_config) & fp_fma) != 0};
  return info;
}

bool has_finished(const Owned& event) {
  // Complete is 0, and failures are below it.
  Status state = 0;
  api().get_event_info(event.get(), event_command_execution_status, sizeof(state), &state, nullptr);
  return state <= 0;
}

struct OpenClProgram final : runtime::Program {
  explicit OpenClProgram(Handle made) : kernel(made, api().release_kernel) {}
  Owned kernel;
  std::size_t threads = 0;
  /// For each parameter that is a number, its size.
  std::vector<std::size_t> sizes;
  bool takes_offsets = true;
};

class OpenClDriver final : public runtime::Driver {
 public:
  OpenClDriver(Handle platform, Handle device) : device_(device), info_(describe(platform, device)) {}

  const DeviceInfo& info() const override { return info_; }

  Allocation allocate(std::int64_t bytes) override {
    require<OutOfMemory>(bytes <= info_.max_buffer_bytes,
                         "OpenCL allows {} bytes in one buffer (CL_DEVICE_MAX_MEM_ALLOC_SIZE)", info_.max_buffer_bytes);
    const auto lock = take_turn();
    Status status = success;
    // Asked for host memory, PoCL reports a shortage here; otherwise it aborts on first use.
    const Flags flags = mem_read_write | (info_.is_gpu ? 0 : mem_alloc_host_ptr);
    Handle made = api().create_buffer(context_, flags, bytes, nullptr, &status);
    check(status, "create a buffer");
    Owned buffer(made, api().release_buffer);
    // Drivers find memory on first use, which would be too late to recover if there is none.
    status = api().migrate(queue_, 1, &made, migrate_mem_object_content_undefined, 0, nullptr, nullptr);
    check(status == out_of_resources ? mem_object_allocation_failure : status, "place a buffer");
    return {buffer.release(), bytes};
  }

  void release(const Allocation& allocation) noexcept override {
    const std::lock_guard lock(mutex_);
    // Otherwise the memory would still be taken when the pool tries again after running out.
    api().finish(queue_);
    api().release_buffer(allocation.handle);
  }

  void upload(const Allocation& to, std::int64_t offset, std::span<const std::byte> source) override {
    if (source.empty()) return;
    const std::lock_guard lock(mutex_);
    while (!uploads_.empty() && has_finished(uploads_.front().event)) uploads_.pop_front();
    if (source.size() > largest_copied_upload || uploads_.size() >= most_uploads_in_flight) {
      return check(api().write(queue_, to.handle, 1, offset, source.size(), source.data(), 0, nullptr, nullptr),
                   "copy to the device");
    }
    std::vector<std::byte> copy(source.begin(), source.end());
    Handle event = nullptr;
    check(api().write(queue_, to.handle, 0, offset, copy.size(), copy.data(), 0, nullptr, &event),
          "copy to the device");
    uploads_.push_back({std::move(copy), Owned(event, api().release_event)});
  }

  void download(const Allocation& from, std::int64_t offset, std::span<std::byte> destination) override {
    if (destination.empty()) return synchronize();
    const std::lock_guard lock(mutex_);
    check(api().read(queue_, from.handle, 1, offset, destination.size(), destination.data(), 0, nullptr, nullptr),
          "copy to the host");
  }

  std::string source(const ir::Kernel& kernel) const override { return print::opencl_source(kernel, info_); }

  std::unique_ptr<runtime::Program> compile(const ir::Kernel& kernel) override {
    std::unique_ptr<OpenClProgram> program = build(kernel);
    // NVIDIA's driver answers 256 for kernels that run with more.
    if (has_nvidias_compiler(info_)) return program;
    const int threads = most_threads(*program);
    if (threads >= kernel.workgroup_size) return program;
    ir::Kernel coarser = kernel;
    require<Unsupported>(ir::coarsen(coarser, threads, info_.subgroup_width),
                         "{}: the kernel needs {} threads in a workgroup, and {} has registers for {}", kernel.name,
                         kernel.workgroup_size, info_.name, threads);
    return compile(coarser);
  }

  void launch(runtime::Program& any_program, std::int64_t workgroups,
              std::span<const BoundArgument> arguments) override {
    const auto& program = static_cast<OpenClProgram&>(any_program);
    const std::lock_guard lock(mutex_);
    Count index = 0;
    const auto pass = [&](std::size_t bytes, const void* value) {
      check(api().set_argument(program.kernel.get(), index++, bytes, value), "pass an argument");
    };
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const BoundArgument& argument = arguments[i];
      if (argument.allocation == nullptr) {
        pass(program.sizes[i], &argument.bits);
      } else {
        pass(sizeof(Handle), &argument.allocation->handle);
        if (program.takes_offsets) pass(sizeof(argument.offset), &argument.offset);
        batch_bytes_ += argument.end - argument.begin;
      }
    }
    const std::size_t threads = workgroups * program.threads;
    check(api().launch(queue_, program.kernel.get(), 1, nullptr, &threads, &program.threads, 0, nullptr, nullptr),
          "launch a kernel");
    if (++batch_launches_ < launches_per_batch && batch_bytes_ < large_batch_bytes) return;
    batch_launches_ = 0;
    batch_bytes_ = 0;
    check(api().flush(queue_), "start queued work");
    if (++batches_ % batches_between_marks == 0) keep_pace();
  }

  void synchronize() override {
    const std::lock_guard lock(mutex_);
    if (queue_ != nullptr) check(api().finish(queue_), "finish queued work");
  }

  std::function<bool()> fence() override {
    const auto lock = take_turn();
    Handle made = nullptr;
    check(api().mark(queue_, 0, nullptr, &made), "mark the queue");
    const auto event = std::make_shared<Owned>(made, api().release_event);
    check(api().flush(queue_), "start queued work");
    return [event] { return has_finished(*event); };
  }

 private:
  /// Locks `mutex_`, and makes the queue on first use.
  std::unique_lock<std::mutex> take_turn() {
    std::unique_lock lock(mutex_);
    Status status = success;
    if (context_ == nullptr) context_ = api().create_context(nullptr, 1, &device_, nullptr, nullptr, &status);
    check(status, "create a context");
    if (queue_ == nullptr) queue_ = api().create_queue(context_, device_, 0, &status);
    check(status, "create a queue");
    return lock;
  }

  /// Some drivers take any number of launches, and memory for each. So this waits for the mark before the new one.
  void keep_pace() {
    Handle made = nullptr;
    check(api().mark(queue_, 0, nullptr, &made), "mark the queue");
    const Owned earlier = std::exchange(last_mark_, Owned(made, api().release_event));
    if (Handle event = earlier.get()) check(api().wait_for_events(1, &event), "finish queued work");
  }

  std::unique_ptr<OpenClProgram> build(const ir::Kernel& kernel) {
    const auto lock = take_turn();
    const Owned built = cached_program(kernel);
    Status status = success;
    auto program =
        std::make_unique<OpenClProgram>(api().create_kernel(built.get(), print::entry_point(kernel).c_str(), &status));
    check(status, "find a kernel");
    program->threads = kernel.workgroup_size;
    Count count = 0;
    for (const ir::Parameter& parameter : kernel.parameters) {
      program->sizes.push_back(itemsize(parameter.dtype));
      count += parameter.memory == ir::none ? 1 : 2;
    }
    program->takes_offsets = !kernel.hand_written;
    if (!program->takes_offsets) return program;
    const std::uint32_t zero = 0;
    check(api().set_argument(program->kernel.get(), count, sizeof(zero), &zero), "pass an argument");
    return program;
  }

  /// The largest workgroup of this kernel, which is below the device's if it takes many registers.
  int most_threads(const OpenClProgram& program) {
    const auto lock = take_turn();
    std::size_t threads = 0;
    check(api().get_kernel_info(program.kernel.get(), device_, kernel_work_group_size, sizeof(threads), &threads,
                                nullptr),
          "describe a kernel");
    return static_cast<int>(std::min(threads, program.threads));
  }

  std::string build_options(const ir::Kernel& kernel) const {
    std::string options = "-cl-std=CL1.2 -w";
    if ((number_of(device_, device_single_fp_config) & fp_correctly_rounded_divide_sqrt) != 0) {
      options += " -cl-fp32-correctly-rounded-divide-sqrt";
    }
    if (kernel.resident_workgroups > 0 && has_nvidias_compiler(info_)) {
      constexpr int registers_per_unit = 65536;
      const int registers = registers_per_unit / (kernel.resident_workgroups * kernel.workgroup_size) / 8 * 8;
      options += fmt::format(" -cl-nv-maxrregcount={}", std::clamp(registers, 32, 255));
    }
    return options;
  }

  Owned from_source(const std::string& name, const std::string& text, const std::string& options) const {
    Status status = success;
    const char* start = text.c_str();
    Owned program(api().program_from_source(context_, 1, &start, nullptr, &status), api().release_program);
    check(status, "take a kernel's source");
    if (api().build_program(program.get(), 1, &device_, options.c_str(), nullptr, nullptr) == success) return program;
    const std::string log = fetch_text([&](std::size_t room, void* value, std::size_t* size) {
      return api().get_build_info(program.get(), device_, program_build_log, room, value, size);
    });
    throw CompileError(name, log, text);
  }

  /// Null if the driver refuses the binary.
  Owned from_binary(const std::string& binary, const std::string& options) const {
    Status status = success;
    const std::size_t length = binary.size();
    const auto* start = reinterpret_cast<const unsigned char*>(binary.data());
    Owned program(api().program_from_binary(context_, 1, &device_, &length, &start, nullptr, &status),
                  api().release_program);
    if (program && api().build_program(program.get(), 1, &device_, options.c_str(), nullptr, nullptr) != success)
      program.reset();
    return program;
  }

  static std::string binary_of(const Owned& program) {
    std::size_t size = 0;
    check(api().get_program_info(program.get(), program_binary_sizes, sizeof(size), &size, nullptr),
          "measure a binary");
    std::string binary(size, '\0');
    char* start = binary.data();
    check(api().get_program_info(program.get(), program_binaries, sizeof(start), &start, nullptr), "give out a binary");
    return binary;
  }

  Owned cached_program(const ir::Kernel& kernel) const {
    const std::string text = source(kernel);
    const std::string options = build_options(kernel);
    // PoCL has a cache of its own, and to give out a binary it would compile the kernel a second time.
    if (info_.driver.starts_with("Portable Computing Language")) return from_source(kernel.name, text, options);
    Owned program(nullptr, api().release_program);
    const std::string binary = runtime::cached_binary({text, options, info_.name, info_.driver}, [&] {
      program = from_source(kernel.name, text, options);
      return binary_of(program);
    });
    if (!program) program = from_binary(binary, options);
    return program ? std::move(program) : from_source(kernel.name, text, options);
  }

  struct Upload {
    std::vector<std::byte> bytes;
    Owned event;
  };

  Handle device_;
  DeviceInfo info_;
  Handle context_ = nullptr;
  Handle queue_ = nullptr;

  /// Threads take turns. OpenCL allows most calls side by side, but NVIDIA's driver crashes on them.
  std::mutex mutex_;
  std::deque<Upload> uploads_;
  int batch_launches_ = 0;
  std::int64_t batch_bytes_ = 0;
  std::int64_t batches_ = 0;
  Owned last_mark_{nullptr, api().release_event};
};

/// `list` takes the last three arguments of OpenCL's listings, which report finding nothing as an error.
template <class List>
std::vector<Handle> fetch_handles(const List& list) {
  Count count = 0;
  if (list(0, nullptr, &count) != success || count == 0) return {};
  std::vector<Handle> handles(count);
  check(list(count, handles.data(), nullptr), "list its devices");
  return handles;
}

bool is_usable(Handle device) {
  const std::string version = text_of(api().get_device_info, device, device_version);
  return version >= "OpenCL 1.2" && number_of(device, device_compiler_available) != 0;
}

}  // namespace

runtime::Drivers discover() {
  runtime::Drivers drivers;
  for (Handle platform : fetch_handles(api().get_platforms)) {
    const auto list = [&](Count room, Handle* devices, Count* count) {
      return api().get_devices(platform, device_type_all, room, devices, count);
    };
    for (Handle device : fetch_handles(list)) {
      if (is_usable(device)) drivers.push_back(std::make_unique<OpenClDriver>(platform, device));
    }
  }
  require<Unsupported>(
      !drivers.empty(),
      "the OpenCL loader found no device of version 1.2 or later. Install your GPU's OpenCL driver, or "
      "pocl-opencl-icd to run on the CPU");
  std::stable_partition(drivers.begin(), drivers.end(), [](const auto& driver) { return driver->info().is_gpu; });
  return drivers;
}

}  // namespace warploom::backends::opencl
