#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "backends/entry_points.hpp"

// The part of OpenCL 1.2 that is used, declared here so that building needs no SDK.
namespace warploom::backends::opencl {

using Status = std::int32_t;
using Handle = void*;
using Count = std::uint32_t;
using Flags = std::uint64_t;
/// An object that is released when its owner goes.
using Owned = std::unique_ptr<void, Status (*)(Handle)>;

inline constexpr Status success = 0;
inline constexpr Status mem_object_allocation_failure = -4;
inline constexpr Status out_of_resources = -5;
inline constexpr Status out_of_host_memory = -6;
inline constexpr Status invalid_buffer_size = -61;

enum Query : std::uint32_t {
  platform_name = 0x0902,
  device_type = 0x1000,
  device_max_compute_units = 0x1002,
  device_max_work_group_size = 0x1004,
  device_max_mem_alloc_size = 0x1010,
  device_max_parameter_size = 0x1017,
  device_single_fp_config = 0x101B,
  device_global_mem_size = 0x101F,
  device_local_mem_size = 0x1023,
  device_compiler_available = 0x1028,
  device_name = 0x102B,
  driver_version = 0x102D,
  device_version = 0x102F,
  device_double_fp_config = 0x1032,
  program_binary_sizes = 0x1165,
  program_binaries = 0x1166,
  program_build_log = 0x1183,
  kernel_work_group_size = 0x11B0,
  event_command_execution_status = 0x11D3,
  device_pci_bus_info_khr = 0x410F,
};

inline constexpr Flags device_type_cpu = 1 << 1;
inline constexpr Flags device_type_gpu = 1 << 2;
inline constexpr Flags device_type_all = 0xFFFFFFFF;
inline constexpr Flags fp_fma = 1 << 5;
inline constexpr Flags fp_correctly_rounded_divide_sqrt = 1 << 7;
inline constexpr Flags mem_read_write = 1 << 0;
inline constexpr Flags mem_alloc_host_ptr = 1 << 4;
inline constexpr Flags migrate_mem_object_content_undefined = 1 << 1;

struct Api : EntryPoints {
  Api();

  using GetInfo = Status (*)(Handle object, std::uint32_t query, std::size_t room, void* value, std::size_t* size);
  GetInfo get_platform_info = entry("clGetPlatformInfo");
  GetInfo get_device_info = entry("clGetDeviceInfo");
  GetInfo get_program_info = entry("clGetProgramInfo");
  GetInfo get_event_info = entry("clGetEventInfo");
  Status (*get_platforms)(Count room, Handle* platforms, Count* count) = entry("clGetPlatformIDs");
  Status (*get_devices)(Handle platform, Flags type, Count room, Handle* devices,
                        Count* count) = entry("clGetDeviceIDs");

  Handle (*create_context)(const std::intptr_t* properties, Count count, const Handle* devices,
                           void (*notify)(const char*, const void*, std::size_t, void*), void* user,
                           Status* status) = entry("clCreateContext");
  Handle (*create_queue)(Handle context, Handle device, Flags properties,
                         Status* status) = entry("clCreateCommandQueue");
  Handle (*create_buffer)(Handle context, Flags flags, std::size_t bytes, void* host,
                          Status* status) = entry("clCreateBuffer");
  Handle (*program_from_source)(Handle context, Count count, const char** texts, const std::size_t* lengths,
                                Status* status) = entry("clCreateProgramWithSource");
  Handle (*program_from_binary)(Handle context, Count count, const Handle* devices, const std::size_t* lengths,
                                const unsigned char** binaries, Status* statuses,
                                Status* status) = entry("clCreateProgramWithBinary");
  Status (*build_program)(Handle program, Count count, const Handle* devices, const char* options,
                          void (*notify)(Handle, void*), void* user) = entry("clBuildProgram");
  Status (*get_build_info)(Handle program, Handle device, std::uint32_t query, std::size_t room, void* value,
                           std::size_t* size) = entry("clGetProgramBuildInfo");
  Handle (*create_kernel)(Handle program, const char* name, Status* status) = entry("clCreateKernel");
  Status (*get_kernel_info)(Handle kernel, Handle device, std::uint32_t query, std::size_t room, void* value,
                            std::size_t* size) = entry("clGetKernelWorkGroupInfo");
  Status (*set_argument)(Handle kernel, Count index, std::size_t bytes, const void* value) = entry("clSetKernelArg");

  // Each of these ends with the events to wait for, and the one to return.
  Status (*launch)(Handle queue, Handle kernel, Count axes, const std::size_t* offset, const std::size_t* threads,
                   const std::size_t* group, Count, const Handle*, Handle*) = entry("clEnqueueNDRangeKernel");
  Status (*write)(Handle queue, Handle buffer, std::uint32_t blocking, std::size_t offset, std::size_t bytes,
                  const void* from, Count, const Handle*, Handle*) = entry("clEnqueueWriteBuffer");
  Status (*read)(Handle queue, Handle buffer, std::uint32_t blocking, std::size_t offset, std::size_t bytes, void* to,
                 Count, const Handle*, Handle*) = entry("clEnqueueReadBuffer");
  Status (*migrate)(Handle queue, Count count, const Handle* buffers, Flags flags, Count, const Handle*,
                    Handle*) = entry("clEnqueueMigrateMemObjects");
  Status (*mark)(Handle queue, Count, const Handle*, Handle*) = entry("clEnqueueMarkerWithWaitList");
  Status (*wait_for_events)(Count count, const Handle* events) = entry("clWaitForEvents");

  using Action = Status (*)(Handle object);
  Action flush = entry("clFlush");
  Action finish = entry("clFinish");
  Action release_buffer = entry("clReleaseMemObject");
  Action release_program = entry("clReleaseProgram");
  Action release_kernel = entry("clReleaseKernel");
  Action release_event = entry("clReleaseEvent");
};

/// Loads the ICD loader on first use, or throws Unsupported.
const Api& api();

/// Throws OutOfMemory or DeviceError, naming what was being done.
void check(Status status, const char* action);

}  // namespace warploom::backends::opencl
