#include "api/dlpack.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "runtime/access.hpp"
#include "runtime/context.hpp"
#include "runtime/recording.hpp"
#include "runtime/view.hpp"
#include "warploom/creation.hpp"

namespace warploom::api::dlpack {
namespace {

enum Code : std::uint8_t {
  signed_integer = 0,
  unsigned_integer = 1,
  ieee_float = 2,
  bfloat = 4,
  complex = 5,
  boolean = 6,
  e4m3fn = 10,
  e5m2 = 12,
};
enum DeviceType : std::uint8_t {
  cpu = 1,
  cuda = 2,
  cuda_host = 3,
  opencl = 4,
  vulkan = 7,
  metal = 8,
  rocm = 10,
  rocm_host = 11,
  cuda_managed = 13,
  webgpu = 15,
};

Element element_of(DType dtype) {
  Code code = signed_integer;
  if (dtype == bool_) code = boolean;
  if (is_unsigned(dtype)) code = unsigned_integer;
  if (is_floating(dtype)) code = dtype == bfloat16 ? bfloat : ieee_float;
  if (is_float8(dtype)) code = dtype == float8_e5m2 ? e5m2 : e4m3fn;
  if (is_complex(dtype)) code = complex;
  return {code, static_cast<std::uint8_t>(8 * itemsize(dtype))};
}

DType dtype_of(Element element) {
  for (const DType dtype : known_dtypes) {
    if (element_of(dtype) == element) return dtype;
  }
  fail<Unsupported>("from_dlpack: no dtype has DLPack's code {}, {} bits and {} lanes; convert the tensor first",
                    element.code, element.bits, element.lanes);
}

/// On Metal a tensor's `data` is an MTLBuffer, where elsewhere it is an address.
Array from_buffer(const Tensor& tensor, const Shape& shape, DType dtype, Device device, BorrowOptions options) {
  if (element_count("from_dlpack", shape) == 0) return empty(shape, {dtype, device});
  const auto offset = static_cast<std::int64_t>(tensor.byte_offset);
  require(tensor.data != nullptr && offset % itemsize(dtype) == 0,
          "from_dlpack: the tensor has no buffer, or its offset of {} bytes does not suit {}", offset, dtype);
  const Strides strides = options.strides.value_or(row_major_strides(shape));
  std::int64_t end = offset + itemsize(dtype);
  for (int axis = 0; axis < shape.size(); ++axis)
    end += std::max<std::int64_t>(strides[axis], 0) * (shape[axis] - 1) * itemsize(dtype);
  runtime::View start;
  start.context = &device.context();
  start.storage = std::make_shared<runtime::Storage>(device.context(), runtime::Allocation{tensor.data, end},
                                                     std::move(options.deleter), options.read_only);
  return runtime::reinterpret(Array(std::make_shared<runtime::View>(start)), dtype, shape, strides, offset);
}

Array view_of(const Tensor& tensor, std::shared_ptr<void> owner, bool read_only) {
  require(tensor.ndim >= 0 && tensor.ndim <= max_ndim, "from_dlpack: the tensor has {} axes; the most is {}",
          tensor.ndim, max_ndim);
  require(tensor.shape != nullptr || tensor.ndim == 0, "from_dlpack: the tensor has {} axes, but its shape is null",
          tensor.ndim);
  const auto dims = [&](const std::int64_t* values) { return Dims(std::span(values, tensor.ndim)); };
  BorrowOptions options{.deleter = [kept = std::move(owner)]() mutable { kept.reset(); }, .read_only = read_only};
  if (tensor.strides != nullptr) options.strides = dims(tensor.strides);
  const DType dtype = dtype_of(tensor.element);
  const Device device = device_of(tensor.device_type, tensor.device_index);
  if (tensor.device_type == metal) return from_buffer(tensor, dims(tensor.shape), dtype, device, std::move(options));
  return from_pointer(static_cast<std::byte*>(tensor.data) + tensor.byte_offset, dims(tensor.shape), dtype, device,
                      std::move(options));
}

template <class Managed>
Managed* lend_as(const Array& x) {
  struct Loan {
    Managed managed;
    Array array;
    Shape shape;
    Strides strides;
  };
  const auto [type, index] = device_code(x.device());
  void* const data = type == metal ? x.view().storage->allocation().handle : x.data_ptr();
  auto* const loan = new Loan{{}, x, x.shape(), x.strides()};
  Managed& managed = loan->managed;
  managed.tensor = {data, type, index, x.ndim(), element_of(x.dtype()), loan->shape.begin(), loan->strides.begin()};
  if (type == metal) managed.tensor.byte_offset = x.view().offset;
  managed.owner = loan;
  managed.deleter = [](Managed* self) { delete static_cast<Loan*>(self->owner); };
  return &managed;
}

}  // namespace

std::pair<int, int> device_code(Device device) {
  constexpr std::pair<std::string_view, DeviceType> types[] = {
      {"cuda", cuda}, {"hip", rocm}, {"opencl", opencl}, {"vulkan", vulkan}, {"metal", metal}, {"webgpu", webgpu}};
  for (const auto& [backend, type] : types) {
    if (device.backend() == backend) return {type, device.index()};
  }
  return {cpu, 0};
}

Device device_of(int type, int index) {
  if (type == cpu || type == cuda_host || type == rocm_host) return "cpu";
  if (type == cuda || type == cuda_managed) return "cuda:" + std::to_string(index);
  if (type == metal) return "metal:" + std::to_string(index);
  require<Unsupported>(type == rocm,
                       "from_dlpack: memory of DLPack device type {} cannot be shared; move it to the host", type);
  return "hip:" + std::to_string(index);
}

bool shares_memory(Device device) {
  // On the other back ends, an address means something only to the device that we opened.
  const int type = device_code(device).first;
  return type == metal || (device.info().capabilities.pointers && (type == cpu || type == cuda || type == rocm));
}

Array borrow(const Legacy& managed, std::shared_ptr<void> owner) {
  return view_of(managed.tensor, std::move(owner), false);
}

Array borrow(const Versioned& managed, std::shared_ptr<void> owner) {
  require<Unsupported>(managed.major == 1, "from_dlpack: the tensor has DLPack version {}, not 1", managed.major);
  return view_of(managed.tensor, std::move(owner), (managed.flags & read_only_flag) != 0);
}

void prepare_to_lend(const Array& x) {
  if (const auto* recording = runtime::Recording::current();
      recording != nullptr && recording->writes(*x.view().storage))
    runtime::refuse_while_recording("hand another library an array whose kernels have not run");
  runtime::note_use(*x.view().storage, false);
}

Legacy* lend_legacy(const Array& x) { return lend_as<Legacy>(x); }

Versioned* lend(const Array& x) {
  Versioned* const managed = lend_as<Versioned>(x);
  if (runtime::is_read_only(x)) managed->flags = read_only_flag;
  return managed;
}

}  // namespace warploom::api::dlpack
