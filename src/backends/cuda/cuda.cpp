#include "backends/cuda/cuda.hpp"

#include <bit>
#include <limits>

#include "backends/cuda/api.hpp"
#include "backends/cuda/clusters.hpp"
#include "backends/cuda/graph.hpp"
#include "backends/cuda/nvrtc.hpp"
#include "backends/matrix_units.hpp"
#include "backends/modules/driver.hpp"
#include "core/require.hpp"
#include "print/cuda.hpp"
#include "runtime/disk_cache.hpp"
#include "runtime/im2col.hpp"

namespace warploom::backends::cuda {
namespace {

using modules::Queue;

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
                       .warpgroup_mma = capability == 90,
                       .fences = true,
                       .matrix_loads = capability >= 75,
                       .async_copies = capability >= 80,
                       .tensor_maps = capability >= 90,
                       .early_launch = capability >= 90};
  info.matrix_units = nvidia_matrix_units(capability);
  return info;
}

constexpr int promote_to_256_bytes = 3;

/// An array as tensor maps describe it. The driver lists axes from the contiguous one outward, and is not given that
/// one's stride.
struct MapLayout {
  MapLayout(const Array& array, int swizzle_bytes, bool round_to_tf32)
      : swizzle(static_cast<int>(std::bit_width(static_cast<unsigned>(swizzle_bytes) / 32))) {
    constexpr int unsigned_by_size[] = {0, 1, 2, 2, 4};
    constexpr int tf32 = 11;
    const int size = itemsize(array.dtype());
    require(size <= 8, "TensorMap: elements have at most 8 bytes; got {}", array.dtype());
    dtype = round_to_tf32 ? tf32 : unsigned_by_size[size / 2];
    for (int i = 0; i < array.ndim(); ++i) {
      const std::int64_t stride = array.stride(-1 - i) * size;
      lengths[i] = array.shape(-1 - i);
      strides[i] = lengths[i] == 1 && (stride <= 0 || stride % 16 != 0) ? 16 : stride;
    }
  }

  int dtype = 0;
  int swizzle;
  std::uint64_t lengths[5] = {};
  std::uint64_t strides[5] = {};
};

class CudaDriver final : public modules::ModuleDriver, public runtime::GraphBuilder, public runtime::Im2colEncoder {
 public:
  CudaDriver(const Api& api, int device, int driver_version) : ModuleDriver(api, device), cuda_(api) {
    const int capability = 10 * attribute(compute_capability_major) + attribute(compute_capability_minor);
    set_info(describe_capability(capability));
    info_.compute_units = attribute(multiprocessor_count);
    info_.max_shared_bytes = attribute(max_shared_memory_per_block_optin);
    info_.max_cluster_size = largest_cluster(api, device, info_);
    info_.driver = fmt::format("CUDA {}.{}", driver_version / 1000, driver_version % 1000 / 10);
    try {
      // A driver runs the code of any compiler up to its own major version.
      compiler_ = &Nvrtc::find(capability, driver_version / 1000);
      info_.driver += ", NVRTC " + compiler_->version();
    } catch (const Unsupported& error) {
      no_compiler_ = error.what();
    }
  }

  const std::string& no_compiler() const { return no_compiler_; }

  std::string source(const ir::Kernel& kernel) const override { return print::cuda_source(kernel, info_); }

  std::unique_ptr<runtime::Program> compile(const ir::Kernel& kernel) override {
    require<Unsupported>(compiler_ != nullptr, "{}", no_compiler_);
    const std::string text = source(kernel);
    const std::vector<std::string> options =
        compiler_->options(info_.architecture, kernel.hand_written ? Nvrtc::Use::hand_written : Nvrtc::Use::generated);
    const std::string image = runtime::cached_binary({text, print::joined(options), info_.driver}, [&] {
      return compiler_->compile(kernel.name, text, options).image;
    });
    auto program =
        std::make_unique<modules::ModuleProgram>(api_, queue_, kernel, image, print::starts_early(kernel, info_));
    const Queue::Current current(queue_);
    const auto allow = [&](FunctionAttribute what, int value, const char* action) {
      api_.check(cuda_.set_function_attribute(program->function(), what, value), action);
    };
    if (program->shared_bytes() > 0)
      allow(max_dynamic_shared_size_bytes, program->shared_bytes(), "reserve shared memory");
    if (kernel.cluster_size > portable_cluster_size)
      allow(non_portable_cluster_size_allowed, 1, "allow a large cluster");
    return program;
  }

  std::function<void()> build_graph(std::span<const runtime::RecordedLaunch> launches) override {
    return cuda::build_graph(cuda_, queue_, launches);
  }

  runtime::Descriptor encode_tensor_map(const Array& array, const kernel::TensorMapOptions& options) override {
    if (!info_.capabilities.tensor_maps) return Driver::encode_tensor_map(array, options);
    const MapLayout layout(array, options.swizzle_bytes, options.round_to_tf32);
    const int rank = array.ndim();
    std::uint32_t box[5];
    std::uint32_t steps[5];
    for (int i = 0; i < rank; ++i) {
      box[i] = static_cast<std::uint32_t>(options.box[rank - 1 - i]);
      steps[i] = options.steps.empty() ? 1 : static_cast<std::uint32_t>(options.steps[rank - 1 - i]);
    }
    runtime::Descriptor descriptor;
    const Queue::Current current(queue_);
    api_.check(cuda_.encode_tensor_map(&descriptor, layout.dtype, rank, array.data_ptr(), layout.lengths,
                                       layout.strides + 1, box, steps, 0, layout.swizzle, promote_to_256_bytes, 0),
               "encode a tensor map");
    return descriptor;
  }

  runtime::Descriptor encode_im2col_map(const Array& images, const runtime::Im2colOptions& options) override {
    const MapLayout layout(images, options.swizzle_bytes, options.round_to_tf32);
    const int lower[] = {options.lower[1], options.lower[0]};
    const int upper[] = {options.upper[1], options.upper[0]};
    const std::uint32_t steps[] = {1, static_cast<std::uint32_t>(options.steps[1]),
                                   static_cast<std::uint32_t>(options.steps[0]), 1};
    runtime::Descriptor descriptor;
    const Queue::Current current(queue_);
    api_.check(cuda_.encode_im2col_map(&descriptor, layout.dtype, 4, images.data_ptr(), layout.lengths,
                                       layout.strides + 1, lower, upper, options.channels, options.pixels, steps, 0,
                                       layout.swizzle, promote_to_256_bytes, 0),
               "encode an im2col map");
    return descriptor;
  }

 private:
  const Api& cuda_;
  /// Null if none fits this card, and then `no_compiler_` says why.
  const Nvrtc* compiler_ = nullptr;
  std::string no_compiler_;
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
  // A card that no compiler fits stays in the list, so that the others keep the numbers that CUDA gives them.
  runtime::Drivers drivers;
  std::string no_compiler;
  bool any_compiles = false;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    int device = 0;
    api.check(api.device_get(&device, ordinal), "open a device");
    auto driver = std::make_unique<CudaDriver>(api, device, version);
    no_compiler = driver->no_compiler();
    any_compiles |= no_compiler.empty();
    drivers.push_back(std::move(driver));
  }
  require<Unsupported>(any_compiles, "{}", no_compiler);
  return drivers;
}

DeviceInfo describe(std::string_view architecture) {
  const std::string name(architecture.empty() ? "sm_90a" : architecture);
  const int capability = capability_of(name);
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
  const Nvrtc& compiler = Nvrtc::find(capability_of(device.architecture), newest_known_major);
  const std::vector<std::string> options = compiler.options(device.architecture, Nvrtc::Use::report);
  return runtime::cached_binary({"log", source, print::joined(options), compiler.version()},
                                [&] { return compiler.compile("offline", source, options).log; });
}

}  // namespace warploom::backends::cuda
