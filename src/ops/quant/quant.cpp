#include "warploom/quant.hpp"

#include <algorithm>
#include <bit>

#include "core/require.hpp"
#include "io/formats.hpp"
#include "io/gguf.hpp"
#include "ops/common/arrays.hpp"
#include "ops/quant/plain.hpp"
#include "ops/quant/product.hpp"
#include "runtime/op_entry.hpp"
#include "warploom/manipulation.hpp"
#include "warploom/views.hpp"

namespace warploom::quant {
namespace {

using quantized::Weights;

void require_plain_dtype(std::string_view op, std::string_view name, DType dtype) {
  require<Unsupported>(is_half(dtype) || dtype == float32, "{}: {} must be float16, bfloat16 or float32, but is {}", op,
                       name, dtype);
}

void require_matrix(std::string_view op, const Shape& shape) {
  require(shape.size() == 2, "{}: the weights must be a matrix, [out, in], but are {}", op, shape);
}

const quantized::Format& writable_format(std::string_view name) {
  for (const auto* format : {&quantized::int8_format, &quantized::int4_format, &quantized::q8_0, &quantized::q4_0}) {
    if (format->name == name) return *format;
  }
  require<Unsupported>(name != quantized::q4_k.name && name != quantized::q6_k.name,
                       "quant.quantize: \"{}\" can only be read, from a GGUF file", name);
  fail(R"(quant.quantize: the format is "{}"; it must be "int8", "int4", "q8_0" or "q4_0")", name);
}

Array widened(std::string_view op, const Weights& weights, const DequantizeOptions& options) {
  const DType dtype = options.dtype.value_or(weights.dtype);
  require_plain_dtype(op, "dtype", dtype);
  const Array out = empty(weights.shape, {dtype, weights.codes.device()});
  ops::quant::dequantize_into(reshape(out, {weights.rows(), weights.columns()}), weights);
  return out;
}

}  // namespace

QuantizedArray::QuantizedArray(Weights weights) : weights_(std::make_shared<const Weights>(std::move(weights))) {}

std::string_view QuantizedArray::format() const { return weights_->format->name; }
const Shape& QuantizedArray::shape() const { return weights_->shape; }
std::int64_t QuantizedArray::group_size() const { return weights_->group_size; }
DType QuantizedArray::dtype() const { return weights_->dtype; }
Device QuantizedArray::device() const { return weights_->codes.device(); }

std::int64_t QuantizedArray::nbytes() const {
  return weights_->codes.nbytes() + weights_->scales.nbytes() * (weights_->offsets.defined() ? 2 : 1);
}

QuantizedArray QuantizedArray::to(Device device) const {
  if (device == this->device()) return *this;
  Weights moved = Weights::allocate(*weights_->format, shape(), group_size(), dtype(), device);
  moved.codes = weights_->codes.to(device);
  moved.scales.assign(weights_->scales.to(device));
  if (moved.offsets.defined()) moved.offsets.assign(weights_->offsets.to(device));
  return QuantizedArray(moved);
}

QuantizedArray quantize(const Array& w, std::string_view format, const QuantizeOptions& options) {
  const runtime::OpEntry entry("quant.quantize");
  const quantized::Format& chosen = writable_format(format);
  require_matrix("quant.quantize", w.shape());
  require_plain_dtype("quant.quantize", "w", w.dtype());
  const std::int64_t columns = w.shape(1), size = options.group_size;
  require<Unsupported>(columns <= quantized::most_columns,
                       "quant.quantize: a row may have up to {} weights, but has {}", quantized::most_columns, columns);
  require(size > 0 && (size >= columns || (size >= 32 && std::has_single_bit(static_cast<std::uint64_t>(size)))),
          "quant.quantize: group_size must be a power of two from 32, or at least a row's {} weights, but is {}",
          columns, size);
  const std::int64_t group_size =
      chosen.group_size != 0 ? chosen.group_size : std::min(size, std::max<std::int64_t>(columns, 1));
  const Weights weights = Weights::allocate(chosen, w.shape(), group_size, w.dtype(), w.device());
  ops::quant::quantize_into(weights, w);
  return QuantizedArray(weights);
}

Array dequantize(const QuantizedArray& q, const DequantizeOptions& options) {
  const runtime::OpEntry entry("quant.dequantize");
  return widened("quant.dequantize", q.weights(), options);
}

Array take(const QuantizedArray& q, const Array& ids, const DequantizeOptions& options) {
  const runtime::OpEntry entry("quant.take");
  require_matrix("quant.take", q.shape());
  Weights rows = q.weights();
  ops::common_device("quant.take", {rows.codes, ids});
  require(ids.ndim() < max_ndim, "quant.take: ids are {}; they may have at most {} axes", ids.shape(), max_ndim - 1);
  for (Array* part : {&rows.codes, &rows.scales, &rows.offsets}) {
    if (part->defined()) *part = warploom::take(*part, reshape(ids, {ids.size()}), {.axis = 0});
  }
  rows.shape = ids.shape();
  rows.shape.push_back(q.shape()[1]);
  return widened("quant.take", rows, options);
}

Array matmul(const Array& x, const QuantizedArray& q, const GemmOptions& options) {
  const runtime::OpEntry entry("quant.matmul");
  const Weights& weights = q.weights();
  require_matrix("quant.matmul", q.shape());
  require_plain_dtype("quant.matmul", "x", x.dtype());
  require(x.ndim() > 0 && x.shape(-1) == weights.columns(),
          "quant.matmul: x is {} and q is {}; their last axes must be equally long", x.shape(), q.shape());
  return ops::products::gemm_with(
      "quant.matmul", x, weights.codes, options,
      [&](const ops::products::Product& product) { ops::quant::multiply({product, weights}); });
}

void save_dict(const std::string& path, const NamedWeights& weights, const SaveDictOptions& options) {
  const ops::quant::PlainWeights plain = ops::quant::to_plain(weights, options.metadata);
  warploom::save_dict(path, plain.arrays, {plain.metadata});
}

NamedWeights load_dict(const std::string& path, OptionalDevice device, const LoadOptions& options) {
  const std::string subject = "load_dict: " + path;
  const InputFile file(path, subject);
  if (const io::Format format = io::format_of(file); format != io::Format::gguf) {
    return ops::quant::from_plain(subject, {warploom::load_dict(path, device, options),
                                            format == io::Format::safetensors ? load_metadata(path) : Metadata()});
  }
  NamedWeights result;
  const io::GgufReader reader(file);
  for (const auto& [name, entry] : reader.entries()) {
    if (entry.is_quantized()) {
      result.emplace(name, QuantizedArray(reader.read_quantized(entry, device)));
    } else {
      result.emplace(name, reader.read(entry, device));
    }
  }
  return result;
}

}  // namespace warploom::quant
