#include "backends/hip/hip.hpp"

#include <limits>

#include "backends/hip/api.hpp"
#include "backends/matrix_units.hpp"
#include "backends/modules/driver.hpp"
#include "core/require.hpp"
#include "print/hip.hpp"
#include "print/printer.hpp"
#include "runtime/disk_cache.hpp"

namespace warploom::backends::hip {
namespace {

const Rtc& rtc() {
  static const Rtc functions;
  return functions;
}

std::string rtc_version() {
  int major = 0;
  int minor = 0;
  rtc().version(&major, &minor);
  return fmt::format("hipRTC {}.{}", major, minor);
}

struct Compiled {
  std::string image;
  std::string log;
};

/// `target` is an architecture, perhaps with features: "gfx90a:xnack-".
std::vector<std::string> options_for(const std::string& target) {
  // Narrow elements are read both alone and packed in words.
  return {"--offload-arch=" + target, "-O3", "-w", "-fno-strict-aliasing"};
}

Compiled compile_source(std::string_view name, const std::string& source, const std::vector<std::string>& options) {
  Handle program = nullptr;
  require<DeviceError>(rtc().create(&program, source.c_str(), "kernel.hip", 0, nullptr, nullptr) == modules::success,
                       "{}: hipRTC could not start", name);
  const std::unique_ptr<Handle, decltype(Rtc::destroy)> owner(&program, rtc().destroy);
  const auto fetch = [&](auto measure, auto get) {
    std::size_t size = 0;
    measure(program, &size);
    std::string bytes(size, '\0');
    if (size > 0) get(program, bytes.data());
    return bytes;
  };

  std::vector<const char*> words;
  for (const std::string& option : options) words.push_back(option.c_str());
  const Result status = rtc().compile(program, static_cast<int>(words.size()), words.data());
  std::string log = fetch(rtc().log_size, rtc().log);
  std::erase(log, '\0');
  if (status != modules::success) throw CompileError(name, log, source);
  return {fetch(rtc().code_size, rtc().code), log};
}

class HipDriver final : public modules::ModuleDriver {
 public:
  HipDriver(const Api& api, int device, int version) : ModuleDriver(api, device) {
    Properties properties{};
    api.check(api.device_properties(&properties, device), "describe a device");
    const std::string target = properties.architecture;
    options_ = options_for(target);
    set_info(describe(target.substr(0, target.find(':'))));
    info_.driver = fmt::format("HIP {}, {}", version, rtc_version());
    info_.compute_units = attribute(multiprocessor_count);
    info_.max_shared_bytes = attribute(max_shared_memory_per_block);
    info_.subgroup_width = attribute(warp_size);
  }

  std::string source(const ir::Kernel& kernel) const override { return print::hip_source(kernel, info_); }

  std::unique_ptr<runtime::Program> compile(const ir::Kernel& kernel) override {
    const std::string text = source(kernel);
    const std::string image = runtime::cached_binary({text, print::joined(options_), info_.driver},
                                                     [&] { return compile_source(kernel.name, text, options_).image; });
    return std::make_unique<modules::ModuleProgram>(api_, queue_, kernel, image);
  }

  void launch(runtime::Program& program, std::int64_t workgroups,
              std::span<const runtime::BoundArgument> arguments) override {
    const std::int64_t threads = workgroups * static_cast<modules::ModuleProgram&>(program).threads();
    require<Unsupported>(threads <= std::numeric_limits<std::uint32_t>::max(),
                         "HIP launches up to 2^32 - 1 threads, and this call needs {}; work on slices of the arrays",
                         threads);
    ModuleDriver::launch(program, workgroups, arguments);
  }

 private:
  std::vector<std::string> options_;
};

}  // namespace

runtime::Drivers discover() {
  const Api& api = load_api();
  int count = 0;
  require<Unsupported>(api.init(0) == modules::success && api.device_count(&count) == modules::success && count > 0,
                       "HIP sees no GPU; it needs an AMD GPU, the amdgpu driver, and access to /dev/kfd");
  int version = 0;
  api.check(api.driver_version(&version), "tell its version");
  runtime::Drivers drivers;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    int device = 0;
    api.check(api.device_get(&device, ordinal), "open a device");
    drivers.push_back(std::make_unique<HipDriver>(api, device, version));
  }
  return drivers;
}

DeviceInfo describe(std::string_view architecture) {
  const std::string name(architecture.empty() ? "gfx942" : architecture);
  require(name.starts_with("gfx") && name.size() >= 6,
          "'{}' is not an AMD architecture; write one such as gfx90a or gfx1100", name);
  // From gfx1010 on, waves are 32 wide. Features may follow the name, as in "gfx90a:xnack-".
  const bool is_rdna = name.starts_with("gfx1");
  return {.name = "HIP " + name,
          .backend = "hip",
          .architecture = name,
          .is_gpu = true,
          .memory_bytes = std::int64_t{is_rdna ? 24 : 64} << 30,
          .max_buffer_bytes = std::numeric_limits<std::int64_t>::max(),
          .max_buffers = 256,
          .compute_units = is_rdna ? 48 : 110,
          .max_workgroup_size = 1024,
          .max_shared_bytes = 64 << 10,
          .subgroup_width = is_rdna ? 32 : 64,
          .capabilities = {.float64 = true, .pointers = true, .accurate_math = true, .exact_fma = true, .fences = true},
          .matrix_units = amd_matrix_units(name)};
}

std::string compile_offline(const std::string& source, const DeviceInfo& device) {
  const std::vector<std::string> options = options_for(device.architecture);
  return runtime::cached_binary({"log", source, print::joined(options), rtc_version()},
                                [&] { return compile_source("offline", source, options).log; });
}

}  // namespace warploom::backends::hip
