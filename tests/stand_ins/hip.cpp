// HIP's runtime and hipRTC, built on their real headers. Work is done at once, in the order of the calls.
//
// STAND_IN_ARCHITECTURE is the card's, and STAND_IN_DEVICES their number. A stream's lowest bit is its device.
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "gpu.hpp"

using namespace stand_in;

namespace {

constexpr std::size_t memory_bytes = std::size_t{4} << 30;
constexpr unsigned shared_limit = 64 << 10;
constexpr unsigned thread_limit = 1024;
constexpr std::size_t npos = std::string::npos;

struct Card {
  std::string_view architecture, features;
  unsigned wave, compute_units;
  std::vector<std::string_view> builtins;
};

const Card* find_card(std::string_view architecture) {
  static const Card cards[] = {
      {"gfx90a",
       ":sramecc+:xnack-",
       64,
       104,
       {"mfma_f32_16x16x16f16", "mfma_f32_16x16x16bf16_1k", "mfma_i32_16x16x16i8"}},
      {"gfx942",
       ":sramecc+:xnack-",
       64,
       304,
       {"mfma_f32_16x16x16f16", "mfma_f32_16x16x16bf16_1k", "mfma_i32_16x16x32_i8"}},
      {"gfx1030", "", 32, 40, {}},
      {"gfx1100", "", 32, 48, {"wmma_f32_16x16x16_f16_w32", "wmma_f32_16x16x16_bf16_w32", "wmma_i32_16x16x16_iu8_w32"}},
      {"gfx1201",
       "",
       32,
       32,
       {"wmma_f32_16x16x16_f16_w32_gfx12", "wmma_f32_16x16x16_bf16_w32_gfx12", "wmma_i32_16x16x16_iu8_w32_gfx12"}}};
  const Card* found = std::ranges::find(cards, architecture.substr(0, architecture.find(':')), &Card::architecture);
  return found != std::end(cards) ? found : nullptr;
}

const Card& card() {
  static const Card* const chosen = find_card(setting("STAND_IN_ARCHITECTURE"));
  enforce(chosen != nullptr, "the architectures are gfx90a, gfx942, gfx1030, gfx1100 and gfx1201");
  return *chosen;
}

int device_count() { return setting("STAND_IN_DEVICES") == "2" ? 2 : 1; }
thread_local int current_device = 0;

template <class T>
hipError_t give(T* place, T value) {
  *place = value;
  return hipSuccess;
}

class Heap {
 public:
  hipError_t take(void** pointer, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    const std::shared_ptr<char> memory = bytes <= memory_bytes - in_use_ ? allocate(bytes) : nullptr;
    if (memory == nullptr) return hipErrorOutOfMemory;
    blocks_[memory.get()] = {memory, bytes};
    in_use_ += bytes;
    return give<void*>(pointer, memory.get());
  }

  hipError_t give_back(void* pointer) {
    const std::lock_guard lock(mutex_);
    const auto block = blocks_.extract(static_cast<char*>(pointer));
    if (block.empty()) return hipErrorInvalidValue;
    in_use_ -= block.mapped().second;
    return hipSuccess;
  }

  bool holds(const void* pointer, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    auto block = blocks_.upper_bound(static_cast<const char*>(pointer));
    if (block-- == blocks_.begin()) return false;
    return static_cast<const char*>(pointer) + bytes <= block->first + block->second.second;
  }

 private:
  std::mutex mutex_;
  std::map<const char*, std::pair<std::shared_ptr<char>, std::size_t>> blocks_;
  std::size_t in_use_ = 0;
};
Heap& device_heap = *new Heap;
Heap& pinned_heap = *new Heap;

bool is_current(hipStream_t stream) {
  return stream == nullptr || static_cast<int>(reinterpret_cast<std::size_t>(stream) & 1) == current_device;
}

hipError_t copy(void* to, const void* from, const void* on_device, std::size_t bytes, hipStream_t stream) {
  if (!is_current(stream)) return hipErrorInvalidHandle;
  if (bytes > 0 && !device_heap.holds(on_device, bytes)) return hipErrorInvalidValue;
  std::memcpy(to, from, bytes);
  return hipSuccess;
}

/// It is the same for every architecture, so that they share compiled files.
Module compile(const std::string& given) {
  std::string source = without_comments(given), exports;
  for (std::size_t at = 0; (at = source.find("extern __shared__", at)) != npos;) {
    source.replace(at, std::strlen("extern __shared__"), "extern");
    source.insert(source.find(';', at), " __asm__(\"stand_in_dynamic_shared\")");
  }
  for (std::size_t at = 0; (at = find_word(source, "__global__", at + 1)) != npos;) {
    std::size_t open = source.find('(', at);
    if (word_before(source, open) == "__launch_bounds__") open = source.find('(', open + 1);
    // The name of any other kernel is mangled.
    if (source.rfind("extern \"C\"", at) == npos) continue;
    const std::string name = word_before(source, open);
    exports +=
        exported(name, "stand_in::call(" + name + ", arguments)",
                 number_after(std::string_view(source).substr(at, open - at), "__launch_bounds__", thread_limit));
  }
  return {"#include <hip_prelude.hpp>\n#line 1 \"kernel.hip\"\n" + source + exports, "c++17"};
}

/// Empty if the card has all the builtins that the source calls.
std::string missing_builtin(const std::string& source, const Card& target) {
  constexpr std::string_view prefix = "__builtin_amdgcn_";
  for (std::size_t at = 0; (at = source.find(prefix, at)) != npos;) {
    at += prefix.size();
    const std::string name = source.substr(at, source.find('(', at) - at);
    if (std::ranges::count(target.builtins, name) == 0) return name;
  }
  return {};
}

}  // namespace

struct _hiprtcProgram {
  std::string source, log;
  /// A line with the architecture, and then the source, whose compiled file is found again when it is loaded.
  std::string code;
};

struct ihipModuleSymbol_t {
  std::string name;
  const Kernel* kernel;
  int device;
};

struct ihipModule_t {
  Module compiled;
  int device;
  std::map<std::string, ihipModuleSymbol_t> functions;
};

struct ihipEvent_t {
  int device;
};

extern "C" {

hiprtcResult hiprtcVersion(int* major, int* minor) {
  // No real one has this, so the library's disk cache keeps their code apart.
  *major = *minor = 0;
  return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcCreateProgram(hiprtcProgram* program, const char* source, const char*, int, const char**,
                                 const char**) {
  *program = new _hiprtcProgram{source};
  return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcDestroyProgram(hiprtcProgram* program) {
  delete *program;
  return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int count, const char** options) {
  constexpr std::string_view flag = "--offload-arch=";
  const Card* target = &card();
  for (const std::string_view option : std::span(options, count)) {
    if (option.starts_with(flag)) target = find_card(option.substr(flag.size()));
  }
  if (target == nullptr) return HIPRTC_ERROR_INVALID_OPTION;
  if (const std::string name = missing_builtin(program->source, *target); !name.empty()) {
    program->log = "error: " + std::string(target->architecture) + " has no __builtin_amdgcn_" + name;
    return HIPRTC_ERROR_COMPILATION;
  }
  const Module compiled = compile(program->source);
  program->log = compiled.log();
  program->code = std::string(target->architecture) + "\n" + program->source;
  return compiled.is_compiled() ? HIPRTC_SUCCESS : HIPRTC_ERROR_COMPILATION;
}

hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram program, std::size_t* bytes) {
  *bytes = program->log.size();
  return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetProgramLog(hiprtcProgram program, char* text) {
  program->log.copy(text, npos);
  return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, std::size_t* bytes) {
  *bytes = program->code.size() + 1;
  return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetCode(hiprtcProgram program, char* bytes) {
  std::strcpy(bytes, program->code.c_str());
  return HIPRTC_SUCCESS;
}

hipError_t hipInit(unsigned flags) { return flags == 0 ? hipSuccess : hipErrorInvalidValue; }
hipError_t hipRuntimeGetVersion(int* version) { return give(version, 60000000); }
hipError_t hipDrvGetErrorString(hipError_t, const char** text) {
  return give<const char*>(text, "the stand-in failed");
}
hipError_t hipGetDeviceCount(int* count) { return give(count, device_count()); }
hipError_t hipDeviceGet(hipDevice_t* device, int ordinal) { return give(device, ordinal); }
hipError_t hipDeviceTotalMem(std::size_t* bytes, hipDevice_t) { return give(bytes, memory_bytes); }
hipError_t hipGetDevice(int* device) { return give(device, current_device); }
int hipGetStreamDeviceId(hipStream_t stream) { return reinterpret_cast<std::size_t>(stream) & 1; }

hipError_t hipSetDevice(int device) {
  return device >= 0 && device < device_count() ? give(&current_device, device) : hipErrorInvalidDevice;
}

hipError_t hipDeviceGetName(char* name, int length, hipDevice_t) {
  std::snprintf(name, length, "Stand-in for %s", card().architecture.data());
  return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int) {
  if (attribute == hipDeviceAttributeWarpSize) return give<int>(value, card().wave);
  if (attribute == hipDeviceAttributeMultiprocessorCount) return give<int>(value, card().compute_units);
  if (attribute == hipDeviceAttributeMaxSharedMemoryPerBlock) return give<int>(value, shared_limit);
  return hipErrorInvalidValue;
}

// The headers are those of ROCm 5, in which this struct had no version.
hipError_t hipGetDevicePropertiesR0000(hipDeviceProp_t* properties, int) {
  *properties = {};
  std::strcpy(properties->gcnArchName, std::string(card().architecture).append(card().features).c_str());
  return hipSuccess;
}

hipError_t hipMalloc(void** pointer, std::size_t bytes) { return device_heap.take(pointer, bytes); }
hipError_t hipHostMalloc(void** pointer, std::size_t bytes, unsigned) { return pinned_heap.take(pointer, bytes); }
hipError_t hipFree(void* pointer) { return device_heap.give_back(pointer); }

hipError_t hipMemcpyHtoDAsync(hipDeviceptr_t to, void* from, std::size_t bytes, hipStream_t stream) {
  return copy(to, from, to, bytes, stream);
}

hipError_t hipMemcpyDtoHAsync(void* to, hipDeviceptr_t from, std::size_t bytes, hipStream_t stream) {
  return copy(to, from, from, bytes, stream);
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  const std::string_view code = static_cast<const char*>(image);
  const std::size_t line = code.find('\n');
  if (code.substr(0, line) != card().architecture) return hipErrorNoBinaryForGpu;
  Module compiled = compile(std::string(code.substr(line + 1)));
  if (!compiled.is_compiled()) return hipErrorInvalidImage;
  return give(module, new ihipModule_t{std::move(compiled), current_device});
}

hipError_t hipModuleUnload(hipModule_t module) {
  delete module;
  return hipSuccess;
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  const Kernel* kernel = module->compiled.kernel(name);
  if (kernel == nullptr) return hipErrorNotFound;
  return give(function, &(module->functions[name] = {name, kernel, module->device}));
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned groups, unsigned grid_y, unsigned grid_z,
                                 unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                                 hipStream_t stream, void** parameters, void**) {
  enforce(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1, "only grids of one axis are written");
  const Kernel& kernel = *function->kernel;
  if (has_fault("lost")) return hipErrorLaunchFailure;
  if (function->device != current_device || !is_current(stream)) return hipErrorInvalidHandle;
  if (groups == 0 || threads == 0 || threads > std::min(kernel.most_threads, thread_limit) ||
      std::uint64_t{groups} * threads >> 32 != 0 ||
      kernel.shared_end - kernel.shared_begin + shared_bytes > shared_limit) {
    return hipErrorInvalidValue;
  }
  if (!setting("STAND_IN_LOG").empty()) {
    std::printf("%s on %d in stream %#zx, writing %p\n", function->name.c_str(), current_device,
                reinterpret_cast<std::size_t>(stream), *static_cast<void**>(parameters[0]));
  }
  run(kernel, parameters, {groups, threads, card().wave, shared_bytes, false, card().architecture == "gfx90a"});
  return hipSuccess;
}

hipError_t hipDeviceSynchronize() { return hipSuccess; }
hipError_t hipStreamSynchronize(hipStream_t) { return hipSuccess; }
hipError_t hipStreamWaitEvent(hipStream_t, hipEvent_t event, unsigned) {
  return event ? hipSuccess : hipErrorInvalidHandle;
}
hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned) { return give(event, new ihipEvent_t{current_device}); }
hipError_t hipEventQuery(hipEvent_t event) { return event ? hipSuccess : hipErrorInvalidHandle; }
hipError_t hipEventSynchronize(hipEvent_t event) { return hipEventQuery(event); }

hipError_t hipEventDestroy(hipEvent_t event) {
  delete event;
  return hipSuccess;
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  return event != nullptr && event->device == current_device && is_current(stream) ? hipSuccess : hipErrorInvalidHandle;
}

}  // extern "C"
