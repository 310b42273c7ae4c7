// A few rows times a 16-bit matrix, on cpu. BLAS would need a float32 copy of the matrix, and the interpreter does not
// keep up with memory. Highway compiles this file once for each instruction set.
#include <algorithm>

#include "core/thread_pool.hpp"
#include "ops/matmul/product.hpp"
#include "runtime/access.hpp"
#include "runtime/choice.hpp"
#include "warploom/copy.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/matmul/host.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace warploom::ops::products::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr int lines_at_once = 4;

/// The sums of `Rows` rows of x, which lie k apart, with each of the lines.
template <class Half, int Rows>
void multiply_block(const float* x, const Half* const (&lines)[lines_at_once], std::int64_t k,
                    float (*results)[lines_at_once]) {
  const hn::ScalableTag<float> reals;
  const hn::Rebind<Half, decltype(reals)> halves;
  constexpr std::int64_t lanes = hn::MaxLanes(reals);
  hn::Vec<decltype(reals)> sums[Rows][lines_at_once];
  for (auto& row : sums) std::fill_n(row, lines_at_once, hn::Zero(reals));
  const std::int64_t whole = k - k % lanes;
  for (std::int64_t at = 0; at < whole; at += lanes) {
#pragma GCC unroll 4
    for (int j = 0; j < lines_at_once; ++j) {
      const auto weights = hn::PromoteTo(reals, hn::LoadU(halves, lines[j] + at));
#pragma GCC unroll 4
      for (int i = 0; i < Rows; ++i) sums[i][j] = hn::MulAdd(weights, hn::LoadU(reals, x + i * k + at), sums[i][j]);
    }
  }
#pragma GCC unroll 16
  for (int n = 0; n < Rows * lines_at_once; ++n) {
    const int i = n / lines_at_once, j = n % lines_at_once;
    if (whole < k) {
      Half weights[lanes] = {};
      float values[lanes] = {};
      std::copy(lines[j] + whole, lines[j] + k, weights);
      std::copy(x + i * k + whole, x + (i + 1) * k, values);
      sums[i][j] = hn::MulAdd(hn::PromoteTo(reals, hn::LoadU(halves, weights)), hn::LoadU(reals, values), sums[i][j]);
    }
    results[i][j] = hn::GetLane(hn::SumOfLanes(reals, sums[i][j]));
  }
}

template <class Half>
void multiply_lines_of(const Product& product, std::int64_t first, std::int64_t limit) {
  const auto* const x = static_cast<const float*>(product.a.data_ptr());
  const auto* const matrix = static_cast<const Half*>(product.b.data_ptr());
  auto* const out = static_cast<float*>(product.out.data_ptr());
  const std::int64_t m = product.m(), n = product.n(), k = product.k(), pitch = product.b.stride(2);
  for (std::int64_t line = first; line < limit; line += lines_at_once) {
    const Half* lines[lines_at_once];
    for (int j = 0; j < lines_at_once; ++j) lines[j] = matrix + std::min(line + j, limit - 1) * pitch;
    for (std::int64_t row = 0; row < m;) {
      float results[3][lines_at_once];
      const int rows = m - row >= 3 ? 3 : 1;
      (rows == 3 ? multiply_block<Half, 3> : multiply_block<Half, 1>)(x + row * k, lines, k, results);
      for (int i = 0; i < rows; ++i, ++row)
        std::copy_n(results[i], std::min<std::int64_t>(lines_at_once, limit - line), out + row * n + line);
    }
  }
}

}  // namespace

void multiply_lines(const Product& product, std::int64_t first, std::int64_t limit) {
  if (product.b.dtype() == bfloat16) return multiply_lines_of<hwy::bfloat16_t>(product, first, limit);
  multiply_lines_of<hwy::float16_t>(product, first, limit);
}

/// Highway's plain loops take float16's infinities for large numbers.
bool has_vectors() { return HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128; }

}  // namespace warploom::ops::products::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::ops::products {

HWY_EXPORT(multiply_lines);
HWY_EXPORT(has_vectors);

bool has_host_vectors(const DeviceInfo& device) {
  return device.capabilities.host_memory && !device.offline && HWY_DYNAMIC_DISPATCH(has_vectors)();
}

bool host_accepts(const Product& product, const DeviceInfo& device) {
  const Array& matrix = product.m() > product.n() ? product.a : product.b;
  return has_host_vectors(device) && product.batches() == 1 && is_half(matrix.dtype()) && matrix.stride(3) == 1 &&
         product.sum_dtype() == float32;
}

bool host_suits(const Product& product, const DeviceInfo& /*device*/) {
  // The thin kernel sums a longer k more accurately, as a tree.
  return std::min(product.m(), product.n()) <= 32 && std::max(product.m(), product.n()) >= 16 && product.k() <= 32768;
}

void run_on_host(const Product& product, std::string_view name, const std::function<void(const Product&)>& work) {
  Product plain{product.a, product.b, product.out};
  if (plain.a.dtype() != float32 || !plain.a.is_contiguous())
    plain.a = copy(product.a, {empty(product.a.shape(), {float32, product.device()})});
  const bool direct = product.finish.does_nothing() && product.out.dtype() == float32 && product.out.is_contiguous();
  if (!direct) plain.out = allocate_parts(product, 1);
  runtime::note_read(plain.a);
  runtime::note_read(plain.b);
  runtime::note_write(plain.out);
  runtime::launch_on_host(name, [plain, work] { work(plain); });
  if (!direct) add_parts(product, plain.out);
}

void run_host(const Product& product) {
  run_on_host(product.m() > product.n() ? product.transposed() : product, "matmul_host", [](const Product& plain) {
    share_out(plain.n(), plain.m() * plain.k(), [&](std::int64_t first, std::int64_t limit) {
      HWY_DYNAMIC_DISPATCH(multiply_lines)(plain, first, limit);
    });
  });
}

}  // namespace warploom::ops::products
#endif
