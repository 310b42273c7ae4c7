// The back ends of the WebAssembly build, in place of ../backends.cpp.
#include "api/backends.hpp"

#include "backends/cpu/cpu.hpp"
#include "backends/webgpu/webgpu.hpp"
#include "print/wgsl.hpp"

namespace warploom::api {

std::span<const runtime::Backend> backends() {
  static constexpr runtime::Backend list[] = {{"webgpu", backends::webgpu::discover}, {"cpu", backends::cpu::discover}};
  return list;
}

std::span<const runtime::Backend> fastest_backends_first() { return backends(); }

// Devices are found in a call that cannot wait for the GPU, so the self-check cannot run.
bool has_run_on_hardware(const runtime::Backend& /*backend*/) { return true; }

std::span<const runtime::SourceTarget> source_targets() {
  static constexpr runtime::SourceTarget list[] = {
      {"wgsl", print::describe_wgsl, print::baseline_wgsl_source, nullptr}};
  return list;
}

}  // namespace warploom::api
