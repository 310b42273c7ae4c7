#include "dist/nccl.hpp"

#include "core/require.hpp"
#include "core/shared_library.hpp"
#include "runtime/context.hpp"

namespace warploom::dist {
namespace {

// From nccl.h, as of 2.10.
enum NcclType : int {
  nccl_uint8 = 1,
  nccl_int32 = 2,
  nccl_uint32 = 3,
  nccl_int64 = 4,
  nccl_uint64 = 5,
  nccl_float32 = 7,
  nccl_float64 = 8
};
enum NcclOperation : int { nccl_sum = 0, nccl_max = 2, nccl_min = 3, nccl_avg = 4 };

NcclType nccl_type(DType dtype) {
  if (is_floating(dtype)) return dtype == float32 ? nccl_float32 : nccl_float64;
  if (itemsize(dtype) == 8) return dtype == int64 ? nccl_int64 : nccl_uint64;
  return dtype == int32 ? nccl_int32 : nccl_uint32;
}

/// In the order of Reduction.
constexpr NcclOperation nccl_operations[] = {nccl_sum, nccl_avg, nccl_min, nccl_max};

}  // namespace

/// The arguments of each call have exactly the types of the function's parameters.
struct Nccl::Api {
  SharedLibrary nccl{{"libnccl.so.2"}};
  SharedLibrary cuda{{"libcuda.so.1"}};
  void* context = nullptr;

  template <class... Arguments>
  void call_cuda(const char* name, Arguments... arguments) const {
    const int status = reinterpret_cast<int (*)(Arguments...)>(cuda.address(name))(arguments...);
    require<DeviceError>(status == 0, "dist: {} failed with status {}", name, status);
  }

  /// NCCL takes its device from the current context, and the caller's is left as it was.
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(nccl.address(name));
    call_cuda("cuCtxPushCurrent_v2", context);
    const int status = function(arguments...);
    void* popped = nullptr;
    call_cuda("cuCtxPopCurrent_v2", &popped);
    if (status == 0) return;
    fail<DeviceError>("dist: {} failed: {}", name,
                      reinterpret_cast<const char* (*)(int)>(nccl.address("ncclGetErrorString"))(status));
  }
};

Nccl::Nccl(Device device) : device_(device), api_(std::make_unique<Api>()) {
  int handle = 0;
  api_->call_cuda("cuDeviceGet", &handle, device.index());
  api_->call_cuda("cuDevicePrimaryCtxRetain", &api_->context, handle);
}

Nccl::~Nccl() = default;

Nccl::Id Nccl::make_id() const {
  Id id;
  api_->call("ncclGetUniqueId", &id);
  return id;
}

void Nccl::join(const Id& id, int rank, int size) { api_->call("ncclCommInitRank", &communicator_, size, id, rank); }

// Destroying a communicator completes its operations first.
void Nccl::leave() { api_->call("ncclCommDestroy", communicator_); }

void* Nccl::stream() const { return device_.context().driver().current_stream(); }

void Nccl::all_reduce(const Array& x, Reduction reduction) {
  api_->call("ncclAllReduce", x.data_ptr(), x.data_ptr(), static_cast<std::size_t>(x.size()), nccl_type(x.dtype()),
             nccl_operations[static_cast<int>(reduction)], communicator_, stream());
}

void Nccl::broadcast(const Array& x, int root) {
  api_->call("ncclBroadcast", x.data_ptr(), x.data_ptr(), static_cast<std::size_t>(x.nbytes()), nccl_uint8, root,
             communicator_, stream());
}

void Nccl::all_gather(const Array& x, const Array& result) {
  api_->call("ncclAllGather", x.data_ptr(), result.data_ptr(), static_cast<std::size_t>(x.nbytes()), nccl_uint8,
             communicator_, stream());
}

}  // namespace warploom::dist
