#include "backends/cpu/cpu.hpp"

#include <algorithm>
#include <cstring>
#include <new>

#include "backends/cpu/allocations.hpp"
#include "backends/cpu/matrix_instructions.hpp"
#include "backends/cpu/program.hpp"
#include "backends/matrix_units.hpp"
#include "core/require.hpp"
#include "core/switches.hpp"
#include "core/thread_pool.hpp"
#include "runtime/checking.hpp"

namespace warploom::backends::cpu {
namespace {

struct Compiled final : runtime::Program {
  Compiled(const ir::Kernel& kernel, const DeviceInfo& device, bool checking)
      : program(lower(kernel, device, checking)), is_checked(checking) {}
  cpu::Program program;
  bool is_checked;
};

class Interpreter final : public runtime::Driver {
 public:
  Interpreter(DeviceInfo info, bool checking) : info_(std::move(info)), checking_(checking) {}

  const DeviceInfo& info() const override { return info_; }

  runtime::Allocation allocate(std::int64_t bytes) override {
    const runtime::Allocation allocation = allocate_host(bytes);
    if (checking_) allocations_.add(allocation);
    return allocation;
  }

  void release(const runtime::Allocation& allocation) noexcept override {
    if (checking_) allocations_.remove(allocation);
    release_host(allocation);
  }

  void upload(const runtime::Allocation& to, std::int64_t offset, std::span<const std::byte> source) override {
    if (!source.empty()) std::memmove(static_cast<std::byte*>(to.handle) + offset, source.data(), source.size());
  }

  void download(const runtime::Allocation& from, std::int64_t offset, std::span<std::byte> destination) override {
    if (destination.empty()) return;
    std::memmove(destination.data(), static_cast<const std::byte*>(from.handle) + offset, destination.size());
  }

  std::string source(const ir::Kernel& kernel) const override { return ir::to_string(kernel); }

  std::unique_ptr<runtime::Program> compile(const ir::Kernel& kernel) override {
    require<Unsupported>(kernel.workgroup_size <= max_lanes, "kernel {}: a workgroup has {} threads; cpu allows {}",
                         kernel.name, kernel.workgroup_size, max_lanes);
    const bool checking = checking_ || runtime::CheckedKernels::are_wanted();
    if (kernel.products.empty() && !info_.capabilities.matrix_loads)
      return std::make_unique<Compiled>(kernel, info_, checking);
    return std::make_unique<Compiled>(expand_matrix_instructions(kernel, info_), info_, checking);
  }

  void launch(runtime::Program& compiled, std::int64_t workgroups,
              std::span<const runtime::BoundArgument> arguments) override {
    const auto& [program, is_checked] = static_cast<const Compiled&>(compiled);
    const CheckOptions checks{&allocations_, &info_};
    try {
      run(program, workgroups, arguments, is_checked ? &checks : nullptr);
    } catch (const std::bad_alloc&) {
      fail<OutOfMemory>("kernel {}: cannot allocate {} bytes for a workgroup's values", program.interface.name,
                        program.scratch_bytes);
    }
  }

  void synchronize() override {}

 private:
  DeviceInfo info_;
  bool checking_;
  Allocations allocations_;
};

DeviceInfo describe_host() {
  return {.name = fmt::format("CPU, {} thread{}", thread_count(), thread_count() == 1 ? "" : "s"),
          .backend = "cpu",
          .driver = fmt::format("interpreter on {}", vector_instructions()),
          .memory_bytes = physical_memory_bytes(),
          .max_buffer_bytes = std::int64_t{1} << 62,
          .max_buffers = 256,
          .compute_units = thread_count(),
          .max_workgroup_size = max_lanes,
          .max_shared_bytes = 256 << 10,
          .vector_bytes = 0,
          .capabilities = {.float64 = true, .pointers = true, .exact_fma = true, .host_memory = true, .fences = true}};
}

/// Its blocks are not square, so that rows cannot pass for columns.
std::vector<MatrixUnit> opaque_units() {
  const auto unit = [](DType dtype, int depth) {
    return MatrixUnit{MatrixUnit::Kind::opaque, 16, 8, depth, dtype, compute_dtype(dtype), 32, 8};
  };
  return {unit(float16, 16), unit(bfloat16, 16), unit(int8, 32)};
}

struct SimulatedGpu {
  std::string_view name;
  int shared_kib;
  int subgroup_width;
  std::vector<MatrixUnit> matrix_units{};
};

DeviceInfo describe_simulator(std::string_view profile) {
  const DeviceInfo host = describe_host();
  DeviceInfo info{.name = fmt::format("simulated GPU ({})", profile),
                  .backend = host.backend,
                  .driver = host.driver,
                  .memory_bytes = host.memory_bytes,
                  .compute_units = 4};
  if (profile == "narrow") {
    info.max_loop_iterations = 65535;
    return info;
  }
  if (profile == "small") {
    info.max_workgroup_size = 96;
    return info;
  }
  const SimulatedGpu gpus[] = {{"wide32", 227, 32},
                               {"wide64", 64, 64},
                               {"turing", 64, 32, nvidia_matrix_units(75)},
                               {"ampere", 163, 32, nvidia_matrix_units(80)},
                               {"cdna3", 64, 64, amd_matrix_units("gfx942")},
                               {"rdna3", 64, 32, amd_matrix_units("gfx1100")},
                               {"opaque", 48, 32, opaque_units()}};
  const auto* gpu =
      std::find_if(std::begin(gpus), std::end(gpus), [&](const auto& each) { return each.name == profile; });
  require<Unsupported>(gpu != std::end(gpus), "cpu: there is no simulator \"{}\"", profile);
  info.max_buffer_bytes = host.max_buffer_bytes;
  info.max_buffers = host.max_buffers;
  info.max_workgroup_size = max_lanes;
  info.max_shared_bytes = gpu->shared_kib << 10;
  info.subgroup_width = gpu->subgroup_width;
  info.capabilities = {.float64 = true,
                       .pointers = true,
                       .exact_fma = true,
                       .fences = true,
                       .matrix_loads = profile == "turing" || profile == "ampere",
                       .async_copies = profile == "ampere"};
  info.matrix_units = gpu->matrix_units;
  return info;
}

}  // namespace

runtime::Drivers discover() {
  runtime::Drivers drivers;
  drivers.push_back(std::make_unique<Interpreter>(describe_host(), is_switched_on("WARPLOOM_CHECK")));
  return drivers;
}

std::unique_ptr<runtime::Driver> make_simulator(std::string_view profile) {
  return std::make_unique<Interpreter>(describe_simulator(profile), true);
}

}  // namespace warploom::backends::cpu
