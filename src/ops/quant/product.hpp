#pragma once

#include "blocks/quantized.hpp"
#include "ops/matmul/product.hpp"

// quant.cpp has the public functions, rounding.cpp quantizes and dequantizes, and product.cpp chooses among the
// variants of the product, which are declared here.
namespace warploom::ops::quant {

using quantized::Weights;

/// Fills newly allocated weights from a matrix.
void quantize_into(const Weights& weights, const Array& w);
/// `out` is a row-major matrix.
void dequantize_into(const Array& out, const Weights& weights);
/// Whether a kernel can take this array whole, with int32 indices.
bool fits_kernel(const Array& x);

/// One matrix of x, which is `a`, times the weights. `b` is their codes.
struct Product : products::Product {
  Weights weights;

  Product sliced(int axis, std::int64_t start, std::int64_t stop) const;
};

void multiply(const Product& product);

/// Vector code for few rows, on cpu.
bool host_accepts(const Product& product, const DeviceInfo& device);
void run_host(const Product& product);

/// For few rows: weights go from memory through registers into mma.sync.
bool thin_mma_accepts(const Product& product, const DeviceInfo& device);
void run_thin_mma(const Product& product);

/// For few rows, by multiply-adds.
void run_thin(const Product& product);

/// The tile layer. Each step's weights are widened on their way into shared memory.
bool mma_accepts(const Product& product, const DeviceInfo& device);
void run_mma(const Product& product);

}  // namespace warploom::ops::quant
