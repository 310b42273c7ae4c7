// The real OpenCL loader, which this is linked to, passed off as an open driver on an NVIDIA card whose registers
// allow only 64 threads in a workgroup of any kernel. With STAND_IN_DISCRETE, it is a GPU of that name.
#include <CL/cl.h>
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>

namespace {

constexpr std::size_t most_threads = 64;

template <class Function>
Function* real(Function*, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info query, std::size_t room, void* value, std::size_t* size) {
  const cl_int status = real(clGetDeviceInfo, __func__)(device, query, room, value, size);
  if (query == CL_DEVICE_VENDOR_ID) *static_cast<cl_uint*>(value) = 0x10de;
  if (const char* name = std::getenv("STAND_IN_DISCRETE"); name != nullptr && value != nullptr) {
    if (query == CL_DEVICE_TYPE) *static_cast<cl_device_type*>(value) = CL_DEVICE_TYPE_GPU;
    if (query == CL_DEVICE_NAME) std::strncpy(static_cast<char*>(value), name, room);
  }
  return status;
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info query,
                                std::size_t room, void* value, std::size_t* size) {
  const cl_int status = real(clGetKernelWorkGroupInfo, __func__)(kernel, device, query, room, value, size);
  if (query == CL_KERNEL_WORK_GROUP_SIZE) *static_cast<std::size_t*>(value) = most_threads;
  return status;
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint axes, const std::size_t* offset,
                              const std::size_t* threads, const std::size_t* group, cl_uint count,
                              const cl_event* earlier, cl_event* event) {
  if (*group > most_threads) return CL_INVALID_WORK_GROUP_SIZE;
  return real(clEnqueueNDRangeKernel, __func__)(queue, kernel, axes, offset, threads, group, count, earlier, event);
}
