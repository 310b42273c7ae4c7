#include "ops/quant/product.hpp"

#include <algorithm>

#include "core/shape.hpp"
#include "ops/common/binding.hpp"
#include "runtime/choice.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::quant {
namespace {

/// Widens a panel of the weights at a time, for matmul's own variants. With many rows, that pass costs less than what
/// BLAS or wgmma gain. A panel is no larger than the operands.
void run_panels(const Product& product) {
  const DeviceInfo& device = product.device().info();
  const DType dtype = device.capabilities.host_memory ? float32 : product.dtype();
  const std::int64_t bytes = std::min(
      {product.a.nbytes() + product.b.nbytes(), device.max_buffer_bytes, std::int64_t{device.is_gpu ? 128 : 16} << 20});
  const std::int64_t fitting = bytes / std::max<std::int64_t>(product.k() * itemsize(dtype), 1);
  const std::int64_t granule = fitting >= 256 ? 256 : 8;
  const std::int64_t panels = ceil_div(product.n(), std::max(fitting / granule * granule, granule));
  const std::int64_t lines = round_up(ceil_div(product.n(), panels), granule);
  const Array x = product.a.astype(dtype), panel = empty({lines, product.k()}, {dtype, product.device()});
  for (std::int64_t first = 0; first < product.n(); first += lines) {
    Product part = product.sliced(3, first, first + lines);
    const Array widened = panel.slice(0, 0, part.n());
    dequantize_into(widened, part.weights);
    part.a = x;
    part.b = reshape(widened, {1, 1, part.n(), part.k()});
    products::multiply(part);
  }
}

bool has_few_rows(const Product& product, const DeviceInfo& /*device*/) { return product.m() <= 32; }
bool has_terms(const Product& product, const DeviceInfo& /*device*/) { return product.k() > 0; }

constexpr runtime::Variant<Product> variants[] = {
    {"host", host_accepts, run_host, has_few_rows},
    {"thin_mma", thin_mma_accepts, run_thin_mma, has_few_rows},
    {"thin", has_terms, run_thin,
     [](const Product& p, const DeviceInfo& device) { return p.m() <= (mma_accepts(p, device) ? 4 : 16); }},
    {"mma", mma_accepts, run_mma,
     [](const Product& p, const DeviceInfo& device) { return !device.capabilities.warpgroup_mma || p.m() <= 256; }},
    {"panels", [](const Product&, const DeviceInfo&) { return true; }, run_panels},
};

}  // namespace

Product Product::sliced(int axis, std::int64_t start, std::int64_t stop) const {
  return {products::Product::sliced(axis, start, stop), axis == 3 ? weights.slice(start, stop) : weights};
}

void multiply(const Product& product) {
  const bool results_fit = fits_kernel(product.out) && fits_kernel(product.finish.c) &&
                           fits_kernel(product.finish.bias) &&
                           std::ranges::all_of(product.finish.traced.arrays, fits_kernel);
  const bool cuts_rows = product.m() > 1 && (!fits_kernel(product.a) || !results_fit);
  const bool cuts_columns = product.n() > 1 && (!fits_kernel(product.b) || !results_fit);
  if (!cuts_rows && !cuts_columns) return runtime::dispatch("quant.matmul", product.device(), variants, product);
  const int axis = cuts_rows ? 2 : 3;
  const std::int64_t length = product.out.shape(axis);
  multiply(product.sliced(axis, 0, middle_of(length)));
  multiply(product.sliced(axis, middle_of(length), length));
}

}  // namespace warploom::ops::quant
