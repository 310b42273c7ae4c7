#include "backends/cuda/cuda.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>

#include "backends/cuda/nvrtc.hpp"
#include "backends/cuda/queue.hpp"
#include "core/require.hpp"
#include "print/cuda.hpp"
#include "runtime/disk_cache.hpp"

namespace warploom::backends::cuda {
namespace {

using runtime::Allocation;
using runtime::BoundArgument;

constexpr int portable_cluster_size = 8;

Address address_of(const Allocation& allocation, std::int64_t offset) {
  return reinterpret_cast<Address>(allocation.handle) + offset;
}

/// What follows from the compute capability, written as 90 for 9.0.
DeviceInfo describe_capability(int capability) {
  DeviceInfo info;
  info.backend = "cuda";
  info.architecture = fmt::format("sm_{}{}", capability, capability == 90 ? "a" : "");
  info.is_gpu = true;
  info.max_buffer_bytes = std::numeric_limits<std::int64_t>::max();
  // Parameters take 4 KiB at most.
  info.max_buffers = 256;
  info.max_workgroup_size = 1024;
  info.subgroup_width = 32;
  info.max_cluster_size = capability == 90 ? 2 * portable_cluster_size : capability > 90 ? portable_cluster_size : 1;
  info.capabilities = {.float64 = true,
                       .pointers = true,
                       .accurate_math = true,
                       .exact_fma = true,
                       .inline_ptx = true,
                       .warp_mma = capability >= 80,
                       .warpgroup_mma = capability == 90};
  return info;
}

class CudaProgram final : public runtime::Program {
 public:
  CudaProgram(const Api& api, Queue& queue, const ir::Kernel& kernel, const std::string& image)
      : api_(api), queue_(queue), threads_(kernel.workgroup_size), shared_bytes_(print::dynamic_shared_bytes(kernel)) {
    const Queue::Current current(queue);
    api.check(api.load_module(&module_, image.c_str()), "load a kernel");
    api.check(api.get_function(&function_, module_, print::entry_point(kernel).c_str()), "find a kernel");
    if (shared_bytes_ > 0)
      api.check(api.set_function_attribute(function_, max_dynamic_shared_size_bytes, shared_bytes_),
                "reserve shared memory");
    if (kernel.cluster_size > portable_cluster_size) {
      api.check(api.set_function_attribute(function_, non_portable_cluster_size_allowed, 1), "allow a large cluster");
    }
    starts_early_ = std::any_of(kernel.snippets.begin(), kernel.snippets.end(), [](const ir::Snippet& snippet) {
      return snippet.text.find("griddepcontrol.wait") != std::string::npos;
    });
  }

  ~CudaProgram() override {
    try {
      const Queue::Current current(queue_);
      api_.synchronize_context();
      api_.unload_module(module_);
    } catch (const Error&) {
      // The driver has shut down, and taken the module with it.
    }
  }

  void launch(unsigned workgroups, void** parameters) const {
    const Queue::Turn turn(queue_);
    if (!starts_early_) {
      return api_.check(
          api_.launch(function_, workgroups, 1, 1, threads_, 1, 1, shared_bytes_, turn.stream(), parameters, nullptr),
          "launch a kernel");
    }
    const LaunchAttribute overlap{LaunchAttribute::programmatic_stream_serialization, {1}};
    const LaunchConfig config{{workgroups, 1, 1}, {threads_, 1, 1}, static_cast<unsigned>(shared_bytes_),
                              turn.stream(),      &overlap,         1};
    api_.check(api_.launch_configured(&config, function_, parameters, nullptr), "launch a kernel");
  }

 private:
  const Api& api_;
  Queue& queue_;
  Handle module_ = nullptr;
  Handle function_ = nullptr;
  unsigned threads_;
  int shared_bytes_;
  /// The kernel itself waits for the one before it, so its start may overlap that one's end.
  bool starts_early_ = false;
};

class CudaDriver final : public runtime::Driver {
 public:
  CudaDriver(const Api& api, std::shared_ptr<const Nvrtc> compiler, int device, int ordinal, int driver_version)
      : api_(api), compiler_(std::move(compiler)), queue_(api, device, ordinal) {
    const auto attribute = [&](Attribute which) {
      int value = 0;
      api.check(api.device_attribute(&value, which, device), "describe a device");
      return value;
    };
    char name[256] = {};
    std::size_t memory = 0;
    api.check(api.device_name(name, sizeof(name) - 1, device), "name a device");
    api.check(api.device_memory(&memory, device), "measure a device's memory");
    info_ = describe_capability(10 * attribute(compute_capability_major) + attribute(compute_capability_minor));
    info_.name = name;
    info_.driver =
        fmt::format("CUDA {}.{}, NVRTC {}", driver_version / 1000, driver_version % 1000 / 10, compiler_->version());
    info_.memory_bytes = static_cast<std::int64_t>(memory);
    info_.compute_units = attribute(multiprocessor_count);
    info_.max_shared_bytes = attribute(max_shared_memory_per_block_optin);
  }

  const DeviceInfo& info() const override { return info_; }

  Allocation allocate(std::int64_t bytes) override {
    const Queue::Current current(queue_);
    Address address = 0;
    api_.check(api_.allocate(&address, bytes), "allocate memory");
    return {reinterpret_cast<void*>(address), bytes};
  }

  void release(const Allocation& allocation) noexcept override {
    try {
      const Queue::Current current(queue_);
      api_.synchronize_context();
      api_.free(address_of(allocation, 0));
    } catch (const Error&) {
      // The driver has shut down, and taken the memory with it.
    }
  }

  void upload(const Allocation& to, std::int64_t offset, std::span<const std::byte> source) override {
    queue_.upload(address_of(to, offset), source);
  }

  void download(const Allocation& from, std::int64_t offset, std::span<std::byte> destination) override {
    const Queue::Current current(queue_);
    Handle stream = current_stream();
    api_.check(api_.copy_to_host(destination.data(), address_of(from, offset), destination.size(), stream),
               "copy to the host");
    api_.check(api_.synchronize_stream(stream), "finish queued work");
  }

  std::string source(const ir::Kernel& kernel) const override { return print::cuda_source(kernel, info_); }

  std::unique_ptr<runtime::Program> compile(const ir::Kernel& kernel) override {
    const std::string text = source(kernel);
    const std::string image = runtime::cached_binary({text, info_.architecture, info_.driver}, [&] {
      return compiler_->compile(kernel.name, text, info_.architecture, false).image;
    });
    return std::make_unique<CudaProgram>(api_, queue_, kernel, image);
  }

  void launch(runtime::Program& program, std::int64_t workgroups, std::span<const BoundArgument> arguments) override {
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
    static_cast<CudaProgram&>(program).launch(static_cast<unsigned>(workgroups), parameters.data());
  }

  void synchronize() override {
    const Queue::Current current(queue_);
    api_.check(api_.synchronize_stream(current_stream()), "finish queued work");
  }

  std::function<bool()> fence() override {
    const Queue::Turn turn(queue_);
    Handle created = nullptr;
    api_.check(api_.create_event(&created, event_disable_timing), "create an event");
    const std::shared_ptr<void> event(created, api_.destroy_event);
    api_.check(api_.record_event(created, turn.stream()), "record an event");
    return [this, event] { return api_.query_event(event.get()) != not_ready; };
  }

  void* exchange_stream(void* stream) override { return queue_.exchange_stream(stream); }
  void* current_stream() override { return Queue::Turn(queue_).stream(); }
  void order_before(void* stream) override { queue_.order_before(stream); }

  runtime::Descriptor encode_tensor_map(const Array& array, const kernel::TensorMapOptions& options) override {
    if (!info_.capabilities.warpgroup_mma) return Driver::encode_tensor_map(array, options);
    // The driver lists axes from the contiguous one outward, and leaves that one's stride out.
    const int rank = array.ndim();
    const int size = itemsize(array.dtype());
    std::uint64_t lengths[5];
    std::uint64_t strides[5];
    std::uint32_t box[5];
    std::uint32_t steps[5];
    for (int i = 0; i < rank; ++i) {
      const int axis = rank - 1 - i;
      const std::int64_t stride = array.stride(axis) * size;
      lengths[i] = array.shape(axis);
      strides[i] = lengths[i] == 1 && (stride <= 0 || stride % 16 != 0) ? 16 : stride;
      box[i] = static_cast<std::uint32_t>(options.box[axis]);
      steps[i] = options.steps.empty() ? 1 : static_cast<std::uint32_t>(options.steps[axis]);
    }
    constexpr int unsigned_by_size[] = {0, 1, 2, 2, 4};
    constexpr int tf32 = 11;
    constexpr int promote_to_256_bytes = 3;
    require(size <= 8, "TensorMap: elements have at most 8 bytes; got {}", array.dtype());
    const int swizzle = static_cast<int>(std::bit_width(static_cast<unsigned>(options.swizzle_bytes) / 32));
    runtime::Descriptor descriptor;
    const Queue::Current current(queue_);
    api_.check(
        api_.encode_tensor_map(&descriptor, options.round_to_tf32 ? tf32 : unsigned_by_size[size / 2], rank,
                               array.data_ptr(), lengths, strides + 1, box, steps, 0, swizzle, promote_to_256_bytes, 0),
        "encode a tensor map");
    return descriptor;
  }

 private:
  const Api& api_;
  std::shared_ptr<const Nvrtc> compiler_;
  Queue queue_;
  DeviceInfo info_;
};

const Api& started_api() {
  try {
    const Api& api = load_api();
    api.check(api.init(0), "start");
    return api;
  } catch (const Error& error) {
    fail<Unsupported>("{}; it needs an NVIDIA GPU and NVIDIA's driver", error.what());
  }
}

}  // namespace

runtime::Drivers discover() {
  const Api& api = started_api();
  int count = 0;
  int version = 0;
  api.check(api.device_count(&count), "count devices");
  api.check(api.driver_version(&version), "tell its version");
  require<Unsupported>(count > 0, "the NVIDIA driver sees no GPU");
  // A driver runs the code of any compiler up to its own major version.
  const auto compiler = std::make_shared<const Nvrtc>(version / 1000);
  runtime::Drivers drivers;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    int device = 0;
    api.check(api.device_get(&device, ordinal), "open a device");
    drivers.push_back(std::make_unique<CudaDriver>(api, compiler, device, ordinal, version));
  }
  return drivers;
}

DeviceInfo describe(std::string_view architecture) {
  const std::string name(architecture.empty() ? "sm_90a" : architecture);
  const int capability = name.starts_with("sm_") ? std::atoi(name.c_str() + 3) : 0;
  require(capability >= 50, "'{}' is not a CUDA architecture; write one such as sm_80 or sm_90a", name);
  DeviceInfo info = describe_capability(capability);
  info.name = "CUDA " + info.architecture;
  info.memory_bytes = std::int64_t{80} << 30;
  info.compute_units = capability >= 90 ? 132 : 108;
  const int shared_kib = capability == 90 || capability == 100 ? 227
                         : capability == 80                    ? 163
                         : capability > 80                     ? 99
                         : capability == 75                    ? 64
                                                               : 48;
  info.max_shared_bytes = shared_kib * 1024;
  return info;
}

std::string compile_offline(const std::string& source, const DeviceInfo& device) {
  constexpr int newest_known_major = 13;
  static const Nvrtc compiler(newest_known_major);
  return runtime::cached_binary({"log", source, device.architecture, compiler.version()},
                                [&] { return compiler.compile("offline", source, device.architecture, true).log; });
}

}  // namespace warploom::backends::cuda
