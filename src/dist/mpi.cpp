#include "dist/mpi.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/log.hpp"
#include "core/require.hpp"
#include "dist/mpi_abi.hpp"
#include "runtime/view.hpp"

namespace warploom::dist {
namespace {

using Handle = MpiAbi::Handle;
using UserFunction = void(void* in, void* in_out, int* count, Handle* type);
constexpr int thread_serialized = 2;
/// The longest of any implementation.
constexpr int max_error_string = 1024;

/// MPI counts in int.
constexpr std::size_t max_message_bytes = std::size_t{1} << 30;

/// MPI's own minimum and maximum depend on the order of a NaN, or of zeros of both signs, so ranks could differ.
template <class Real, bool largest>
void keep_extreme(void* in, void* in_out, int* count, Handle* /*type*/) {
  const auto* others = static_cast<const Real*>(in);
  auto* own = static_cast<Real*>(in_out);
  for (int i = 0; i < *count; ++i) {
    const Real other = others[i];
    const bool other_is_less = other == own[i] ? std::signbit(other) : other < own[i];
    if (std::isnan(other) || std::isnan(own[i])) {
      own[i] = NAN;
    } else if (other_is_less != largest) {
      own[i] = other;
    }
  }
}

template <class Real>
void divide_all(std::span<std::byte> bytes, int divisor) {
  for (Real& value : std::span(reinterpret_cast<Real*>(bytes.data()), bytes.size() / sizeof(Real))) value /= divisor;
}

/// A contiguous array's bytes on the host: its own, or a copy.
class HostBytes {
 public:
  HostBytes(const Array& x, bool needs_values) : x_(x), shared_(x.device().info().capabilities.host_memory) {
    if (shared_) return;
    copy_.resize(x.nbytes());
    if (needs_values) runtime::download(x, copy_);
  }
  std::span<std::byte> bytes() {
    return {shared_ ? static_cast<std::byte*>(x_.data_ptr()) : copy_.data(), static_cast<std::size_t>(x_.nbytes())};
  }
  void write_back() const {
    if (!shared_) runtime::upload(x_, copy_);
  }

 private:
  Array x_;
  bool shared_;
  std::vector<std::byte> copy_;
};

template <class Visitor>
void for_each_message(std::span<std::byte> bytes, const Visitor& visit) {
  for (std::size_t first = 0; first < bytes.size(); first += max_message_bytes) {
    visit(bytes.data() + first, static_cast<int>(std::min(max_message_bytes, bytes.size() - first)));
  }
}

}  // namespace

struct Mpi::Api : MpiAbi {
  Handle byte = predefined("byte");
  std::map<UserFunction*, Handle> user_operations;

  /// The arguments are passed just as the function's parameters are.
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    const int status = reinterpret_cast<int (*)(Arguments...)>(library.address(name))(arguments...);
    if (status == 0) return;
    char reason[max_error_string] = {};
    int length = 0;
    reinterpret_cast<int (*)(int, char*, int*)>(library.address("MPI_Error_string"))(status, reason, &length);
    fail<DeviceError>("dist: {} failed: {}", name, std::string_view(reason));
  }

  Handle datatype(DType dtype) const {
    if (is_floating(dtype)) return predefined(dtype == float32 ? "float" : "double");
    return predefined(fmt::format("{}_t", dtype));
  }

  Handle operation(Reduction reduction, DType dtype) {
    if (reduction == Reduction::sum || reduction == Reduction::mean) return predefined("op_sum");
    const bool largest = reduction == Reduction::max;
    if (!is_floating(dtype)) return predefined(largest ? "op_max" : "op_min");
    UserFunction* const functions[2][2] = {{keep_extreme<float, false>, keep_extreme<float, true>},
                                           {keep_extreme<double, false>, keep_extreme<double, true>}};
    UserFunction* const function = functions[dtype == float64][largest];
    Handle& handle = user_operations[function];
    if (handle == nullptr) call("MPI_Op_create", function, /*commutes=*/1, &handle);
    return handle;
  }
};

Mpi::Mpi() : api_(std::make_unique<Api>()) {
  int started = 0;
  api_->call("MPI_Initialized", &started);
  started_here_ = started == 0;
  int threading = 0;
  if (started_here_)
    api_->call("MPI_Init_thread", static_cast<int*>(nullptr), static_cast<char***>(nullptr), thread_serialized,
               &threading);
  api_->call("MPI_Comm_dup", api_->predefined("comm_world"), &communicator_);
  api_->call("MPI_Comm_set_errhandler", communicator_, api_->predefined("errors_return"));
  api_->call("MPI_Comm_rank", communicator_, &rank_);
  api_->call("MPI_Comm_size", communicator_, &size_);
  // Under a launcher that it cannot talk to, each process would go on alone and say nothing.
  const std::string launched = environment("PMI_SIZE");
  require<Unsupported>(launched.empty() || launched == std::to_string(size_),
                       "dist.init: the launcher started {} processes, but {} sees {}; use that MPI's own launcher",
                       launched, api_->library.name(), size_);
  Handle machine = nullptr;
  api_->call("MPI_Comm_split_type", communicator_, api_->comm_type_shared(), rank_, api_->predefined("info_null"),
             &machine);
  api_->call("MPI_Comm_rank", machine, &local_rank_);
  api_->call("MPI_Comm_free", &machine);
}

Mpi::~Mpi() = default;

bool Mpi::is_running() const {
  int finalized = 0;
  api_->call("MPI_Finalized", &finalized);
  return finalized == 0;
}

void Mpi::finalize() {
  if (started_here_) api_->call("MPI_Finalize");
}

void Mpi::all_reduce(const Array& x, Reduction reduction) {
  const DType dtype = x.dtype();
  HostBytes host(x, true);
  for_each_message(host.bytes(), [&](void* data, int bytes) {
    api_->call("MPI_Allreduce", api_->in_place(), data, bytes / itemsize(dtype), api_->datatype(dtype),
               api_->operation(reduction, dtype), communicator_);
  });
  if (reduction == Reduction::mean) (dtype == float32 ? divide_all<float> : divide_all<double>)(host.bytes(), size_);
  host.write_back();
}

void Mpi::broadcast(const Array& x, int root) {
  HostBytes host(x, rank_ == root);
  broadcast_bytes(host.bytes(), root);
  if (rank_ != root) host.write_back();
}

void Mpi::all_gather(const Array& /*x*/, const Array& result) {
  HostBytes all(result, true);
  all_gather_bytes(all.bytes());
  all.write_back();
}

void Mpi::broadcast_bytes(std::span<std::byte> bytes, int root) {
  for_each_message(
      bytes, [&](void* data, int count) { api_->call("MPI_Bcast", data, count, api_->byte, root, communicator_); });
}

void Mpi::all_gather_bytes(std::span<std::byte> all) {
  const std::size_t part = all.size() / size_;
  if (all.size() > max_message_bytes) {
    for (int root = 0; root < size_; ++root) broadcast_bytes(all.subspan(root * part, part), root);
    return;
  }
  api_->call("MPI_Allgather", api_->in_place(), 0, api_->byte, static_cast<void*>(all.data()), static_cast<int>(part),
             api_->byte, communicator_);
}

}  // namespace warploom::dist
