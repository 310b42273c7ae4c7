#pragma once

#include <cstddef>
#include <cstdint>

// What CUDA's driver API and HIP's module API have in common, declared here so that building needs no toolkit.
namespace warploom::backends::modules {

using Result = int;
using Handle = void*;
using Address = std::uint64_t;

inline constexpr Result success = 0;
inline constexpr Result out_of_memory = 2;
inline constexpr Result not_ready = 600;

inline constexpr unsigned event_disable_timing = 2;

struct LaunchAttribute {
  static constexpr int programmatic_stream_serialization = 6;
  int id;
  alignas(8) int value[16];
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  Handle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct Api {
  /// "CUDA" or "HIP".
  const char* name;
  /// The driver puts a short upload from pageable memory among the stream's commands, and returns at once.
  bool inlines_short_uploads = false;
  Result (*init)(unsigned flags);
  Result (*driver_version)(int* version);
  Result (*error_string)(Result error, const char** text);
  Result (*device_count)(int* count);
  Result (*device_get)(int* device, int ordinal);
  Result (*device_name)(char* name, int length, int device);
  /// Null if the driver lacks it.
  Result (*device_pci_address)(char* text, int length, int device);
  Result (*device_memory)(std::size_t* bytes, int device);
  Result (*device_attribute)(int* value, int attribute, int device);
  Result (*retain_primary_context)(Handle* context, int device);
  Result (*get_context)(Handle* context);
  Result (*set_context)(Handle context);
  Result (*synchronize_context)();
  Result (*allocate)(Address* address, std::size_t bytes);
  Result (*free)(Address address);
  Result (*allocate_pinned)(void** pointer, std::size_t bytes);
  Result (*copy_to_device)(Address to, const void* from, std::size_t bytes, Handle stream);
  Result (*copy_to_host)(void* to, Address from, std::size_t bytes, Handle stream);
  Result (*load_module)(Handle* module, const void* image);
  Result (*unload_module)(Handle module);
  Result (*get_function)(Handle* function, Handle module, const char* name);
  Result (*launch)(Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, Handle stream, void** parameters,
                   void** extra);
  Result (*synchronize_stream)(Handle stream);
  Result (*wait_for_event)(Handle stream, Handle event, unsigned flags);
  Result (*create_event)(Handle* event, unsigned flags);
  Result (*destroy_event)(Handle event);
  Result (*record_event)(Handle event, Handle stream);
  Result (*query_event)(Handle event);
  Result (*synchronize_event)(Handle event);
  /// Both null if the driver cannot tell whose a stream is.
  Result (*stream_context)(Handle stream, Handle* context);
  Result (*context_device)(int* device);
  /// Null in HIP and before CUDA 12, which know no device that needs it.
  Result (*launch_configured)(const LaunchConfig* config, Handle function, void** parameters, void** extra);

  /// Throws OutOfMemory or DeviceError, naming what was being done.
  void check(Result result, const char* action) const {
    if (result != success) raise(result, action);
  }
  [[noreturn]] void raise(Result result, const char* action) const;
};

}  // namespace warploom::backends::modules
