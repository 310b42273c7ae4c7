#pragma once

#include <string_view>

#include "backends/entry_points.hpp"
#include "backends/modules/api.hpp"

// The parts of HIP and hipRTC that are used, declared here so that building needs no ROCm.
namespace warploom::backends::hip {

using modules::Handle;
using modules::Result;

enum Attribute : int {
  multiprocessor_count = 63,
  max_shared_memory_per_block = 74,
  warp_size = 87,
};

/// hipDeviceProp_t as it was before ROCm 6, which later versions still serve. No attribute tells the architecture.
struct alignas(8) Properties {
  char before[396];
  char architecture[256];
  char after[1024];
};

struct Api : modules::Api {
  Result (*device_properties)(Properties* properties, int device);
};

/// Throws Unsupported if there is no runtime.
const Api& load_api();

struct Rtc : EntryPoints {
  /// Throws Unsupported, saying what to install.
  Rtc();

  Result (*version)(int* major, int* minor) = entry("hiprtcVersion");
  Result (*create)(Handle* program, const char* source, const char* name, int headers, const char** texts,
                   const char** names) = entry("hiprtcCreateProgram");
  Result (*destroy)(Handle* program) = entry("hiprtcDestroyProgram");
  Result (*compile)(Handle program, int count, const char** options) = entry("hiprtcCompileProgram");
  Result (*log_size)(Handle program, std::size_t* bytes) = entry("hiprtcGetProgramLogSize");
  Result (*log)(Handle program, char* text) = entry("hiprtcGetProgramLog");
  Result (*code_size)(Handle program, std::size_t* bytes) = entry("hiprtcGetCodeSize");
  Result (*code)(Handle program, char* bytes) = entry("hiprtcGetCode");
};

}  // namespace warploom::backends::hip
