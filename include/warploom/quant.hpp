#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "warploom/io.hpp"
#include "warploom/matmul.hpp"

namespace warploom::quantized {
struct Weights;
}

// Weights of 4 or 8 bits. Each stretch of a row, a group, has a scale and in some formats an offset, and a weight's
// value is its code times the scale, plus the offset.
namespace warploom::quant {

/// A shared handle to quantized weights on a device. They never change.
class QuantizedArray {
 public:
  explicit QuantizedArray(quantized::Weights weights);

  /// "int8", "int4", "q8_0", "q4_0", "q4_k" or "q6_k".
  std::string_view format() const;
  const Shape& shape() const;
  std::int64_t group_size() const;
  /// What `dequantize` and `take` give by default: the dtype that was quantized, or float32 for a file's.
  DType dtype() const;
  Device device() const;
  /// The memory that it takes.
  std::int64_t nbytes() const;
  QuantizedArray to(Device device) const;

  const quantized::Weights& weights() const { return *weights_; }

 private:
  std::shared_ptr<const quantized::Weights> weights_;
};

struct QuantizeOptions {
  /// For "int8" and "int4": a power of two from 32, or at least a row's length. GGUF's formats always have 32.
  std::int64_t group_size = 128;
};

/// Rounds a matrix of float16, bfloat16 or float32, [out, in], to "int8", "int4", "q8_0" or "q4_0".
QuantizedArray quantize(const Array& w, std::string_view format, const QuantizeOptions& options = {});

struct DequantizeOptions {
  std::optional<DType> dtype{};
};

Array dequantize(const QuantizedArray& q, const DequantizeOptions& options = {});
/// The rows with these ids, dequantized. Ids count as in `wl::take`.
Array take(const QuantizedArray& q, const Array& ids, const DequantizeOptions& options = {});

/// `gemm(x, dequantize(q).T(), options)`, for x of [..., in] in float16, bfloat16 or float32.
Array matmul(const Array& x, const QuantizedArray& q, const GemmOptions& options = {});

using NamedWeights = std::map<std::string, std::variant<Array, QuantizedArray>>;
/// As `wl::save_dict`, and also writes quantized arrays.
void save_dict(const std::string& path, const NamedWeights& weights, const SaveDictOptions& options = {});
/// As `wl::load_dict`, and also reads the quantized arrays of such a file, or of a GGUF file.
NamedWeights load_dict(const std::string& path, OptionalDevice device = {}, const LoadOptions& options = {});

}  // namespace warploom::quant
