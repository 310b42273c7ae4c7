// A few rows times quantized weights, on cpu. Each lane of a vector takes one word of codes, so x is first put in the
// order in which the lanes meet its columns. Highway compiles this file once for each instruction set.
#include <algorithm>
#include <bit>
#include <vector>

#include "core/thread_pool.hpp"
#include "ops/quant/product.hpp"
#include "runtime/access.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/quant/host.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace warploom::ops::quant::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Reals = hn::ScalableTag<float>;
using Integers = hn::RebindToSigned<Reals>;
constexpr int lanes = hn::MaxLanes(Reals());

template <class Half>
void widen_halves(const Half* halves, std::int64_t count, float* reals) {
  const hn::Rebind<Half, Reals> narrow;
  for (std::int64_t at = 0; at < count; at += lanes) {
    Half last[lanes] = {};
    const bool is_short = count - at < lanes;
    if (is_short) std::copy(halves + at, halves + count, last);
    hn::StoreU(hn::PromoteTo(Reals(), hn::LoadU(narrow, is_short ? last : halves + at)), Reals(), reals + at);
  }
}

/// Some elements of a row-major array as float32, with room to read a vector past them.
std::vector<float> widened(const Array& factors, std::int64_t first, std::int64_t count) {
  std::vector<float> reals(count + lanes);
  const void* const data = factors.data_ptr();
  if (factors.dtype() == float32) std::copy_n(static_cast<const float*>(data) + first, count, reals.data());
  if (factors.dtype() == float16) widen_halves(static_cast<const hwy::float16_t*>(data) + first, count, reals.data());
  if (factors.dtype() == bfloat16) widen_halves(static_cast<const hwy::bfloat16_t*>(data) + first, count, reals.data());
  return reals;
}

struct Line {
  const std::int32_t* codes;
  const float* scales;
  /// Null where the format has none.
  const float* offsets;
  int words, last_group;
  /// From a word's number to its group's.
  int shift;
};

/// Its products with `Rows` rows of x go to `out`, `pitch` apart.
template <int Bits, int Rows>
void multiply_line(const Line& line, const float* x, float* out, std::int64_t pitch) {
  constexpr int per_word = 32 / Bits, chains = 4 / Rows;
  const Reals reals;
  const Integers integers;
  const std::int64_t x_pitch = std::int64_t{line.words} * per_word;
  const auto lane_groups = hn::ShiftRightSame(hn::Iota(integers, 0), line.shift);
  hn::Vec<Reals> sums[4] = {hn::Zero(reals), hn::Zero(reals), hn::Zero(reals), hn::Zero(reals)};
  for (int word = 0; word < line.words; word += lanes, x += std::ptrdiff_t{lanes} * per_word) {
    const int group = std::min(word >> line.shift, line.last_group);
    const auto spread = hn::IndicesFromVec(reals, hn::Min(lane_groups, hn::Set(integers, line.last_group - group)));
    const auto scale = hn::TableLookupLanes(hn::LoadU(reals, line.scales + group), spread);
    const auto offset = line.offsets != nullptr ? hn::TableLookupLanes(hn::LoadU(reals, line.offsets + group), spread)
                                                : hn::Mul(scale, hn::Set(reals, -(1 << (Bits - 1))));
    const auto codes = hn::LoadU(integers, line.codes + word);
#pragma GCC unroll 8
    for (int index = 0; index < per_word; ++index) {
      const auto code =
          hn::And(hn::ShiftRightSame(codes, quantized::code_shift(index, Bits)), hn::Set(integers, (1 << Bits) - 1));
      const auto weight = hn::MulAdd(hn::ConvertTo(reals, code), scale, offset);
#pragma GCC unroll 4
      for (int i = 0; i < Rows; ++i) {
        auto& sum = sums[i + index % chains];
        sum = hn::MulAdd(weight, hn::LoadU(reals, x + i * x_pitch + std::ptrdiff_t{index} * lanes), sum);
      }
    }
  }
  if (Rows == 1) sums[0] = hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
#pragma GCC unroll 4
  for (int i = 0; i < Rows; ++i) out[i * pitch] = hn::GetLane(hn::SumOfLanes(reals, sums[i]));
}

template <int Bits>
void multiply_with(const products::Product& product, const Weights& weights) {
  constexpr int per_word = 32 / Bits;
  const std::int64_t m = product.m(), n = product.n(), k = product.k();
  const std::int64_t words = weights.codes.shape(1), groups = weights.scales.shape(1), x_pitch = words * per_word;
  std::vector<float> x(m * x_pitch);
  const auto* given = static_cast<const float*>(product.a.data_ptr());
  for (std::int64_t row = 0; row < m; ++row) {
    for (std::int64_t column = 0; column < k; ++column) {
      const std::int64_t word = column / per_word;
      x[row * x_pitch + (word - word % lanes) * per_word + column % per_word * lanes + word % lanes] = *given++;
    }
  }
  const auto* const codes = static_cast<const std::int32_t*>(weights.codes.data_ptr());
  auto* const out = static_cast<float*>(product.out.data_ptr());
  const int shift = weights.group_shift() - std::countr_zero(unsigned{per_word});
  share_out(n, m * k, [&](std::int64_t first, std::int64_t limit) {
    const std::int64_t count = (limit - first) * groups;
    const std::vector<float> scales = widened(weights.scales, first * groups, count);
    const std::vector<float> offsets =
        weights.offsets.defined() ? widened(weights.offsets, first * groups, count) : std::vector<float>();
    for (std::int64_t j = first; j < limit; ++j) {
      const std::int64_t place = (j - first) * groups;
      const Line line{codes + j * words,
                      &scales[place],
                      offsets.empty() ? nullptr : &offsets[place],
                      static_cast<int>(words),
                      static_cast<int>(groups - 1),
                      shift};
      std::int64_t row = 0;
      for (; row + 4 <= m; row += 4) multiply_line<Bits, 4>(line, &x[row * x_pitch], out + row * n + j, n);
      for (; row < m; ++row) multiply_line<Bits, 1>(line, &x[row * x_pitch], out + row * n + j, n);
    }
  });
}

}  // namespace

void multiply_on_host(const products::Product& product, const Weights& weights) {
  (weights.format->bits == 4 ? multiply_with<4> : multiply_with<8>)(product, weights);
}

}  // namespace warploom::ops::quant::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::ops::quant {

HWY_EXPORT(multiply_on_host);

bool host_accepts(const Product& product, const DeviceInfo& device) {
  return products::has_host_vectors(device) && product.weights.scales.is_contiguous() && product.k() > 0;
}

void run_host(const Product& product) {
  runtime::note_read(product.weights.scales);
  products::run_on_host(product, "quant_matmul_host", [weights = product.weights](const products::Product& plain) {
    HWY_DYNAMIC_DISPATCH(multiply_on_host)(plain, weights);
  });
}

}  // namespace warploom::ops::quant
#endif
