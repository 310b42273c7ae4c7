#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "warploom/matrix_unit.hpp"

namespace warploom {

namespace runtime {
class Context;
}

/// What kernels may use. Ops ask for these, never for a vendor.
struct Capabilities {
  bool float64 = false;
  /// Kernels can follow addresses that they read from memory.
  bool pointers = false;
  /// The driver's exp, log, sin and their like are good to a few ULP over their whole range.
  bool accurate_math = false;
  /// fma rounds once, and the compiler does not reassociate.
  bool exact_fma = false;
  bool inline_ptx = false;
  /// mma.sync, ldmatrix and cp.async (sm_80 and later).
  bool warp_mma = false;
  /// wgmma, TMA, mbarriers and setmaxnreg (sm_90a).
  bool warpgroup_mma = false;
  /// Arrays lie in the host's memory, and a launch has finished when it returns.
  bool host_memory = false;
  /// `fence` orders a thread's accesses for other workgroups.
  bool fences = false;
  /// One instruction loads 8 by 8 matrices from shared memory into fragments (ldmatrix, sm_75 and later).
  bool matrix_loads = false;
  /// Copies into shared memory go past the registers (cp.async, sm_80 and later).
  bool async_copies = false;
  /// The tensor memory accelerator (TMA) and mbarriers (sm_90 and later).
  bool tensor_maps = false;
  /// Programmatic dependent launch: a kernel may start while the one before it ends (sm_90 and later).
  bool early_launch = false;
};

/// The defaults are WebGPU's guaranteed minimums, the narrowest of any target.
struct DeviceInfo {
  std::string name;
  std::string backend;
  /// "sm_90a", "gfx942", or empty.
  std::string architecture;
  std::string driver;
  /// False for cpu and for software drivers.
  bool is_gpu = false;
  /// Kernels are printed but never run, and arrays hold no data.
  bool offline = false;
  std::int64_t memory_bytes = 0;
  /// The longest stretch of memory that one kernel argument may span.
  std::int64_t max_buffer_bytes = std::int64_t{128} << 20;
  /// Array arguments of one kernel.
  int max_buffers = 8;
  int compute_units = 1;
  int max_workgroup_size = 256;
  int max_shared_bytes = 16384;
  /// 0 where subgroups are absent or of no fixed width.
  int subgroup_width = 0;
  int max_cluster_size = 1;
  /// Bytes that a thread should move in one access. 0 where neighbouring threads are SIMD lanes, as on cpu: there each
  /// takes one element at a time.
  int vector_bytes = 16;
  /// Iterations that all of one thread's loops together may make; 0 for no limit.
  std::int64_t max_loop_iterations = 0;
  Capabilities capabilities;
  /// "0000:3b:00", which is the same for one card under every API. Empty where the API does not tell it.
  std::string pci_address;
  /// For each operand dtype, the best comes first. Empty on a device that has none.
  std::vector<MatrixUnit> matrix_units;
};

/// A cheap handle to a device, which lives as long as the process.
class Device {
 public:
  /// "cuda:0"; a back end's name alone means its best device. Throws Unsupported, with the reason, if it is absent.
  Device(std::string_view name);
  Device(const char* name) : Device(std::string_view(name)) {}
  Device(const std::string& name) : Device(std::string_view(name)) {}
  explicit Device(runtime::Context& context) : context_(&context) {}

  const std::string& str() const;
  const std::string& backend() const { return info().backend; }
  int index() const;
  const DeviceInfo& info() const;
  runtime::Context& context() const { return *context_; }

  bool operator==(const Device&) const = default;

 private:
  runtime::Context* context_;
};

/// Left empty, it means the default device.
using OptionalDevice = std::optional<Device>;

std::vector<Device> devices();

struct AbsentBackend {
  std::string name;
  /// Why it is absent, and what to install.
  std::string reason;
};
std::vector<AbsentBackend> absent_backends();

/// The device last set, else the one that WARPLOOM_DEVICE names, else the best real GPU, else cpu. The name "fastest"
/// stands for the first GPU in the order cuda, hip, metal, vulkan, opencl, webgpu.
Device default_device();
void set_default_device(Device device);

/// Waits for queued work, and raises what only the device could see.
void synchronize(OptionalDevice device = {});

struct MemoryStats {
  std::int64_t in_use = 0;
  std::int64_t cached = 0;
  std::int64_t peak_in_use = 0;
};
MemoryStats memory_stats(OptionalDevice device = {});
void reset_peak_memory(OptionalDevice device = {});
/// Gives the pool's unused memory back to the driver.
void empty_cache(OptionalDevice device = {});

/// While it lives, this thread's work on a CUDA or HIP device goes to the caller's stream. Events order it against the
/// library's earlier and later work; the host never waits.
class StreamGuard {
 public:
  explicit StreamGuard(void* stream, OptionalDevice device = {});
  ~StreamGuard();
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;

 private:
  Device device_;
  void* previous_;
};

}  // namespace warploom
