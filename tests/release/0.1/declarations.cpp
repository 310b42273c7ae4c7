// Names every function, method, field and enumerator in the headers of release 0.1. It must compile and link; none of
// it runs. Never edit it.
#include <type_traits>
#include <warploom/array.hpp>
#include <warploom/capture.hpp>
#include <warploom/conv.hpp>
#include <warploom/copy.hpp>
#include <warploom/creation.hpp>
#include <warploom/device.hpp>
#include <warploom/dims.hpp>
#include <warploom/dist.hpp>
#include <warploom/dtype.hpp>
#include <warploom/elementwise.hpp>
#include <warploom/error.hpp>
#include <warploom/expr.hpp>
#include <warploom/fft.hpp>
#include <warploom/fuse.hpp>
#include <warploom/io.hpp>
#include <warploom/kernel/approximate.hpp>
#include <warploom/kernel/collectives.hpp>
#include <warploom/kernel/control.hpp>
#include <warploom/kernel/divisor.hpp>
#include <warploom/kernel/function.hpp>
#include <warploom/kernel/language.hpp>
#include <warploom/kernel/launch.hpp>
#include <warploom/kernel/matrix/portable_loop.hpp>
#include <warploom/kernel/matrix/strided.hpp>
#include <warploom/kernel/matrix/tile.hpp>
#include <warploom/kernel/memory.hpp>
#include <warploom/kernel/native.hpp>
#include <warploom/kernel/random.hpp>
#include <warploom/kernel/value.hpp>
#include <warploom/kernel/workgroup.hpp>
#include <warploom/manipulation.hpp>
#include <warploom/math.hpp>
#include <warploom/matmul.hpp>
#include <warploom/ode.hpp>
#include <warploom/operand.hpp>
#include <warploom/optim.hpp>
#include <warploom/plan.hpp>
#include <warploom/pool.hpp>
#include <warploom/print.hpp>
#include <warploom/random.hpp>
#include <warploom/reduce.hpp>
#include <warploom/registry.hpp>
#include <warploom/safetensors.hpp>
#include <warploom/scalar.hpp>
#include <warploom/search.hpp>
#include <warploom/softmax.hpp>
#include <warploom/source_kernel.hpp>
#include <warploom/specialize.hpp>
#include <warploom/tune.hpp>
#include <warploom/views.hpp>
#include <warploom/warploom.hpp>

/// Stands for an argument of this type.
template <class T>
T an() {
  return static_cast<T>(**static_cast<std::remove_reference_t<T>* volatile*>(nullptr));
}
template <class T>
T a() {
  return an<const T&>();
}

template <class T>
void use(const T& /*result*/) {}

/// Whether the enumerators still count up from 0.
template <class... Enumerators>
constexpr bool numbered(Enumerators... values) {
  int next = 0;
  return ((static_cast<int>(values) == next++) && ...);
}

namespace warploom {

void use_device_hpp() {
  use(Capabilities{.float64 = a<bool>(),
                   .pointers = a<bool>(),
                   .accurate_math = a<bool>(),
                   .exact_fma = a<bool>(),
                   .inline_ptx = a<bool>(),
                   .warp_mma = a<bool>(),
                   .warpgroup_mma = a<bool>(),
                   .host_memory = a<bool>()});
  use(Capabilities{a<bool>(), a<bool>(), a<bool>(), a<bool>(), a<bool>(), a<bool>(), a<bool>(), a<bool>()});
  use(DeviceInfo{.name = a<std::string>(),
                 .backend = a<std::string>(),
                 .architecture = a<std::string>(),
                 .driver = a<std::string>(),
                 .is_gpu = a<bool>(),
                 .offline = a<bool>(),
                 .memory_bytes = a<std::int64_t>(),
                 .max_buffer_bytes = a<std::int64_t>(),
                 .max_buffers = a<int>(),
                 .compute_units = a<int>(),
                 .max_workgroup_size = a<int>(),
                 .max_shared_bytes = a<int>(),
                 .subgroup_width = a<int>(),
                 .max_cluster_size = a<int>(),
                 .vector_bytes = a<int>(),
                 .max_loop_iterations = a<std::int64_t>(),
                 .capabilities = a<Capabilities>()});
  use(DeviceInfo{a<std::string>(), a<std::string>(), a<std::string>(), a<std::string>(), a<bool>(), a<bool>(),
                 a<std::int64_t>(), a<std::int64_t>(), a<int>(), a<int>(), a<int>(), a<int>(), a<int>(), a<int>(),
                 a<int>(), a<std::int64_t>(), a<Capabilities>()});
  use(Device(a<std::string_view>()));
  use(Device(a<const char*>()));
  use(Device(a<std::string>()));
  use<std::string>(an<const Device&>().str());
  use<std::string>(an<const Device&>().backend());
  use<int>(an<const Device&>().index());
  use<DeviceInfo>(an<const Device&>().info());
  use(an<const Device&>() == an<const Device&>());
  use(sizeof(OptionalDevice));
  use<std::vector<Device>>(warploom::devices());
  use(AbsentBackend{.name = a<std::string>(), .reason = a<std::string>()});
  use(AbsentBackend{a<std::string>(), a<std::string>()});
  use<std::vector<AbsentBackend>>(warploom::absent_backends());
  use<Device>(warploom::default_device());
  warploom::set_default_device(a<Device>());
  warploom::synchronize();
  warploom::synchronize(a<OptionalDevice>());
  use(MemoryStats{.in_use = a<std::int64_t>(), .cached = a<std::int64_t>(), .peak_in_use = a<std::int64_t>()});
  use(MemoryStats{a<std::int64_t>(), a<std::int64_t>(), a<std::int64_t>()});
  use<MemoryStats>(warploom::memory_stats());
  use<MemoryStats>(warploom::memory_stats(a<OptionalDevice>()));
  warploom::reset_peak_memory();
  warploom::reset_peak_memory(a<OptionalDevice>());
  warploom::empty_cache();
  warploom::empty_cache(a<OptionalDevice>());
  use(StreamGuard(a<void*>()));
  use(StreamGuard(a<void*>(), a<OptionalDevice>()));
}

void use_dims_hpp() {
  use(max_ndim);
  use(Dims());
  use(Dims(a<std::initializer_list<std::int64_t>>()));
  use(Dims(a<std::span<const std::int64_t>>()));
  use<Dims>(Dims::filled(a<int>(), a<std::int64_t>()));
  use<int>(an<const Dims&>().size());
  use<bool>(an<const Dims&>().empty());
  use<std::int64_t>(an<const Dims&>().operator[](a<int>()));
  use(an<Dims&&>().operator[](a<int>()));
  use<std::int64_t>(an<const Dims&>().back());
  use<const std::int64_t*>(an<const Dims&>().begin());
  use<const std::int64_t*>(an<const Dims&>().end());
  use<std::int64_t*>(an<Dims&&>().begin());
  use<std::int64_t*>(an<Dims&&>().end());
  an<Dims&&>().push_back(a<std::int64_t>());
  an<Dims&&>().insert(a<int>(), a<std::int64_t>());
  an<Dims&&>().erase(a<int>());
  use(an<const Dims&>() == an<const Dims&>());
  use(sizeof(Shape));
  use(sizeof(Strides));
  use<std::string>(warploom::to_string(a<Dims>()));
}

void use_dtype_hpp() {
  static_assert(numbered(DType::bool_, DType::int8, DType::uint8, DType::int16, DType::int32, DType::uint32,
                         DType::int64, DType::float16, DType::bfloat16, DType::float32, DType::float64,
                         DType::complex64, DType::complex128));
  static_assert(numbered());
  use(all_dtypes);
  use<int>(warploom::itemsize(a<DType>()));
  use<bool>(warploom::is_integer(a<DType>()));
  use<bool>(warploom::is_floating(a<DType>()));
  use<bool>(warploom::is_half(a<DType>()));
  use<bool>(warploom::is_complex(a<DType>()));
  use<bool>(warploom::is_inexact(a<DType>()));
  use<DType>(warploom::real_dtype(a<DType>()));
  use<DType>(warploom::complex_dtype(a<DType>()));
  use<DType>(warploom::compute_dtype(a<DType>()));
  use<DType>(warploom::promote_types(a<DType>(), a<DType>()));
  use<std::string_view>(warploom::to_string(a<DType>()));
  use<DType>(warploom::parse_dtype(a<std::string_view>()));
}

void use_error_hpp() {
  use<std::runtime_error>(an<const Error&>());
  use<Error>(an<const InvalidArgument&>());
  use<Error>(an<const KernelNotFound&>());
  use<Error>(an<const Unsupported&>());
  use<Error>(an<const OutOfMemory&>());
  use<Error>(an<const DeviceError&>());
  use<Error>(an<const FileError&>());
  use<Error>(an<const CompileError&>());
  use(CompileError(a<std::string_view>(), a<std::string>(), a<std::string>()));
  use<std::string>(an<const CompileError&>().log());
  use<std::string>(an<const CompileError&>().source());
}

void use_scalar_hpp() {
  static_assert(numbered(Scalar::Kind::boolean, Scalar::Kind::integer, Scalar::Kind::real, Scalar::Kind::complex));
  use(Scalar());
  use<Scalar>(Scalar::complex(a<double>(), a<double>()));
  use<Scalar::Kind>(an<const Scalar&>().kind());
  use<double>(an<const Scalar&>().real());
  use<double>(an<const Scalar&>().imag());
  use<std::int64_t>(an<const Scalar&>().integer());
  use<bool>(an<const Scalar&>().nonzero());
  use<DType>(an<const Scalar&>().default_dtype());
}

void use_array_hpp() {
  use(Array());
  use<Array>(Array::from_bytes(a<std::span<const std::byte>>(), a<Shape>(), a<DType>()));
  use<Array>(Array::from_bytes(a<std::span<const std::byte>>(), a<Shape>(), a<DType>(), a<OptionalDevice>()));
  use<bool>(an<const Array&>().defined());
  use<Shape>(an<const Array&>().shape());
  use<std::int64_t>(an<const Array&>().shape(a<int>()));
  use<Strides>(an<const Array&>().strides());
  use<std::int64_t>(an<const Array&>().stride(a<int>()));
  use<int>(an<const Array&>().ndim());
  use<std::int64_t>(an<const Array&>().size());
  use<std::int64_t>(an<const Array&>().nbytes());
  use<DType>(an<const Array&>().dtype());
  use<Device>(an<const Array&>().device());
  use<bool>(an<const Array&>().is_contiguous());
  use<void*>(an<const Array&>().data_ptr());
  use<Array>(an<const Array&>().slice(a<int>(), a<std::optional<std::int64_t>>()));
  use<Array>(an<const Array&>().slice(a<int>(), a<std::optional<std::int64_t>>(), a<std::optional<std::int64_t>>(),
                                      a<std::int64_t>()));
  use<Array>(an<const Array&>().select(a<int>(), a<std::int64_t>()));
  use<Array>(an<const Array&>().T());
  an<const Array&>().assign(a<Array>());
  an<const Array&>().assign(a<Scalar>());
  use<Array>(an<const Array&>().astype(a<DType>()));
  use<Array>(an<const Array&>().to(a<Device>()));
  an<const Array&>().copy_to_host(a<std::span<std::byte>>());
  use<Scalar>(an<const Array&>().item());
  use(OutOptions{.out = a<Array>()});
  use(CreationOptions{.dtype = a<std::optional<DType>>(), .device = a<OptionalDevice>()});
  use(CreationOptions{a<std::optional<DType>>(), a<OptionalDevice>()});
  use<Array>(warploom::empty(a<Shape>()));
  use<Array>(warploom::empty(a<Shape>(), a<CreationOptions>()));
  use<Array>(warploom::empty_like(a<Array>()));
  use<Array>(warploom::empty_like(a<Array>(), a<CreationOptions>()));
  use(BorrowOptions{
      .strides = a<std::optional<Strides>>(), .deleter = a<std::function<void()>>(), .read_only = a<bool>()});
  use(BorrowOptions{a<std::optional<Strides>>(), a<std::function<void()>>(), a<bool>()});
  use<Array>(warploom::from_pointer(a<void*>(), a<Shape>(), a<DType>(), a<Device>()));
  use<Array>(warploom::from_pointer(a<void*>(), a<Shape>(), a<DType>(), a<Device>(), a<BorrowOptions>()));
}

void use_capture_hpp() {
  an<const Graph&>().operator()();
  use<int>(an<const Graph&>().launch_count());
  use<Graph>(warploom::capture(a<std::function<void()>>()));
}

void use_expr_hpp() {
  static_assert(numbered(Firmness::number, Firmness::zero_dim, Firmness::array));
  use(Expr());
  use(Expr(a<Scalar>()));
  use<bool>(an<const Expr&>().defined());
  use<DType>(an<const Expr&>().dtype());
  use<Firmness>(an<const Expr&>().firmness());
  use<const Scalar*>(an<const Expr&>().literal());
  use<Expr>(warploom::operator+(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::operator-(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::operator*(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::operator/(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::operator%(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::operator-(a<Expr>()));
  use<Expr>(warploom::operator&(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::operator|(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::operator^(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::operator~(a<Expr>()));
  use<Expr>(warploom::operator!(a<Expr>()));
  use<Expr>(warploom::operator<<(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::operator>>(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::operator==(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::operator!=(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::operator<(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::operator<=(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::operator>(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::operator>=(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::cast(a<Expr>(), a<DType>()));
  use<DType>(warploom::result_dtype(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::make_complex(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::real(a<Expr>()));
  use<Expr>(warploom::imag(a<Expr>()));
  use<Expr>(warploom::conj(a<Expr>()));
}

void use_math_hpp() {
  use<Expr>(warploom::add(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::subtract(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::multiply(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::divide(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::floor_divide(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::remainder(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::fmod(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::pow(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::negative(a<Expr>()));
  use<Expr>(warploom::positive(a<Expr>()));
  use<Expr>(warploom::square(a<Expr>()));
  use<Expr>(warploom::reciprocal(a<Expr>()));
  use<Expr>(warploom::scale(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::abs(a<Expr>()));
  use<Expr>(warploom::sign(a<Expr>()));
  use<Expr>(warploom::signbit(a<Expr>()));
  use<Expr>(warploom::copysign(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::floor(a<Expr>()));
  use<Expr>(warploom::ceil(a<Expr>()));
  use<Expr>(warploom::trunc(a<Expr>()));
  use<Expr>(warploom::round(a<Expr>()));
  use<Expr>(warploom::maximum(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::minimum(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::clip(a<Expr>(), a<Expr>(), a<Expr>()));
  use<Expr>(warploom::where(a<Expr>(), a<Expr>(), a<Expr>()));
  use<Expr>(warploom::isnan(a<Expr>()));
  use<Expr>(warploom::isinf(a<Expr>()));
  use<Expr>(warploom::isfinite(a<Expr>()));
  use<Expr>(warploom::equal(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::not_equal(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::less(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::less_equal(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::greater(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::greater_equal(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::logical_and(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::logical_or(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::logical_xor(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::logical_not(a<Expr>()));
  use<Expr>(warploom::bitwise_and(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::bitwise_or(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::bitwise_xor(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::bitwise_invert(a<Expr>()));
  use<Expr>(warploom::bitwise_left_shift(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::bitwise_right_shift(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::sqrt(a<Expr>()));
  use<Expr>(warploom::rsqrt(a<Expr>()));
  use<Expr>(warploom::hypot(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::exp(a<Expr>()));
  use<Expr>(warploom::exp2(a<Expr>()));
  use<Expr>(warploom::expm1(a<Expr>()));
  use<Expr>(warploom::log(a<Expr>()));
  use<Expr>(warploom::log2(a<Expr>()));
  use<Expr>(warploom::log10(a<Expr>()));
  use<Expr>(warploom::log1p(a<Expr>()));
  use<Expr>(warploom::logaddexp(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::sin(a<Expr>()));
  use<Expr>(warploom::cos(a<Expr>()));
  use<Expr>(warploom::tan(a<Expr>()));
  use<Expr>(warploom::asin(a<Expr>()));
  use<Expr>(warploom::acos(a<Expr>()));
  use<Expr>(warploom::atan(a<Expr>()));
  use<Expr>(warploom::atan2(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::sinh(a<Expr>()));
  use<Expr>(warploom::cosh(a<Expr>()));
  use<Expr>(warploom::tanh(a<Expr>()));
  use<Expr>(warploom::erf(a<Expr>()));
  use<Expr>(warploom::erfc(a<Expr>()));
  use<Expr>(warploom::angle(a<Expr>()));
  use(GeluForm{.approximate = a<std::string_view>()});
  use<Expr>(warploom::relu(a<Expr>()));
  use<Expr>(warploom::sigmoid(a<Expr>()));
  use<Expr>(warploom::swish(a<Expr>()));
  use<Expr>(warploom::softplus(a<Expr>()));
  use<Expr>(warploom::gelu(a<Expr>()));
  use<Expr>(warploom::gelu(a<Expr>(), a<GeluForm>()));
  use<Expr>(warploom::relu_backward(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::swish_backward(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::gelu_backward(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::gelu_backward(a<Expr>(), a<Expr>(), a<GeluForm>()));
  use<Expr>(warploom::sigmoid_backward(a<Expr>(), a<Expr>()));
  use<Expr>(warploom::tanh_backward(a<Expr>(), a<Expr>()));
  static_assert(numbered(Activation::none, Activation::relu, Activation::sigmoid, Activation::tanh, Activation::swish,
                         Activation::gelu, Activation::gelu_tanh));
  use<Activation>(warploom::parse_activation(a<std::string_view>(), a<std::string_view>()));
  use<std::string_view>(warploom::to_string(a<Activation>()));
  use<Expr>(warploom::activate(a<Expr>(), a<Activation>()));
  use<bool>(warploom::is_elementwise(a<std::string_view>()));
  use<Expr>(warploom::trace_elementwise(a<std::string_view>(), a<std::span<const Expr>>()));
  use<Expr>(warploom::trace_elementwise(a<std::string_view>(), a<std::span<const Expr>>(), a<std::string_view>()));
}

void use_matmul_hpp() {
  static_assert(numbered(Precision::highest, Precision::tf32));
  use<Precision>(warploom::parse_precision(a<std::string_view>(), a<std::string_view>()));
  use(MatmulOptions{.precision = a<Precision>(), .out = a<Array>()});
  use(MatmulOptions{a<Precision>(), a<Array>()});
  use<Array>(warploom::matmul(a<Array>(), a<Array>()));
  use<Array>(warploom::matmul(a<Array>(), a<Array>(), a<MatmulOptions>()));
  use(GemmOptions{.c = a<Array>(),
                  .alpha = a<Scalar>(),
                  .beta = a<Scalar>(),
                  .bias = a<Array>(),
                  .activation = a<Activation>(),
                  .out_dtype = a<std::optional<DType>>(),
                  .precision = a<Precision>(),
                  .out = a<Array>()});
  use(GemmOptions{a<Array>(), a<Scalar>(), a<Scalar>(), a<Array>(), a<Activation>(), a<std::optional<DType>>(),
                  a<Precision>(), a<Array>()});
  use<Array>(warploom::gemm(a<Array>(), a<Array>()));
  use<Array>(warploom::gemm(a<Array>(), a<Array>(), a<GemmOptions>()));
  use(GemvOptions{.y = a<Array>(), .alpha = a<Scalar>(), .beta = a<Scalar>(), .out = a<Array>()});
  use(GemvOptions{a<Array>(), a<Scalar>(), a<Scalar>(), a<Array>()});
  use<Array>(warploom::gemv(a<Array>(), a<Array>()));
  use<Array>(warploom::gemv(a<Array>(), a<Array>(), a<GemvOptions>()));
  use<Array>(warploom::dot(a<Array>(), a<Array>()));
  use<Array>(warploom::dot(a<Array>(), a<Array>(), a<OutOptions>()));
  use(VecdotOptions{.axis = a<int>(), .out = a<Array>()});
  use(VecdotOptions{a<int>(), a<Array>()});
  use<Array>(warploom::vecdot(a<Array>(), a<Array>()));
  use<Array>(warploom::vecdot(a<Array>(), a<Array>(), a<VecdotOptions>()));
}

void use_conv_hpp() {
  use<std::int64_t>(a<Size2d>().height);
  use<std::int64_t>(a<Size2d>().width);
  use(Size2d());
  use(Size2d(a<std::int64_t>()));
  use(Size2d(a<std::int64_t>(), a<std::int64_t>()));
  use<std::int64_t>(an<const Size2d&>().operator[](a<int>()));
  use(an<Size2d&&>().operator[](a<int>()));
  use(an<const Size2d&>() < an<const Size2d&>());
  static_assert(numbered(Padding::valid, Padding::same));
  use(ConvOptions<Size2d>{.bias = a<Array>(),
                          .stride = a<Size2d>(),
                          .padding = a<ConvPadding<Size2d>>(),
                          .dilation = a<Size2d>(),
                          .groups = a<std::int64_t>(),
                          .precision = a<Precision>(),
                          .out = a<Array>()});
  use(ConvOptions<Size2d>{a<Array>(), a<Size2d>(), a<ConvPadding<Size2d>>(), a<Size2d>(), a<std::int64_t>(),
                          a<Precision>(), a<Array>()});
  use(sizeof(Conv1dOptions));
  use(sizeof(Conv2dOptions));
  use<Array>(warploom::conv1d(a<Array>(), a<Array>()));
  use<Array>(warploom::conv1d(a<Array>(), a<Array>(), a<Conv1dOptions>()));
  use<Array>(warploom::conv2d(a<Array>(), a<Array>()));
  use<Array>(warploom::conv2d(a<Array>(), a<Array>(), a<Conv2dOptions>()));
  use(ConvTransposeOptions<Size2d>{.bias = a<Array>(),
                                   .stride = a<Size2d>(),
                                   .padding = a<Size2d>(),
                                   .output_padding = a<Size2d>(),
                                   .groups = a<std::int64_t>(),
                                   .dilation = a<Size2d>(),
                                   .precision = a<Precision>(),
                                   .out = a<Array>()});
  use(ConvTransposeOptions<Size2d>{a<Array>(), a<Size2d>(), a<Size2d>(), a<Size2d>(), a<std::int64_t>(), a<Size2d>(),
                                   a<Precision>(), a<Array>()});
  use(sizeof(ConvTranspose1dOptions));
  use(sizeof(ConvTranspose2dOptions));
  use<Array>(warploom::conv_transpose1d(a<Array>(), a<Array>()));
  use<Array>(warploom::conv_transpose1d(a<Array>(), a<Array>(), a<ConvTranspose1dOptions>()));
  use<Array>(warploom::conv_transpose2d(a<Array>(), a<Array>()));
  use<Array>(warploom::conv_transpose2d(a<Array>(), a<Array>(), a<ConvTranspose2dOptions>()));
  use(ConvBackwardOptions<Size2d>{.stride = a<Size2d>(),
                                  .padding = a<ConvPadding<Size2d>>(),
                                  .dilation = a<Size2d>(),
                                  .groups = a<std::int64_t>(),
                                  .precision = a<Precision>(),
                                  .out = a<Array>()});
  use(ConvBackwardOptions<Size2d>{a<Size2d>(), a<ConvPadding<Size2d>>(), a<Size2d>(), a<std::int64_t>(), a<Precision>(),
                                  a<Array>()});
  use(sizeof(Conv1dBackwardOptions));
  use(sizeof(Conv2dBackwardOptions));
  use<Array>(warploom::conv1d_backward_input(a<Array>(), a<Array>(), a<Shape>()));
  use<Array>(warploom::conv1d_backward_input(a<Array>(), a<Array>(), a<Shape>(), a<Conv1dBackwardOptions>()));
  use<Array>(warploom::conv2d_backward_input(a<Array>(), a<Array>(), a<Shape>()));
  use<Array>(warploom::conv2d_backward_input(a<Array>(), a<Array>(), a<Shape>(), a<Conv2dBackwardOptions>()));
  use<Array>(warploom::conv1d_backward_weight(a<Array>(), a<Array>(), a<Shape>()));
  use<Array>(warploom::conv1d_backward_weight(a<Array>(), a<Array>(), a<Shape>(), a<Conv1dBackwardOptions>()));
  use<Array>(warploom::conv2d_backward_weight(a<Array>(), a<Array>(), a<Shape>()));
  use<Array>(warploom::conv2d_backward_weight(a<Array>(), a<Array>(), a<Shape>(), a<Conv2dBackwardOptions>()));
}

void use_copy_hpp() {
  use<Array>(warploom::copy(a<Array>()));
  use<Array>(warploom::copy(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::fill(a<Array>(), a<Scalar>()));
}

void use_creation_hpp() {
  use<Array>(warploom::zeros(a<Shape>()));
  use<Array>(warploom::zeros(a<Shape>(), a<CreationOptions>()));
  use<Array>(warploom::ones(a<Shape>()));
  use<Array>(warploom::ones(a<Shape>(), a<CreationOptions>()));
  use<Array>(warploom::full(a<Shape>(), a<Scalar>()));
  use<Array>(warploom::full(a<Shape>(), a<Scalar>(), a<CreationOptions>()));
  use<Array>(warploom::zeros_like(a<Array>()));
  use<Array>(warploom::zeros_like(a<Array>(), a<CreationOptions>()));
  use<Array>(warploom::ones_like(a<Array>()));
  use<Array>(warploom::ones_like(a<Array>(), a<CreationOptions>()));
  use<Array>(warploom::full_like(a<Array>(), a<Scalar>()));
  use<Array>(warploom::full_like(a<Array>(), a<Scalar>(), a<CreationOptions>()));
  use<Array>(warploom::arange(a<Scalar>()));
  use<Array>(warploom::arange(a<Scalar>(), a<CreationOptions>()));
  use<Array>(warploom::arange(a<Scalar>(), a<Scalar>()));
  use<Array>(warploom::arange(a<Scalar>(), a<Scalar>(), a<CreationOptions>()));
  use<Array>(warploom::arange(a<Scalar>(), a<Scalar>(), a<Scalar>()));
  use<Array>(warploom::arange(a<Scalar>(), a<Scalar>(), a<Scalar>(), a<CreationOptions>()));
  use(LinspaceOptions{.dtype = a<std::optional<DType>>(), .device = a<OptionalDevice>(), .endpoint = a<bool>()});
  use(LinspaceOptions{a<std::optional<DType>>(), a<OptionalDevice>(), a<bool>()});
  use<Array>(warploom::linspace(a<Scalar>(), a<Scalar>(), a<std::int64_t>()));
  use<Array>(warploom::linspace(a<Scalar>(), a<Scalar>(), a<std::int64_t>(), a<LinspaceOptions>()));
  use(EyeOptions{.n_cols = a<std::optional<std::int64_t>>(),
                 .k = a<std::int64_t>(),
                 .dtype = a<std::optional<DType>>(),
                 .device = a<OptionalDevice>()});
  use(EyeOptions{a<std::optional<std::int64_t>>(), a<std::int64_t>(), a<std::optional<DType>>(), a<OptionalDevice>()});
  use<Array>(warploom::eye(a<std::int64_t>()));
  use<Array>(warploom::eye(a<std::int64_t>(), a<EyeOptions>()));
}

void use_operand_hpp() {
  use(Operand(a<Array>()));
  use(Operand(a<Scalar>()));
  use<bool>(an<const Operand&>().is_array());
  use<Array>(an<const Operand&>().array());
  use<Scalar>(an<const Operand&>().number());
}

void use_elementwise_hpp() {
  use<Array>(warploom::elementwise(a<std::string_view>(), a<std::initializer_list<Operand>>()));
  use<Array>(warploom::elementwise(a<std::string_view>(), a<std::initializer_list<Operand>>(), a<OutOptions>(),
                                   a<std::string_view>()));
  use<Array>(warploom::add(a<Operand>(), a<Operand>()));
  use<Array>(warploom::add(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::subtract(a<Operand>(), a<Operand>()));
  use<Array>(warploom::subtract(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::multiply(a<Operand>(), a<Operand>()));
  use<Array>(warploom::multiply(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::divide(a<Operand>(), a<Operand>()));
  use<Array>(warploom::divide(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::floor_divide(a<Operand>(), a<Operand>()));
  use<Array>(warploom::floor_divide(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::remainder(a<Operand>(), a<Operand>()));
  use<Array>(warploom::remainder(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::fmod(a<Operand>(), a<Operand>()));
  use<Array>(warploom::fmod(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::pow(a<Operand>(), a<Operand>()));
  use<Array>(warploom::pow(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::scale(a<Operand>(), a<Operand>()));
  use<Array>(warploom::scale(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::negative(a<Array>()));
  use<Array>(warploom::negative(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::positive(a<Array>()));
  use<Array>(warploom::positive(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::square(a<Array>()));
  use<Array>(warploom::square(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::reciprocal(a<Array>()));
  use<Array>(warploom::reciprocal(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::abs(a<Array>()));
  use<Array>(warploom::abs(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::sign(a<Array>()));
  use<Array>(warploom::sign(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::signbit(a<Array>()));
  use<Array>(warploom::signbit(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::floor(a<Array>()));
  use<Array>(warploom::floor(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::ceil(a<Array>()));
  use<Array>(warploom::ceil(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::trunc(a<Array>()));
  use<Array>(warploom::trunc(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::round(a<Array>()));
  use<Array>(warploom::round(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::copysign(a<Operand>(), a<Operand>()));
  use<Array>(warploom::copysign(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::axpy(a<Operand>(), a<Array>(), a<Array>()));
  use(ClipOptions{.min = a<std::optional<Operand>>(), .max = a<std::optional<Operand>>(), .out = a<Array>()});
  use(ClipOptions{a<std::optional<Operand>>(), a<std::optional<Operand>>(), a<Array>()});
  use<Array>(warploom::maximum(a<Operand>(), a<Operand>()));
  use<Array>(warploom::maximum(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::minimum(a<Operand>(), a<Operand>()));
  use<Array>(warploom::minimum(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::clip(a<Array>(), a<ClipOptions>()));
  use<Array>(warploom::clip(a<Array>(), a<Operand>(), a<Operand>()));
  use<Array>(warploom::clip(a<Array>(), a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::where(a<Array>(), a<Operand>(), a<Operand>()));
  use<Array>(warploom::where(a<Array>(), a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::isnan(a<Array>()));
  use<Array>(warploom::isnan(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::isinf(a<Array>()));
  use<Array>(warploom::isinf(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::isfinite(a<Array>()));
  use<Array>(warploom::isfinite(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::equal(a<Operand>(), a<Operand>()));
  use<Array>(warploom::equal(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::not_equal(a<Operand>(), a<Operand>()));
  use<Array>(warploom::not_equal(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::less(a<Operand>(), a<Operand>()));
  use<Array>(warploom::less(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::less_equal(a<Operand>(), a<Operand>()));
  use<Array>(warploom::less_equal(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::greater(a<Operand>(), a<Operand>()));
  use<Array>(warploom::greater(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::greater_equal(a<Operand>(), a<Operand>()));
  use<Array>(warploom::greater_equal(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::logical_and(a<Operand>(), a<Operand>()));
  use<Array>(warploom::logical_and(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::logical_or(a<Operand>(), a<Operand>()));
  use<Array>(warploom::logical_or(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::logical_xor(a<Operand>(), a<Operand>()));
  use<Array>(warploom::logical_xor(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::logical_not(a<Array>()));
  use<Array>(warploom::logical_not(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::bitwise_and(a<Operand>(), a<Operand>()));
  use<Array>(warploom::bitwise_and(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::bitwise_or(a<Operand>(), a<Operand>()));
  use<Array>(warploom::bitwise_or(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::bitwise_xor(a<Operand>(), a<Operand>()));
  use<Array>(warploom::bitwise_xor(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::bitwise_invert(a<Array>()));
  use<Array>(warploom::bitwise_invert(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::bitwise_left_shift(a<Operand>(), a<Operand>()));
  use<Array>(warploom::bitwise_left_shift(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::bitwise_right_shift(a<Operand>(), a<Operand>()));
  use<Array>(warploom::bitwise_right_shift(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::sqrt(a<Array>()));
  use<Array>(warploom::sqrt(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::rsqrt(a<Array>()));
  use<Array>(warploom::rsqrt(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::exp(a<Array>()));
  use<Array>(warploom::exp(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::exp2(a<Array>()));
  use<Array>(warploom::exp2(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::expm1(a<Array>()));
  use<Array>(warploom::expm1(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::log(a<Array>()));
  use<Array>(warploom::log(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::log2(a<Array>()));
  use<Array>(warploom::log2(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::log10(a<Array>()));
  use<Array>(warploom::log10(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::log1p(a<Array>()));
  use<Array>(warploom::log1p(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::sin(a<Array>()));
  use<Array>(warploom::sin(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::cos(a<Array>()));
  use<Array>(warploom::cos(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::tan(a<Array>()));
  use<Array>(warploom::tan(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::asin(a<Array>()));
  use<Array>(warploom::asin(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::acos(a<Array>()));
  use<Array>(warploom::acos(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::atan(a<Array>()));
  use<Array>(warploom::atan(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::sinh(a<Array>()));
  use<Array>(warploom::sinh(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::cosh(a<Array>()));
  use<Array>(warploom::cosh(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::tanh(a<Array>()));
  use<Array>(warploom::tanh(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::erf(a<Array>()));
  use<Array>(warploom::erf(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::erfc(a<Array>()));
  use<Array>(warploom::erfc(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::atan2(a<Operand>(), a<Operand>()));
  use<Array>(warploom::atan2(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::hypot(a<Operand>(), a<Operand>()));
  use<Array>(warploom::hypot(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::logaddexp(a<Operand>(), a<Operand>()));
  use<Array>(warploom::logaddexp(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::real(a<Array>()));
  use<Array>(warploom::real(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::imag(a<Array>()));
  use<Array>(warploom::imag(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::conj(a<Array>()));
  use<Array>(warploom::conj(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::angle(a<Array>()));
  use<Array>(warploom::angle(a<Array>(), a<OutOptions>()));
  use(GeluOptions{.approximate = a<std::string>(), .out = a<Array>()});
  use(GeluOptions{a<std::string>(), a<Array>()});
  use<Array>(warploom::relu(a<Array>()));
  use<Array>(warploom::relu(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::sigmoid(a<Array>()));
  use<Array>(warploom::sigmoid(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::swish(a<Array>()));
  use<Array>(warploom::swish(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::softplus(a<Array>()));
  use<Array>(warploom::softplus(a<Array>(), a<OutOptions>()));
  use<Array>(warploom::gelu(a<Array>()));
  use<Array>(warploom::gelu(a<Array>(), a<GeluOptions>()));
  use<Array>(warploom::relu_backward(a<Operand>(), a<Operand>()));
  use<Array>(warploom::relu_backward(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::swish_backward(a<Operand>(), a<Operand>()));
  use<Array>(warploom::swish_backward(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::sigmoid_backward(a<Operand>(), a<Operand>()));
  use<Array>(warploom::sigmoid_backward(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::tanh_backward(a<Operand>(), a<Operand>()));
  use<Array>(warploom::tanh_backward(a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(warploom::gelu_backward(a<Operand>(), a<Operand>()));
  use<Array>(warploom::gelu_backward(a<Operand>(), a<Operand>(), a<GeluOptions>()));
  use<Array>(warploom::operator+(a<Operand>(), a<Operand>()));
  use<Array>(warploom::operator-(a<Operand>(), a<Operand>()));
  use<Array>(warploom::operator*(a<Operand>(), a<Operand>()));
  use<Array>(warploom::operator/(a<Operand>(), a<Operand>()));
  use<Array>(warploom::operator%(a<Operand>(), a<Operand>()));
  use<Array>(warploom::operator&(a<Operand>(), a<Operand>()));
  use<Array>(warploom::operator|(a<Operand>(), a<Operand>()));
  use<Array>(warploom::operator^(a<Operand>(), a<Operand>()));
  use<Array>(warploom::operator<<(a<Operand>(), a<Operand>()));
  use<Array>(warploom::operator>>(a<Operand>(), a<Operand>()));
  use<Array>(warploom::operator==(a<Operand>(), a<Operand>()));
  use<Array>(warploom::operator!=(a<Operand>(), a<Operand>()));
  use<Array>(warploom::operator<(a<Operand>(), a<Operand>()));
  use<Array>(warploom::operator<=(a<Operand>(), a<Operand>()));
  use<Array>(warploom::operator>(a<Operand>(), a<Operand>()));
  use<Array>(warploom::operator>=(a<Operand>(), a<Operand>()));
  use<Array>(warploom::operator+(a<Array>()));
  use<Array>(warploom::operator-(a<Array>()));
  use<Array>(warploom::operator~(a<Array>()));
  use<Array>(warploom::operator!(a<Array>()));
  use<Array>(warploom::operator+=(a<Array>(), a<Operand>()));
  use<Array>(warploom::operator-=(a<Array>(), a<Operand>()));
  use<Array>(warploom::operator*=(a<Array>(), a<Operand>()));
  use<Array>(warploom::operator/=(a<Array>(), a<Operand>()));
  use<Array>(warploom::operator%=(a<Array>(), a<Operand>()));
  use<Array>(warploom::operator&=(a<Array>(), a<Operand>()));
  use<Array>(warploom::operator|=(a<Array>(), a<Operand>()));
  use<Array>(warploom::operator^=(a<Array>(), a<Operand>()));
  use<Array>(warploom::operator<<=(a<Array>(), a<Operand>()));
  use<Array>(warploom::operator>>=(a<Array>(), a<Operand>()));
}

void use_reduce_hpp() {
  use(ReducedAxes());
  use(ReducedAxes(a<std::int64_t>()));
  use(ReducedAxes(a<std::initializer_list<std::int64_t>>()));
  use(ReducedAxes(a<Dims>()));
  use<std::optional<Dims>>(an<const ReducedAxes&>().listed());
  use(ReduceOptions{.axis = a<ReducedAxes>(), .keepdims = a<bool>(), .out = a<Array>()});
  use(ReduceOptions{a<ReducedAxes>(), a<bool>(), a<Array>()});
  use(VarianceOptions{.axis = a<ReducedAxes>(), .keepdims = a<bool>(), .correction = a<double>(), .out = a<Array>()});
  use(VarianceOptions{a<ReducedAxes>(), a<bool>(), a<double>(), a<Array>()});
  use(NormOptions{.axis = a<ReducedAxes>(), .keepdims = a<bool>(), .ord = a<double>(), .out = a<Array>()});
  use(NormOptions{a<ReducedAxes>(), a<bool>(), a<double>(), a<Array>()});
  use<Array>(warploom::sum(a<Array>()));
  use<Array>(warploom::sum(a<Array>(), a<ReduceOptions>()));
  use<Array>(warploom::mean(a<Array>()));
  use<Array>(warploom::mean(a<Array>(), a<ReduceOptions>()));
  use<Array>(warploom::min(a<Array>()));
  use<Array>(warploom::min(a<Array>(), a<ReduceOptions>()));
  use<Array>(warploom::max(a<Array>()));
  use<Array>(warploom::max(a<Array>(), a<ReduceOptions>()));
  use<Array>(warploom::argmin(a<Array>()));
  use<Array>(warploom::argmin(a<Array>(), a<ReduceOptions>()));
  use<Array>(warploom::argmax(a<Array>()));
  use<Array>(warploom::argmax(a<Array>(), a<ReduceOptions>()));
  use<Array>(warploom::any(a<Array>()));
  use<Array>(warploom::any(a<Array>(), a<ReduceOptions>()));
  use<Array>(warploom::all(a<Array>()));
  use<Array>(warploom::all(a<Array>(), a<ReduceOptions>()));
  use<Array>(warploom::logsumexp(a<Array>()));
  use<Array>(warploom::logsumexp(a<Array>(), a<ReduceOptions>()));
  use<Array>(warploom::var(a<Array>()));
  use<Array>(warploom::var(a<Array>(), a<VarianceOptions>()));
  use<Array>(warploom::std(a<Array>()));
  use<Array>(warploom::std(a<Array>(), a<VarianceOptions>()));
  use<Array>(warploom::norm(a<Array>()));
  use<Array>(warploom::norm(a<Array>(), a<NormOptions>()));
}

void use_fuse_hpp() {
  use(Reduced{.element = a<Expr>(),
              .op = a<std::string>(),
              .axis = a<ReducedAxes>(),
              .keepdims = a<bool>(),
              .correction = a<double>(),
              .ord = a<double>()});
  use(Reduced{a<Expr>(), a<std::string>(), a<ReducedAxes>(), a<bool>(), a<double>(), a<double>()});
  use<Reduced>(warploom::sum(a<Expr>()));
  use<Reduced>(warploom::sum(a<Expr>(), a<ReduceOptions>()));
  use<Reduced>(warploom::mean(a<Expr>()));
  use<Reduced>(warploom::mean(a<Expr>(), a<ReduceOptions>()));
  use<Reduced>(warploom::min(a<Expr>()));
  use<Reduced>(warploom::min(a<Expr>(), a<ReduceOptions>()));
  use<Reduced>(warploom::max(a<Expr>()));
  use<Reduced>(warploom::max(a<Expr>(), a<ReduceOptions>()));
  use<Reduced>(warploom::argmin(a<Expr>()));
  use<Reduced>(warploom::argmin(a<Expr>(), a<ReduceOptions>()));
  use<Reduced>(warploom::argmax(a<Expr>()));
  use<Reduced>(warploom::argmax(a<Expr>(), a<ReduceOptions>()));
  use<Reduced>(warploom::any(a<Expr>()));
  use<Reduced>(warploom::any(a<Expr>(), a<ReduceOptions>()));
  use<Reduced>(warploom::all(a<Expr>()));
  use<Reduced>(warploom::all(a<Expr>(), a<ReduceOptions>()));
  use<Reduced>(warploom::logsumexp(a<Expr>()));
  use<Reduced>(warploom::logsumexp(a<Expr>(), a<ReduceOptions>()));
  use<Reduced>(warploom::var(a<Expr>()));
  use<Reduced>(warploom::var(a<Expr>(), a<VarianceOptions>()));
  use<Reduced>(warploom::std(a<Expr>()));
  use<Reduced>(warploom::std(a<Expr>(), a<VarianceOptions>()));
  use<Reduced>(warploom::norm(a<Expr>()));
  use<Reduced>(warploom::norm(a<Expr>(), a<NormOptions>()));
  use(FusedTraces::Returned{.elements = a<std::vector<Expr>>(), .reduction = a<std::optional<Reduced>>()});
  use(FusedTraces::Returned{a<std::vector<Expr>>(), a<std::optional<Reduced>>()});
  use(sizeof(FusedTraces::Definition));
  use(FusedTraces(a<std::string>()));
  use<std::vector<Array>>(an<const FusedTraces&>().call(a<FusedTraces::Definition>(), a<std::span<const Operand>>()));
  use<std::vector<Array>>(an<const FusedTraces&>().call(a<FusedTraces::Definition>(), a<std::span<const Operand>>(),
                                                        a<std::span<const Array>>()));
}

void use_safetensors_hpp() {
  use(sizeof(NamedArrays));
  use<NamedArrays>(warploom::load_dict(a<std::string>()));
  use<NamedArrays>(warploom::load_dict(a<std::string>(), a<OptionalDevice>()));
  warploom::save_dict(a<std::string>(), a<NamedArrays>());
}

void use_io_hpp() {
  use<Array>(warploom::load(a<std::string>()));
  use<Array>(warploom::load(a<std::string>(), a<OptionalDevice>()));
  warploom::save(a<std::string>(), a<Array>());
}

void use_manipulation_hpp() {
  use(ConcatOptions{.axis = a<std::optional<int>>(), .out = a<Array>()});
  use(ConcatOptions{a<std::optional<int>>(), a<Array>()});
  use<Array>(warploom::concat(a<std::vector<Array>>()));
  use<Array>(warploom::concat(a<std::vector<Array>>(), a<ConcatOptions>()));
  use(StackOptions{.axis = a<int>(), .out = a<Array>()});
  use(StackOptions{a<int>(), a<Array>()});
  use<Array>(warploom::stack(a<std::vector<Array>>()));
  use<Array>(warploom::stack(a<std::vector<Array>>(), a<StackOptions>()));
  use(PadOptions{.mode = a<std::string>(), .constant_values = a<Scalar>(), .out = a<Array>()});
  use(PadOptions{a<std::string>(), a<Scalar>(), a<Array>()});
  use<Array>(warploom::pad(a<Array>(), a<std::vector<std::int64_t>>()));
  use<Array>(warploom::pad(a<Array>(), a<std::vector<std::int64_t>>(), a<PadOptions>()));
  use(TakeOptions{.axis = a<std::optional<int>>(), .out = a<Array>()});
  use(TakeOptions{a<std::optional<int>>(), a<Array>()});
  use<Array>(warploom::take(a<Array>(), a<Array>()));
  use<Array>(warploom::take(a<Array>(), a<Array>(), a<TakeOptions>()));
  use(TakeAlongAxisOptions{.axis = a<int>(), .out = a<Array>()});
  use(TakeAlongAxisOptions{a<int>(), a<Array>()});
  use<Array>(warploom::take_along_axis(a<Array>(), a<Array>()));
  use<Array>(warploom::take_along_axis(a<Array>(), a<Array>(), a<TakeAlongAxisOptions>()));
  use(PutOptions{.axis = a<std::optional<int>>()});
  use<Array>(warploom::put(a<Array>(), a<Array>(), a<Operand>()));
  use<Array>(warploom::put(a<Array>(), a<Array>(), a<Operand>(), a<PutOptions>()));
}

void use_ode_hpp() {
  use<Array>(warploom::interp(a<Array>(), a<Array>(), a<Array>()));
  use<Array>(warploom::interp(a<Array>(), a<Array>(), a<Array>(), a<OutOptions>()));
  use<Expr>(warploom::interp(a<Expr>(), a<Array>(), a<Array>()));
}

void use_plan_hpp() {
  use(PlanChoice{.name = a<std::string>(), .value = a<std::string>(), .candidates = a<std::vector<std::string>>()});
  use(PlanChoice{a<std::string>(), a<std::string>(), a<std::vector<std::string>>()});
  use(PlannedArgument{.name = a<std::string>(),
                      .kind = a<PlannedArgument::Kind>(),
                      .dtype = a<DType>(),
                      .value = a<Scalar>(),
                      .shape = a<Shape>(),
                      .strides = a<Strides>(),
                      .buffer = a<std::uintptr_t>(),
                      .offset = a<std::int64_t>()});
  use(PlannedArgument{a<std::string>(), a<PlannedArgument::Kind>(), a<DType>(), a<Scalar>(), a<Shape>(), a<Strides>(),
                      a<std::uintptr_t>(), a<std::int64_t>()});
  static_assert(numbered(PlannedArgument::Kind::input, PlannedArgument::Kind::output, PlannedArgument::Kind::number,
                         PlannedArgument::Kind::tensor_map));
  use(PlannedLaunch{.kernel = a<std::string>(),
                    .workgroups = a<std::int64_t>(),
                    .workgroup_size = a<int>(),
                    .cluster_size = a<int>(),
                    .shared_bytes = a<int>(),
                    .source = a<std::string>(),
                    .arguments = a<std::vector<PlannedArgument>>()});
  use(PlannedLaunch{a<std::string>(), a<std::int64_t>(), a<int>(), a<int>(), a<int>(), a<std::string>(),
                    a<std::vector<PlannedArgument>>()});
  use(Plan{.choices = a<std::vector<PlanChoice>>(), .launches = a<std::vector<PlannedLaunch>>()});
  use(Plan{a<std::vector<PlanChoice>>(), a<std::vector<PlannedLaunch>>()});
  use<Plan>(warploom::observe_plan(a<std::function<void()>>()));
  use(sizeof(ForcedPlan::Choices));
  use(ForcedPlan(a<ForcedPlan::Choices>()));
  use<Device>(warploom::offline_device(a<std::string_view>()));
  use<std::string>(warploom::compile_offline(a<Device>(), a<std::string>()));
}

void use_pool_hpp() {
  use(MaxPoolOptions<Size2d>{.stride = a<std::optional<Size2d>>(),
                             .padding = a<Size2d>(),
                             .ceil_mode = a<bool>(),
                             .dilation = a<Size2d>(),
                             .out = a<Array>()});
  use(MaxPoolOptions<Size2d>{a<std::optional<Size2d>>(), a<Size2d>(), a<bool>(), a<Size2d>(), a<Array>()});
  use(sizeof(MaxPool1dOptions));
  use(sizeof(MaxPool2dOptions));
  use(AvgPoolOptions<Size2d>{.stride = a<std::optional<Size2d>>(),
                             .padding = a<Size2d>(),
                             .ceil_mode = a<bool>(),
                             .count_include_pad = a<bool>(),
                             .out = a<Array>()});
  use(AvgPoolOptions<Size2d>{a<std::optional<Size2d>>(), a<Size2d>(), a<bool>(), a<bool>(), a<Array>()});
  use(sizeof(AvgPool1dOptions));
  use(sizeof(AvgPool2dOptions));
  use<Array>(warploom::max_pool1d(a<Array>(), a<std::int64_t>()));
  use<Array>(warploom::max_pool1d(a<Array>(), a<std::int64_t>(), a<MaxPool1dOptions>()));
  use<Array>(warploom::max_pool2d(a<Array>(), a<Size2d>()));
  use<Array>(warploom::max_pool2d(a<Array>(), a<Size2d>(), a<MaxPool2dOptions>()));
  use<Array>(warploom::avg_pool1d(a<Array>(), a<std::int64_t>()));
  use<Array>(warploom::avg_pool1d(a<Array>(), a<std::int64_t>(), a<AvgPool1dOptions>()));
  use<Array>(warploom::avg_pool2d(a<Array>(), a<Size2d>()));
  use<Array>(warploom::avg_pool2d(a<Array>(), a<Size2d>(), a<AvgPool2dOptions>()));
  use<Array>(warploom::max_pool1d_backward(a<Array>(), a<Array>(), a<std::int64_t>()));
  use<Array>(warploom::max_pool1d_backward(a<Array>(), a<Array>(), a<std::int64_t>(), a<MaxPool1dOptions>()));
  use<Array>(warploom::max_pool2d_backward(a<Array>(), a<Array>(), a<Size2d>()));
  use<Array>(warploom::max_pool2d_backward(a<Array>(), a<Array>(), a<Size2d>(), a<MaxPool2dOptions>()));
  use<Array>(warploom::avg_pool1d_backward(a<Array>(), a<Array>(), a<std::int64_t>()));
  use<Array>(warploom::avg_pool1d_backward(a<Array>(), a<Array>(), a<std::int64_t>(), a<AvgPool1dOptions>()));
  use<Array>(warploom::avg_pool2d_backward(a<Array>(), a<Array>(), a<Size2d>()));
  use<Array>(warploom::avg_pool2d_backward(a<Array>(), a<Array>(), a<Size2d>(), a<AvgPool2dOptions>()));
}

void use_print_hpp() { use<std::string>(warploom::to_string(a<Array>())); }

void use_search_hpp() {
  use(TopkOptions{.axis = a<int>(), .largest = a<bool>()});
  use(TopkOptions{a<int>(), a<bool>()});
  use(Topk{.values = a<Array>(), .indices = a<Array>()});
  use(Topk{a<Array>(), a<Array>()});
  use<Topk>(warploom::topk(a<Array>(), a<std::int64_t>()));
  use<Topk>(warploom::topk(a<Array>(), a<std::int64_t>(), a<TopkOptions>()));
}

void use_softmax_hpp() {
  use(SoftmaxOptions{.axis = a<int>(), .out = a<Array>()});
  use(SoftmaxOptions{a<int>(), a<Array>()});
  use<Array>(warploom::softmax(a<Array>()));
  use<Array>(warploom::softmax(a<Array>(), a<SoftmaxOptions>()));
  use<Array>(warploom::log_softmax(a<Array>()));
  use<Array>(warploom::log_softmax(a<Array>(), a<SoftmaxOptions>()));
  use<Array>(warploom::softmax_backward(a<Array>(), a<Array>()));
  use<Array>(warploom::softmax_backward(a<Array>(), a<Array>(), a<SoftmaxOptions>()));
  use(CrossEntropyOptions{
      .reduction = a<std::string>(), .ignore_index = a<std::int64_t>(), .axis = a<std::optional<int>>()});
  use(CrossEntropyOptions{a<std::string>(), a<std::int64_t>(), a<std::optional<int>>()});
  use(CrossEntropyResult{.loss = a<Array>(), .grad = a<Array>()});
  use(CrossEntropyResult{a<Array>(), a<Array>()});
  use<CrossEntropyResult>(warploom::cross_entropy(a<Array>(), a<Array>()));
  use<CrossEntropyResult>(warploom::cross_entropy(a<Array>(), a<Array>(), a<CrossEntropyOptions>()));
}

void use_source_kernel_hpp() {
  use(SourceKernelOptions{.workgroup_size = a<int>(), .dtype = a<DType>()});
  use(SourceKernelOptions{a<int>(), a<DType>()});
  use(sizeof(SourceKernel::Sources));
  use(SourceKernel(a<std::string>(), a<SourceKernel::Sources>()));
  use(SourceKernel(a<std::string>(), a<SourceKernel::Sources>(), a<SourceKernelOptions>()));
  use<std::string>(an<const SourceKernel&>().name());
  use<SourceKernelOptions>(an<const SourceKernel&>().options());
  use<bool>(an<const SourceKernel&>().supports(a<Device>()));
  an<const SourceKernel&>().launch(a<std::int64_t>(), a<std::vector<Array>>(), a<std::vector<Array>>());
  an<const SourceKernel&>().launch(a<std::int64_t>(), a<std::vector<Array>>(), a<std::vector<Array>>(),
                                   a<std::vector<Scalar>>());
  use<Array>(an<const SourceKernel&>().operator()(a<std::vector<Operand>>()));
  use<registry::Definition>(an<const SourceKernel&>().as_op());
  use<registry::Definition>(an<const SourceKernel&>().as_op(a<std::string>()));
  use<registry::Variant>(an<const SourceKernel&>().as_variant(a<std::string>()));
}

void use_specialize_hpp() {
  use<Plan>(warploom::explain(a<std::function<void()>>()));
  use<std::string>(warploom::to_string(a<Plan>()));
}

void use_tune_hpp() {
  use(TuneOptions{.seconds = a<double>(), .store = a<bool>(), .progress = a<std::function<void(std::string_view)>>()});
  use(TuneOptions{a<double>(), a<bool>(), a<std::function<void(std::string_view)>>()});
  use(TuneResult{.call = a<std::string>(),
                 .choices = a<ForcedPlan::Choices>(),
                 .default_seconds = a<double>(),
                 .tuned_seconds = a<double>(),
                 .plans_tried = a<int>(),
                 .dropped = a<std::vector<std::string>>()});
  use(TuneResult{a<std::string>(), a<ForcedPlan::Choices>(), a<double>(), a<double>(), a<int>(),
                 a<std::vector<std::string>>()});
  use<TuneResult>(warploom::tune(a<registry::Op>()));
  use<TuneResult>(warploom::tune(a<registry::Op>(), a<registry::Problem>(), a<TuneOptions>()));
  use(CheckResult{.call = a<std::string>(), .error = a<double>(), .tolerance = a<double>()});
  use(CheckResult{a<std::string>(), a<double>(), a<double>()});
  use<bool>(an<const CheckResult&>().passed());
  use<CheckResult>(warploom::check(a<registry::Op>()));
  use<CheckResult>(warploom::check(a<registry::Op>(), a<registry::Problem>()));
  use(BenchResult{
      .call = a<std::string>(), .seconds = a<double>(), .bytes = a<std::int64_t>(), .operations = a<double>()});
  use(BenchResult{a<std::string>(), a<double>(), a<std::int64_t>(), a<double>()});
  use<BenchResult>(warploom::bench(a<registry::Op>()));
  use<BenchResult>(warploom::bench(a<registry::Op>(), a<registry::Problem>()));
  use(DeviceRates{.bytes_per_second = a<double>(), .operations_per_second = a<double>()});
  use(DeviceRates{a<double>(), a<double>()});
  use<DeviceRates>(warploom::measure_rates());
  use<DeviceRates>(warploom::measure_rates(a<OptionalDevice>()));
  use(CacheInfo{.directory = a<std::string>(),
                .kernels = a<std::int64_t>(),
                .kernel_bytes = a<std::int64_t>(),
                .tuning_files = a<std::vector<std::string>>()});
  use(CacheInfo{a<std::string>(), a<std::int64_t>(), a<std::int64_t>(), a<std::vector<std::string>>()});
  use<CacheInfo>(warploom::cache_info());
  warploom::clear_kernel_cache();
  warploom::clear_tuning();
}

void use_views_hpp() {
  use<Array>(warploom::reshape(a<Array>(), a<Shape>()));
  use<Array>(warploom::permute_dims(a<Array>(), a<Dims>()));
  use<Array>(warploom::moveaxis(a<Array>(), a<int>(), a<int>()));
  use<Array>(warploom::matrix_transpose(a<Array>()));
  use<Array>(warploom::broadcast_to(a<Array>(), a<Shape>()));
  use<Array>(warploom::expand_dims(a<Array>()));
  use<Array>(warploom::expand_dims(a<Array>(), a<int>()));
  use<Array>(warploom::squeeze(a<Array>()));
  use<Array>(warploom::squeeze(a<Array>(), a<int>()));
  use<Array>(warploom::squeeze(a<Array>(), a<Dims>()));
  use<Array>(warploom::flip(a<Array>()));
  use<Array>(warploom::flip(a<Array>(), a<int>()));
  use<Array>(warploom::flip(a<Array>(), a<Dims>()));
  use<Array>(warploom::sliding_window_view(a<Array>(), a<std::int64_t>()));
  use<Array>(warploom::sliding_window_view(a<Array>(), a<std::int64_t>(), a<int>()));
}

}  // namespace warploom

namespace warploom::dist {

void use_dist_hpp() {
  use(AllReduceOptions{.op = a<std::string>()});
  use(BroadcastOptions{.root = a<int>()});
  use(Group());
  use<int>(an<const Group&>().rank());
  use<int>(an<const Group&>().size());
  use<int>(an<const Group&>().local_rank());
  an<const Group&>().all_reduce(a<std::vector<Array>>());
  an<const Group&>().all_reduce(a<std::vector<Array>>(), a<AllReduceOptions>());
  an<const Group&>().broadcast(a<std::vector<Array>>());
  an<const Group&>().broadcast(a<std::vector<Array>>(), a<BroadcastOptions>());
  use<Array>(an<const Group&>().all_gather(a<Array>()));
  an<const Group&>().barrier();
  an<const Group&>().require_agreement(a<std::string_view>(), a<std::function<std::string()>>());
  use<Group>(dist::init());
}

}  // namespace warploom::dist

namespace warploom::fft {

void use_fft_hpp() {
  use(Options{.n = a<std::optional<std::int64_t>>(), .axis = a<int>(), .norm = a<std::string>(), .out = a<Array>()});
  use(Options{a<std::optional<std::int64_t>>(), a<int>(), a<std::string>(), a<Array>()});
  use<Array>(fft::fft(a<Array>()));
  use<Array>(fft::fft(a<Array>(), a<Options>()));
  use<Array>(fft::ifft(a<Array>()));
  use<Array>(fft::ifft(a<Array>(), a<Options>()));
  use<Array>(fft::rfft(a<Array>()));
  use<Array>(fft::rfft(a<Array>(), a<Options>()));
  use<Array>(fft::irfft(a<Array>()));
  use<Array>(fft::irfft(a<Array>(), a<Options>()));
  use(AxesOptions{
      .s = a<std::optional<Dims>>(), .axes = a<std::optional<Dims>>(), .norm = a<std::string>(), .out = a<Array>()});
  use(AxesOptions{a<std::optional<Dims>>(), a<std::optional<Dims>>(), a<std::string>(), a<Array>()});
  use<Array>(fft::fftn(a<Array>()));
  use<Array>(fft::fftn(a<Array>(), a<AxesOptions>()));
  use<Array>(fft::ifftn(a<Array>()));
  use<Array>(fft::ifftn(a<Array>(), a<AxesOptions>()));
  use<Array>(fft::rfftn(a<Array>()));
  use<Array>(fft::rfftn(a<Array>(), a<AxesOptions>()));
  use<Array>(fft::irfftn(a<Array>()));
  use<Array>(fft::irfftn(a<Array>(), a<AxesOptions>()));
  use<Array>(fft::fft2(a<Array>()));
  use<Array>(fft::fft2(a<Array>(), a<AxesOptions>()));
  use<Array>(fft::ifft2(a<Array>()));
  use<Array>(fft::ifft2(a<Array>(), a<AxesOptions>()));
  use<Array>(fft::rfft2(a<Array>()));
  use<Array>(fft::rfft2(a<Array>(), a<AxesOptions>()));
  use<Array>(fft::irfft2(a<Array>()));
  use<Array>(fft::irfft2(a<Array>(), a<AxesOptions>()));
  use(ShiftOptions{.axes = a<std::optional<Dims>>(), .out = a<Array>()});
  use(ShiftOptions{a<std::optional<Dims>>(), a<Array>()});
  use<Array>(fft::fftshift(a<Array>()));
  use<Array>(fft::fftshift(a<Array>(), a<ShiftOptions>()));
  use<Array>(fft::ifftshift(a<Array>()));
  use<Array>(fft::ifftshift(a<Array>(), a<ShiftOptions>()));
  use(FrequencyOptions{.d = a<double>(), .dtype = a<std::optional<DType>>(), .device = a<OptionalDevice>()});
  use(FrequencyOptions{a<double>(), a<std::optional<DType>>(), a<OptionalDevice>()});
  use<Array>(fft::fftfreq(a<std::int64_t>()));
  use<Array>(fft::fftfreq(a<std::int64_t>(), a<FrequencyOptions>()));
  use<Array>(fft::rfftfreq(a<std::int64_t>()));
  use<Array>(fft::rfftfreq(a<std::int64_t>(), a<FrequencyOptions>()));
  use(ConvolveOptions{.mode = a<std::string>(), .axis = a<int>(), .out = a<Array>()});
  use(ConvolveOptions{a<std::string>(), a<int>(), a<Array>()});
  use<Array>(fft::convolve(a<Array>(), a<Array>()));
  use<Array>(fft::convolve(a<Array>(), a<Array>(), a<ConvolveOptions>()));
  use<Array>(fft::correlate(a<Array>(), a<Array>()));
  use<Array>(fft::correlate(a<Array>(), a<Array>(), a<ConvolveOptions>()));
}

}  // namespace warploom::fft

namespace warploom::kernel {

void use_kernel_value_hpp() {
  use(Location{.file = a<const char*>(), .line = a<int>()});
  use(Location{a<const char*>(), a<int>()});
  use<Location>(Location::here());
  use<Location>(Location::here(a<const char*>(), a<int>()));
  use(sizeof(Exprs));
  use<Expr>(kernel::constant(a<Scalar>(), a<DType>()));
  use<Expr>(kernel::expect_dtype(a<Expr>(), a<DType>()));
  use<Expr>(kernel::expect_dtype(a<Expr>(), a<DType>(), a<Location>()));
  use<Expr>(kernel::widen(a<Expr>()));
  use<Expr>(kernel::bitcast(a<Expr>(), a<DType>()));
  use<Expr>(kernel::select(a<Expr>(), a<Expr>(), a<Expr>()));
  use<Expr>(kernel::min(a<Expr>(), a<Expr>()));
  use<Expr>(kernel::max(a<Expr>(), a<Expr>()));
  use<Expr>(kernel::fma(a<Expr>(), a<Expr>(), a<Expr>()));
  use<Expr>(kernel::multiply_high(a<Expr>(), a<Expr>()));
  use<Expr>(kernel::count_leading_zeros(a<Expr>()));
  use<Expr>(kernel::pack_halves(a<Expr>(), a<Expr>(), a<DType>()));
  use<Expr>(kernel::unpack_half(a<Expr>(), a<int>(), a<DType>()));
  use<Expr>(kernel::opaque(a<Expr>()));
  static_assert(numbered(Intrinsic::abs, Intrinsic::sqrt, Intrinsic::floor, Intrinsic::ceil, Intrinsic::trunc,
                         Intrinsic::round, Intrinsic::is_nan, Intrinsic::rsqrt, Intrinsic::exp, Intrinsic::exp2,
                         Intrinsic::expm1, Intrinsic::log, Intrinsic::log2, Intrinsic::log10, Intrinsic::log1p,
                         Intrinsic::sin, Intrinsic::cos, Intrinsic::tanh, Intrinsic::erf, Intrinsic::erfc,
                         Intrinsic::pow, Intrinsic::atan2, Intrinsic::fmod, Intrinsic::hypot));
  use<Expr>(kernel::intrinsic(a<Intrinsic>(), a<Expr>()));
  use<Expr>(kernel::intrinsic(a<Intrinsic>(), a<Expr>(), a<Expr>()));
}

void use_kernel_approximate_hpp() {
  use<Expr>(kernel::approximate_exp2(a<Expr>()));
  use<Expr>(kernel::approximate_reciprocal(a<Expr>()));
}

void use_kernel_collectives_hpp() {
  use(sizeof(Combine));
  use(sizeof(CombineAll));
  use(Team{.size = a<int>(), .stride = a<int>()});
  use(Team{a<int>(), a<int>()});
  use<Expr>(an<const Team&>().member());
  use<Expr>(an<const Team&>().index());
  use<Exprs>(kernel::team_reduce(a<Team>(), a<Exprs>(), a<CombineAll>()));
  use<Expr>(kernel::team_reduce(a<Team>(), a<Expr>(), a<Combine>()));
  use<Exprs>(kernel::team_reduce_each(a<Team>(), a<Exprs>(), a<Combine>()));
  use<Expr>(kernel::team_sum(a<Team>(), a<Expr>()));
  use<Exprs>(kernel::workgroup_reduce(a<Exprs>(), a<CombineAll>()));
  use<Expr>(kernel::workgroup_reduce(a<Expr>(), a<Combine>()));
  use<Expr>(kernel::workgroup_sum(a<Expr>()));
  use(Scan{.before = a<Expr>(), .total = a<Expr>()});
  use(Scan{a<Expr>(), a<Expr>()});
  use<Scan>(kernel::team_exclusive_scan(a<int>(), a<Expr>(), a<Expr>(), a<Combine>()));
  use<Scan>(kernel::workgroup_exclusive_scan(a<Expr>(), a<Expr>(), a<Combine>()));
  use<Scan>(kernel::workgroup_exclusive_sum(a<Expr>()));
  use<Expr>(kernel::tree_reduce(a<Exprs>(), a<Combine>()));
  use<Exprs>(kernel::tree_reduce(a<std::vector<Exprs>>(), a<CombineAll>()));
}

void use_kernel_control_hpp() {
  use<ConvertsToExpr>(an<const Variable&>());
  use(Variable(a<Expr>()));
  use(Variable(a<Expr>(), a<std::string_view>()));
  use<DType>(an<const Variable&>().dtype());
  use<Expr>(an<const Variable&>().get());
  an<const Variable&>().operator=(a<Expr>());
  an<const Variable&>().operator=(an<const Variable&>());
  an<const Variable&>().operator+=(a<Expr>());
  an<const Variable&>().operator-=(a<Expr>());
  an<const Variable&>().operator*=(a<Expr>());
  use(sizeof(Vars));
  use<Vars>(kernel::make_vars(a<int>(), a<Expr>()));
  use<Vars>(kernel::make_vars(a<int>(), a<Expr>(), a<std::string_view>()));
  use<Exprs>(kernel::read(an<const Vars&>()));
  use(sizeof(Body));
  an<Otherwise&&>().otherwise(a<Body>());
  an<Otherwise&&>().otherwise(a<Body>(), a<Location>());
  use<Otherwise>(kernel::when(a<Expr>(), a<Body>()));
  use<Otherwise>(kernel::when(a<Expr>(), a<Body>(), a<Location>()));
  use(LoopOptions{.unroll = a<int>()});
  use<Expr>(an<const Loop::Iterator&>().operator*());
  an<Loop::Iterator&&>().operator++();
  use<bool>(an<const Loop::Iterator&>().operator!=(a<Loop::Iterator>()));
  use<Loop::Iterator>(an<Loop&&>().begin());
  use<Loop::Iterator>(an<Loop&&>().end());
  use<Loop>(kernel::loop(a<Expr>(), a<Expr>()));
  use<Loop>(kernel::loop(a<Expr>(), a<Expr>(), a<Expr>(), a<LoopOptions>(), a<Location>()));
  kernel::loop_while(a<std::function<Expr()>>(), a<Body>());
  kernel::loop_while(a<std::function<Expr()>>(), a<Body>(), a<Location>());
  kernel::break_if(a<Expr>());
  kernel::break_if(a<Expr>(), a<Location>());
  kernel::comment(a<std::string_view>());
}

void use_kernel_launch_hpp() {
  use(TensorMapOptions{.box = a<Dims>(), .swizzle_bytes = a<int>(), .steps = a<Dims>(), .round_to_tf32 = a<bool>()});
  use(TensorMapOptions{a<Dims>(), a<int>(), a<Dims>(), a<bool>()});
  use(TensorMap(a<Array>(), a<TensorMapOptions>()));
  use<Array>(a<Argument>().array);
  use<Scalar>(a<Argument>().number);
  use(Argument(a<Array>()));
  use(Argument(a<TensorMap>()));
  use(Argument(a<Scalar>()));
  use(sizeof(Arguments));
  use<std::string_view>(an<const AnyKernel&>().name());
  an<const AnyKernel&>().trace(a<const void*>());
  use<std::shared_ptr<const void>>(an<const AnyKernel&>().clone(a<const void*>()));
  use(sizeof(AnyKernel::Identity));
  use(sizeof(AnyKernel::Less));
  use<AnyKernel::Identity>(an<const AnyKernel&>().identity());
  use<AnyKernel::Less>(an<const AnyKernel&>().less());
  use(an<const NoSpec&>() < an<const NoSpec&>());
}

void use_kernel_divisor_hpp() {
  use(Divisor(a<std::string_view>(), a<DType>()));
  Divisor::append(an<Arguments&>(), a<std::int64_t>(), a<DType>());
  use<Expr>(an<const Divisor&>().value());
  use(Divisor::Result{.quotient = a<Expr>(), .remainder = a<Expr>()});
  use(Divisor::Result{a<Expr>(), a<Expr>()});
  use<Divisor::Result>(an<const Divisor&>().divide(a<Expr>()));
}

void use_kernel_memory_hpp() {
  use<Expr>(a<Index>().value);
  use<Location>(a<Index>().where);
  static_assert(numbered(Atomic::add, Atomic::min, Atomic::max, Atomic::bit_and, Atomic::bit_or, Atomic::exchange));
  use(Memory());
  use<DType>(an<const Memory&>().dtype());
  use<Element>(an<const Memory&>().operator[](a<Index>()));
  use<Expr>(an<const Memory&>().load(a<Index>()));
  an<const Memory&>().store(a<Index>(), a<Expr>());
  use<Exprs>(an<const Memory&>().load_vector(a<Index>(), a<int>()));
  an<const Memory&>().store_vector(a<Index>(), a<std::span<const Expr>>());
  use<Expr>(an<const Memory&>().atomic(a<Atomic>(), a<Index>(), a<Expr>()));
  use<Expr>(an<const Memory&>().address());
  use<Expr>(an<const Element&>());
  use(Element(a<Memory>(), a<Index>()));
  an<Element&&>().operator=(a<Expr>());
  an<Element&&>().operator=(a<Element>());
  an<Element&&>().operator+=(a<Expr>());
  use(sizeof(Buffer));
  use(BufferOptions{.streaming = a<bool>()});
  use<Buffer>(kernel::input(a<std::string_view>(), a<DType>()));
  use<Buffer>(kernel::input(a<std::string_view>(), a<DType>(), a<BufferOptions>()));
  use<Buffer>(kernel::output(a<std::string_view>(), a<DType>()));
  use<Buffer>(kernel::output(a<std::string_view>(), a<DType>(), a<BufferOptions>()));
  use<Expr>(kernel::scalar(a<std::string_view>(), a<DType>()));
  use<Buffer>(kernel::buffer_at(a<Expr>(), a<DType>()));
  use<Buffer>(kernel::buffer_at(a<Expr>(), a<DType>(), a<std::string_view>(), a<BufferOptions>()));
  use(SharedOptions{.name = a<std::string_view>(), .alignment = a<int>()});
  use(SharedOptions{a<std::string_view>(), a<int>()});
  use<Memory>(kernel::shared_memory(a<DType>(), a<int>()));
  use<Memory>(kernel::shared_memory(a<DType>(), a<int>(), a<SharedOptions>()));
  use<Memory>(kernel::local_memory(a<DType>(), a<int>()));
  use<Memory>(kernel::local_memory(a<DType>(), a<int>(), a<std::string_view>()));
}

void use_kernel_function_hpp() {
  use(ValueType{.dtype = a<DType>(), .firmness = a<Firmness>()});
  use(ValueType{a<DType>(), a<Firmness>()});
  use(an<const ValueType&>() < an<const ValueType&>());
  use(sizeof(Function::Definition));
  use(Function());
  use(Function(a<DeviceInfo>(), a<std::span<const ValueType>>(), a<Function::Definition>()));
  use<bool>(an<const Function&>().defined());
  use<std::vector<ValueType>>(an<const Function&>().argument_types());
  use<std::vector<ValueType>>(an<const Function&>().result_types());
  use<int>(an<const Function&>().instruction_count());
  use<Exprs>(an<const Function&>().operator()(a<std::span<const Expr>>()));
  use<Exprs>(an<const Function&>().operator()(a<std::span<const Expr>>(), a<std::span<const Buffer>>()));
  use(an<const Function&>() < an<const Function&>());
  use(an<const Function&>() == an<const Function&>());
}

void use_kernel_workgroup_hpp() {
  use<DeviceInfo>(kernel::target());
  kernel::set_workgroup_size(a<int>());
  use<int>(kernel::workgroup_size());
  kernel::set_cluster_size(a<int>());
  kernel::set_resident_workgroups(a<int>());
  use<Expr>(kernel::local_id());
  use<Expr>(kernel::group_id());
  use<Expr>(kernel::group_count());
  use<Expr>(kernel::global_id());
  use<Expr>(kernel::global_id(a<DType>()));
  kernel::barrier();
  kernel::barrier(a<Location>());
  use<Expr>(kernel::assume_uniform(a<Expr>()));
  use<Expr>(kernel::assume_uniform(a<Expr>(), a<Location>()));
  use<Expr>(kernel::shuffle(a<Expr>(), a<Expr>()));
  use<Expr>(kernel::shuffle_xor(a<Expr>(), a<int>()));
  use<Expr>(kernel::subgroup_any(a<Expr>()));
}

void use_kernel_native_hpp() {
  use(Native{.text = a<std::string>(),
             .results = a<std::vector<DType>>(),
             .updated = a<std::vector<const Variable*>>(),
             .inputs = a<Exprs>(),
             .pure = a<bool>(),
             .touches_memory = a<bool>()});
  use(Native{a<std::string>(), a<std::vector<DType>>(), a<std::vector<const Variable*>>(), a<Exprs>(), a<bool>(),
             a<bool>()});
  use<Exprs>(kernel::native(a<Native>()));
  use<Exprs>(kernel::native(a<Native>(), a<Location>()));
  use<Expr>(kernel::tensor_map(a<std::string_view>()));
}

void use_kernel_random_hpp() {
  use<std::array<Expr, 4>>(kernel::philox(a<std::array<Expr, 4>>(), a<std::array<Expr, 2>>()));
  use<std::array<Expr, 4>>(kernel::philox(a<std::array<Expr, 4>>(), a<std::array<Expr, 2>>(), a<int>()));
  use<Expr>(kernel::unit_interval(a<Expr>()));
}

}  // namespace warploom::kernel

namespace warploom::kernel::matrix {

void use_kernel_matrix_tile_hpp() {
  static_assert(numbered(Along::k, Along::lines));
  use(TileShape{.rows = a<int>(), .columns = a<int>(), .depth = a<int>()});
  use(TileShape{a<int>(), a<int>(), a<int>()});
  use(an<const TileShape&>() < an<const TileShape&>());
  use(Accumulators{.rows = a<Exprs>(), .columns = a<Exprs>(), .run = a<int>(), .values = a<Exprs>()});
  use(Accumulators{a<Exprs>(), a<Exprs>(), a<int>(), a<Exprs>()});
  use<int>(an<const Accumulators&>().row_count());
  use<int>(an<const Accumulators&>().column_count());
  use<Expr>(an<const Accumulators&>().at(a<int>(), a<int>()));
  use(an<Accumulators&&>().at(a<int>(), a<int>()));
  use<Accumulators>(an<const Accumulators&>().column_slice(a<int>(), a<int>()));
  use<Accumulators>(an<const Accumulators&>().as_complex());
  use<Expr>(matrix::multiply_add(a<Expr>(), a<Expr>(), a<Expr>()));
  use(Batch{.outer = a<Expr>(), .inner = a<Expr>()});
  use(Batch{a<Expr>(), a<Expr>()});
  use(Tile{.batch = a<Batch>(),
           .row = a<Expr>(),
           .column = a<Expr>(),
           .part = a<Expr>(),
           .first_step = a<Expr>(),
           .steps = a<Expr>()});
  use(Tile{a<Batch>(), a<Expr>(), a<Expr>(), a<Expr>(), a<Expr>(), a<Expr>()});
  use(GridSizes{.outer_batches = a<std::int64_t>(),
                .inner_batches = a<std::int64_t>(),
                .rows = a<std::int64_t>(),
                .columns = a<std::int64_t>(),
                .k = a<std::int64_t>(),
                .parts = a<int>(),
                .band = a<int>()});
  use(GridSizes{a<std::int64_t>(), a<std::int64_t>(), a<std::int64_t>(), a<std::int64_t>(), a<std::int64_t>(), a<int>(),
                a<int>()});
  use<std::int64_t>(an<const GridSizes&>().tile_count(a<TileShape>()));
  use<int>(matrix::usable_parts(a<std::int64_t>(), a<std::int64_t>()));
  use(TileGrid(a<TileShape>()));
  TileGrid::append(an<Arguments&>(), a<GridSizes>(), a<TileShape>());
  use<Expr>(an<const TileGrid&>().tile_count());
  use<Tile>(an<const TileGrid&>().tile(a<Expr>()));
  use<Tile>(an<const TileGrid&>().destination(a<Tile>()));
}

void use_kernel_matrix_strided_hpp() {
  use(MatrixSpec{.dtype = a<DType>(), .column_major = a<bool>(), .dense = a<bool>(), .vector = a<int>()});
  use(MatrixSpec{a<DType>(), a<bool>(), a<bool>(), a<int>()});
  use(an<const MatrixSpec&>() < an<const MatrixSpec&>());
  use<MatrixSpec>(MatrixSpec::of(a<Array>(), a<int>()));
  use<Along>(an<const MatrixSpec&>().along());
  use(Matrix());
  use<Matrix>(Matrix::input(a<std::string_view>(), a<MatrixSpec>(), a<DType>()));
  use<Matrix>(Matrix::input(a<std::string_view>(), a<MatrixSpec>(), a<DType>(), a<BufferOptions>()));
  use<Matrix>(Matrix::output(a<std::string_view>(), a<MatrixSpec>(), a<DType>()));
  Matrix::append(an<Arguments&>(), a<Array>());
  use<MatrixSpec>(an<const Matrix&>().spec());
  use<Buffer>(an<const Matrix&>().buffer());
  use<Expr>(an<const Matrix&>().rows());
  use<Expr>(an<const Matrix&>().columns());
  use<Expr>(an<const Matrix&>().batch_offset(a<Batch>()));
  use<Expr>(an<const Matrix&>().row_offset(a<Expr>()));
  use<Expr>(an<const Matrix&>().column_offset(a<Expr>()));
  use<Exprs>(an<const Matrix&>().load(a<Expr>(), a<int>()));
  an<const Matrix&>().store(a<Tile>(), a<Accumulators>());
}

void use_kernel_matrix_portable_loop_hpp() {
  use(Loader{.along = a<Along>(), .vector = a<int>(), .line = a<std::function<Loader::Reader(const Expr&)>>()});
  use(Loader{a<Along>(), a<int>(), a<std::function<Loader::Reader(const Expr&)>>()});
  use(sizeof(Loader::Reader));
  use<Loader>(matrix::strided_loader(a<Matrix>(), a<Batch>()));
  use<Loader>(matrix::strided_loader(a<Matrix>(), a<Batch>(), a<bool>()));
  use(PortablePlan{.dtype = a<DType>(),
                   .tile = a<TileShape>(),
                   .thread_rows = a<int>(),
                   .thread_columns = a<int>(),
                   .groups_terms = a<bool>(),
                   .reads_ahead = a<bool>()});
  use(PortablePlan{a<DType>(), a<TileShape>(), a<int>(), a<int>(), a<bool>(), a<bool>()});
  use(an<const PortablePlan&>() < an<const PortablePlan&>());
  use<int>(an<const PortablePlan&>().threads());
  use<int>(an<const PortablePlan&>().shared_bytes());
  use<int>(an<const PortablePlan&>().run(a<DeviceInfo>()));
  use<PortablePlan>(matrix::plan_portable_loop(a<std::string_view>(), a<DeviceInfo>(), a<DType>(), a<std::int64_t>(),
                                               a<std::int64_t>()));
  use<PortablePlan>(matrix::plan_portable_loop(a<std::string_view>(), a<DeviceInfo>(), a<DType>(), a<std::int64_t>(),
                                               a<std::int64_t>(), a<std::int64_t>(), a<int>(), a<std::int64_t>()));
  use(sizeof(PortableLoop::Accumulate));
  use(PortableLoop(a<PortablePlan>()));
  use<Accumulators>(an<const PortableLoop&>().multiply(a<Tile>(), a<Loader>(), a<Loader>()));
  use<Accumulators>(
      an<const PortableLoop&>().multiply(a<Tile>(), a<Loader>(), a<Loader>(), a<PortableLoop::Accumulate>()));
}

}  // namespace warploom::kernel::matrix

namespace warploom::ode {

void use_ode_hpp() {
  use(TimeSpan{.t0 = a<double>(), .t1 = a<double>()});
  use(TimeSpan{a<double>(), a<double>()});
  static_assert(numbered(Status::done, Status::out_of_steps, Status::step_too_small, Status::not_finite));
  use(Solution{.y = a<Array>(), .ys = a<Array>(), .t = a<Array>(), .steps = a<Array>(), .status = a<Array>()});
  use(Solution{a<Array>(), a<Array>(), a<Array>(), a<Array>(), a<Array>()});
  use(sizeof(Progress));
  use(SolveOptions{.params = a<Array>(),
                   .method = a<std::string>(),
                   .dt = a<std::optional<double>>(),
                   .rtol = a<Operand>(),
                   .atol = a<Operand>(),
                   .t_eval = a<std::vector<double>>(),
                   .max_step = a<double>(),
                   .tstops = a<std::vector<double>>(),
                   .step_limit = a<std::int64_t>(),
                   .progress = a<Progress>()});
  use(SolveOptions{a<Array>(), a<std::string>(), a<std::optional<double>>(), a<Operand>(), a<Operand>(),
                   a<std::vector<double>>(), a<double>(), a<std::vector<double>>(), a<std::int64_t>(), a<Progress>()});
  use(max_equations);
  use(sizeof(RightHandSide));
  use<Solution>(ode::solve(a<RightHandSide>(), a<Array>(), a<TimeSpan>()));
  use<Solution>(ode::solve(a<RightHandSide>(), a<Array>(), a<TimeSpan>(), a<SolveOptions>()));
  use(SystemOptions{.method = a<std::string>(),
                    .dt = a<std::optional<double>>(),
                    .rtol = a<Operand>(),
                    .atol = a<Operand>(),
                    .t_eval = a<std::vector<double>>(),
                    .max_step = a<double>(),
                    .tstops = a<std::vector<double>>(),
                    .step_limit = a<std::int64_t>(),
                    .progress = a<Progress>()});
  use(SystemOptions{a<std::string>(), a<std::optional<double>>(), a<Operand>(), a<Operand>(), a<std::vector<double>>(),
                    a<double>(), a<std::vector<double>>(), a<std::int64_t>(), a<Progress>()});
  use(sizeof(ArrayFunction));
  use<Solution>(ode::solve_system(a<ArrayFunction>(), a<Array>(), a<TimeSpan>()));
  use<Solution>(ode::solve_system(a<ArrayFunction>(), a<Array>(), a<TimeSpan>(), a<SystemOptions>()));
  use<Array>(ode::rk4_step(a<ArrayFunction>(), a<double>(), a<Array>(), a<double>()));
  use<Array>(ode::rk4_step(a<ArrayFunction>(), a<double>(), a<Array>(), a<double>(), a<OutOptions>()));
  use<Array>(ode::rk4_stage(a<Operand>(), a<Operand>(), a<Operand>()));
  use<Array>(ode::rk4_stage(a<Operand>(), a<Operand>(), a<Operand>(), a<OutOptions>()));
  use<Array>(ode::rk4_combine(a<Operand>(), a<Operand>(), a<Operand>(), a<Operand>(), a<Operand>(), a<Operand>()));
  use<Array>(ode::rk4_combine(a<Operand>(), a<Operand>(), a<Operand>(), a<Operand>(), a<Operand>(), a<Operand>(),
                              a<OutOptions>()));
  use<Array>(ode::error_estimate(a<Operand>(), a<Operand>(), a<Operand>(), a<Operand>()));
  use<Array>(ode::error_estimate(a<Operand>(), a<Operand>(), a<Operand>(), a<Operand>(), a<OutOptions>()));
}

}  // namespace warploom::ode

namespace warploom::optim {

void use_optim_hpp() {
  use(sizeof(Settings));
  use(ParameterGroup{.params = a<std::vector<Array>>(), .settings = a<Settings>()});
  use(ParameterGroup{a<std::vector<Array>>(), a<Settings>()});
  use(CommonOptions{.master_weights = a<bool>(),
                    .stochastic_rounding = a<bool>(),
                    .seed = a<std::uint32_t>(),
                    .group = a<dist::Group>()});
  use(CommonOptions{a<bool>(), a<bool>(), a<std::uint32_t>(), a<dist::Group>()});
  use(StepOptions{.grad_scale = a<std::optional<Operand>>(),
                  .max_grad_norm = a<std::optional<double>>(),
                  .skip_nonfinite = a<bool>()});
  use(StepOptions{a<std::optional<Operand>>(), a<std::optional<double>>(), a<bool>()});
  use(StateDict{.optimizer = a<std::string>(),
                .state = a<std::vector<NamedArrays>>(),
                .settings = a<std::vector<Settings>>(),
                .group_sizes = a<std::vector<int>>(),
                .seed = a<std::uint32_t>()});
  use(StateDict{a<std::string>(), a<std::vector<NamedArrays>>(), a<std::vector<Settings>>(), a<std::vector<int>>(),
                a<std::uint32_t>()});
  use(Optimizer(a<std::string_view>(), a<std::vector<ParameterGroup>>()));
  use(Optimizer(a<std::string_view>(), a<std::vector<ParameterGroup>>(), a<Settings>(), a<CommonOptions>()));
  use(an<Optimizer&&>().operator=(an<Optimizer&&>()));
  an<Optimizer&&>().step(a<std::vector<Array>>());
  an<Optimizer&&>().step(a<std::vector<Array>>(), a<StepOptions>());
  use<Device>(an<const Optimizer&>().device());
  use<double>(an<const Optimizer&>().lr());
  an<Optimizer&&>().set_lr(a<double>());
  use<std::vector<Settings>>(an<const Optimizer&>().settings());
  an<Optimizer&&>().update_settings(a<int>(), a<Settings>());
  use<Array>(an<const Optimizer&>().grad_norm());
  use<Array>(an<const Optimizer&>().skipped());
  use<StateDict>(an<const Optimizer&>().state_dict());
  an<Optimizer&&>().load_state_dict(a<StateDict>());
  an<const Optimizer&>().save(a<std::string>());
  an<Optimizer&&>().load(a<std::string>());
  use(SGDOptions{.lr = a<double>(),
                 .momentum = a<double>(),
                 .dampening = a<double>(),
                 .weight_decay = a<double>(),
                 .nesterov = a<bool>(),
                 .maximize = a<bool>(),
                 .master_weights = a<bool>(),
                 .stochastic_rounding = a<bool>(),
                 .seed = a<std::uint32_t>(),
                 .group = a<dist::Group>()});
  use(SGDOptions{a<double>(), a<double>(), a<double>(), a<double>(), a<bool>(), a<bool>(), a<bool>(), a<bool>(),
                 a<std::uint32_t>(), a<dist::Group>()});
  use(AdamOptions{.lr = a<double>(),
                  .betas = a<std::array<double, 2>>(),
                  .eps = a<double>(),
                  .weight_decay = a<double>(),
                  .amsgrad = a<bool>(),
                  .maximize = a<bool>(),
                  .decoupled_weight_decay = a<bool>(),
                  .master_weights = a<bool>(),
                  .stochastic_rounding = a<bool>(),
                  .seed = a<std::uint32_t>(),
                  .group = a<dist::Group>()});
  use(AdamOptions{a<double>(), a<std::array<double, 2>>(), a<double>(), a<double>(), a<bool>(), a<bool>(), a<bool>(),
                  a<bool>(), a<bool>(), a<std::uint32_t>(), a<dist::Group>()});
  use(AdamWOptions{.lr = a<double>(),
                   .betas = a<std::array<double, 2>>(),
                   .eps = a<double>(),
                   .weight_decay = a<double>(),
                   .amsgrad = a<bool>(),
                   .maximize = a<bool>(),
                   .master_weights = a<bool>(),
                   .stochastic_rounding = a<bool>(),
                   .seed = a<std::uint32_t>(),
                   .group = a<dist::Group>()});
  use(AdamWOptions{a<double>(), a<std::array<double, 2>>(), a<double>(), a<double>(), a<bool>(), a<bool>(), a<bool>(),
                   a<bool>(), a<std::uint32_t>(), a<dist::Group>()});
  use(RMSpropOptions{.lr = a<double>(),
                     .alpha = a<double>(),
                     .eps = a<double>(),
                     .weight_decay = a<double>(),
                     .momentum = a<double>(),
                     .centered = a<bool>(),
                     .maximize = a<bool>(),
                     .master_weights = a<bool>(),
                     .stochastic_rounding = a<bool>(),
                     .seed = a<std::uint32_t>(),
                     .group = a<dist::Group>()});
  use(RMSpropOptions{a<double>(), a<double>(), a<double>(), a<double>(), a<double>(), a<bool>(), a<bool>(), a<bool>(),
                     a<bool>(), a<std::uint32_t>(), a<dist::Group>()});
  use(AdagradOptions{.lr = a<double>(),
                     .lr_decay = a<double>(),
                     .weight_decay = a<double>(),
                     .initial_accumulator_value = a<double>(),
                     .eps = a<double>(),
                     .maximize = a<bool>(),
                     .master_weights = a<bool>(),
                     .stochastic_rounding = a<bool>(),
                     .seed = a<std::uint32_t>(),
                     .group = a<dist::Group>()});
  use(AdagradOptions{a<double>(), a<double>(), a<double>(), a<double>(), a<double>(), a<bool>(), a<bool>(), a<bool>(),
                     a<std::uint32_t>(), a<dist::Group>()});
  use(LAMBOptions{.lr = a<double>(),
                  .betas = a<std::array<double, 2>>(),
                  .eps = a<double>(),
                  .weight_decay = a<double>(),
                  .maximize = a<bool>(),
                  .master_weights = a<bool>(),
                  .stochastic_rounding = a<bool>(),
                  .seed = a<std::uint32_t>(),
                  .group = a<dist::Group>()});
  use(LAMBOptions{a<double>(), a<std::array<double, 2>>(), a<double>(), a<double>(), a<bool>(), a<bool>(), a<bool>(),
                  a<std::uint32_t>(), a<dist::Group>()});
  use(sizeof(SGD));
  use(sizeof(Adam));
  use(sizeof(AdamW));
  use(sizeof(RMSprop));
  use(sizeof(Adagrad));
  use(sizeof(LAMB));
}

}  // namespace warploom::optim

namespace warploom::random {

void use_random_hpp() {
  use(UniformOptions{.seed = a<std::optional<std::int64_t>>(),
                     .low = a<double>(),
                     .high = a<double>(),
                     .dtype = a<std::optional<DType>>(),
                     .device = a<OptionalDevice>(),
                     .out = a<Array>()});
  use(UniformOptions{a<std::optional<std::int64_t>>(), a<double>(), a<double>(), a<std::optional<DType>>(),
                     a<OptionalDevice>(), a<Array>()});
  use<Array>(random::uniform(a<Shape>()));
  use<Array>(random::uniform(a<Shape>(), a<UniformOptions>()));
  use(NormalOptions{.seed = a<std::optional<std::int64_t>>(),
                    .mean = a<double>(),
                    .std = a<double>(),
                    .dtype = a<std::optional<DType>>(),
                    .device = a<OptionalDevice>(),
                    .out = a<Array>()});
  use(NormalOptions{a<std::optional<std::int64_t>>(), a<double>(), a<double>(), a<std::optional<DType>>(),
                    a<OptionalDevice>(), a<Array>()});
  use<Array>(random::normal(a<Shape>()));
  use<Array>(random::normal(a<Shape>(), a<NormalOptions>()));
  use(IntegersOptions{.seed = a<std::optional<std::int64_t>>(),
                      .dtype = a<std::optional<DType>>(),
                      .device = a<OptionalDevice>(),
                      .out = a<Array>()});
  use(IntegersOptions{a<std::optional<std::int64_t>>(), a<std::optional<DType>>(), a<OptionalDevice>(), a<Array>()});
  use<Array>(random::integers(a<Shape>(), a<std::int64_t>(), a<std::int64_t>()));
  use<Array>(random::integers(a<Shape>(), a<std::int64_t>(), a<std::int64_t>(), a<IntegersOptions>()));
}

}  // namespace warploom::random

namespace warploom::registry {

void use_registry_hpp() {
  use(sizeof(Value));
  use(Parameter{.name = a<std::string>(),
                .kind = a<Parameter::Kind>(),
                .keyword_only = a<bool>(),
                .required = a<bool>(),
                .default_value = a<Value>()});
  use(Parameter{a<std::string>(), a<Parameter::Kind>(), a<bool>(), a<bool>(), a<Value>()});
  static_assert(numbered(Parameter::Kind::array, Parameter::Kind::operand, Parameter::Kind::arrays,
                         Parameter::Kind::boolean, Parameter::Kind::integer, Parameter::Kind::real,
                         Parameter::Kind::number, Parameter::Kind::ints, Parameter::Kind::string,
                         Parameter::Kind::dtype, Parameter::Kind::device));
  use(Call(a<Op>()));
  an<Call&&>().set(a<int>(), a<Value>());
  an<Call&&>().set(a<std::string_view>(), a<Value>());
  use<Op>(an<const Call&>().op());
  use<Value>(an<const Call&>().operator[](a<int>()));
  use<Value>(an<const Call&>().value(a<std::string_view>()));
  use<bool>(an<const Call&>().has(a<std::string_view>()));
  use<Array>(an<const Call&>().array(a<std::string_view>()));
  use<std::vector<Array>>(an<const Call&>().arrays(a<std::string_view>()));
  use<Scalar>(an<const Call&>().number(a<std::string_view>()));
  use<bool>(an<const Call&>().boolean(a<std::string_view>()));
  use<std::int64_t>(an<const Call&>().integer(a<std::string_view>()));
  use<int>(an<const Call&>().small_integer(a<std::string_view>()));
  use<double>(an<const Call&>().real(a<std::string_view>()));
  use<std::vector<std::int64_t>>(an<const Call&>().ints(a<std::string_view>()));
  use<Dims>(an<const Call&>().dims(a<std::string_view>()));
  use<std::string>(an<const Call&>().string(a<std::string_view>()));
  use<std::optional<DType>>(an<const Call&>().dtype(a<std::string_view>()));
  use<OptionalDevice>(an<const Call&>().device(a<std::string_view>()));
  use(sizeof(Results));
  static_assert(numbered(Bound::memory, Bound::compute, Bound::balanced));
  use(Definition{.name = a<std::string>(),
                 .signature = a<std::string>(),
                 .summary = a<std::string>(),
                 .run = a<std::function<Results(const Call&)>>(),
                 .example = a<std::string>(),
                 .bound = a<Bound>(),
                 .operations = a<double (*)(const Call&, const Results&)>(),
                 .is_function = a<bool>()});
  use(Definition{a<std::string>(), a<std::string>(), a<std::string>(), a<std::function<Results(const Call&)>>(),
                 a<std::string>(), a<Bound>(), a<double (*)(const Call&, const Results&)>(), a<bool>()});
  use(Op(a<Definition>()));
  use<std::string>(an<const Op&>().name());
  use<Definition>(an<const Op&>().definition());
  use<std::vector<Parameter>>(an<const Op&>().parameters());
  use<std::vector<std::string>>(an<const Op&>().result_names());
  use<int>(an<const Op&>().position(a<std::string_view>()));
  use<Results>(an<const Op&>().operator()(a<Call>()));
  use<Specialization>(an<const Op&>().specialize(a<Problem>()));
  use<bool>(an<const Op&>().can_specialize(a<Problem>()));
  use<Metadata>(an<const Op&>().metadata());
  use<std::string>(an<const Op&>().source(a<std::string_view>()));
  use<std::vector<std::string>>(registry::names());
  use<Op>(registry::get(a<std::string_view>()));
  use<const Op*>(registry::find(a<std::string_view>()));
  use<Op>(registry::add(a<Definition>()));
  use(Variant{.op = a<std::string>(),
              .name = a<std::string>(),
              .run = a<std::function<Results(const Call&)>>(),
              .accepts = a<std::function<bool(const Call&)>>()});
  use(Variant{a<std::string>(), a<std::string>(), a<std::function<Results(const Call&)>>(),
              a<std::function<bool(const Call&)>>()});
  registry::add_variant(a<Variant>());
  registry::remove_variant(a<std::string_view>(), a<std::string_view>());
  use<Value>(registry::parse_value(a<Parameter>(), a<std::string_view>()));
}

void use_source_kernel_hpp() { use<Op>(registry::add(a<SourceKernel>())); }

void use_specialize_hpp() {
  use<Shape>(a<ArrayForm>().shape);
  use<std::optional<DType>>(a<ArrayForm>().dtype);
  use<std::string>(a<ArrayForm>().parameter);
  use(ArrayForm(a<std::initializer_list<std::int64_t>>()));
  use(ArrayForm(a<Shape>()));
  use(ArrayForm(a<Shape>(), a<std::optional<DType>>()));
  use(Problem{.dtype = a<std::optional<DType>>(),
              .shapes = a<std::vector<ArrayForm>>(),
              .parameters = a<std::vector<std::pair<std::string, Value>>>(),
              .device = a<OptionalDevice>()});
  use(Problem{a<std::optional<DType>>(), a<std::vector<ArrayForm>>(), a<std::vector<std::pair<std::string, Value>>>(),
              a<OptionalDevice>()});
  use<ArrayForm>(registry::parse_form(a<std::string_view>()));
  use<Problem>(registry::parse_problem(a<Op>(), a<std::vector<std::string>>()));
  use(TargetMetadata{.target = a<std::string>(),
                     .unsupported = a<std::string>(),
                     .kernels = a<std::vector<std::string>>(),
                     .workgroup_size = a<int>(),
                     .shared_bytes = a<int>(),
                     .uses_tensor_cores = a<bool>(),
                     .choices = a<std::vector<PlanChoice>>()});
  use(TargetMetadata{a<std::string>(), a<std::string>(), a<std::vector<std::string>>(), a<int>(), a<int>(), a<bool>(),
                     a<std::vector<PlanChoice>>()});
  use<Bound>(a<Metadata>().bound);
  use<std::vector<TargetMetadata>>(a<Metadata>().targets);
  use<TargetMetadata>(an<const Metadata&>());
  use<Op>(an<const Specialization&>().op());
  use<Problem>(an<const Specialization&>().problem());
  use<Metadata>(an<const Specialization&>().metadata());
  use<Plan>(an<const Specialization&>().plan());
  use<Plan>(an<const Specialization&>().plan(a<std::string_view>()));
  use<std::string>(an<const Specialization&>().source());
  use<std::string>(an<const Specialization&>().source(a<std::string_view>()));
  use<std::string_view>(registry::to_string(a<Bound>()));
}

}  // namespace warploom::registry

namespace warploom::search {

void use_search_hpp() {
  use(Neighbors{.scores = a<Array>(), .indices = a<Array>()});
  use(Neighbors{a<Array>(), a<Array>()});
  use(KnnOptions{.metric = a<std::string>(), .mask = a<Array>()});
  use(KnnOptions{a<std::string>(), a<Array>()});
  use<Neighbors>(search::knn(a<Array>(), a<Array>(), a<std::int64_t>()));
  use<Neighbors>(search::knn(a<Array>(), a<Array>(), a<std::int64_t>(), a<KnnOptions>()));
  use(PairwiseOptions{.metric = a<std::string>(), .out = a<Array>()});
  use(PairwiseOptions{a<std::string>(), a<Array>()});
  use<Array>(search::pairwise(a<Array>(), a<Array>()));
  use<Array>(search::pairwise(a<Array>(), a<Array>(), a<PairwiseOptions>()));
  use<Array>(search::norms(a<Array>()));
  use<Array>(search::norms(a<Array>(), a<OutOptions>()));
  use(IndexOptions{.metric = a<std::string>(), .group = a<dist::Group>(), .device = a<OptionalDevice>()});
  use(IndexOptions{a<std::string>(), a<dist::Group>(), a<OptionalDevice>()});
  use(SearchOptions{.mask = a<Array>()});
  use(Index(a<Array>()));
  use(Index(a<Array>(), a<IndexOptions>()));
  an<Index&&>().add(a<Array>());
  use<Neighbors>(an<const Index&>().search(a<Array>(), a<std::int64_t>()));
  use<Neighbors>(an<const Index&>().search(a<Array>(), a<std::int64_t>(), a<SearchOptions>()));
  use<std::int64_t>(an<const Index&>().size());
  use<std::int64_t>(an<const Index&>().dimension());
  use<std::string>(an<const Index&>().metric());
  use<DType>(an<const Index&>().dtype());
  use<Device>(an<const Index&>().device());
  use(StreamingSearch(a<Array>(), a<std::int64_t>()));
  use(StreamingSearch(a<Array>(), a<std::int64_t>(), a<KnnOptions>()));
  an<StreamingSearch&&>().feed(a<Array>());
  use<Neighbors>(an<const StreamingSearch&>().result());
}

}  // namespace warploom::search
