// The norms on cpu, a row at a time. The interpreter needs many rows at once to fill its lanes, and those do not fit in
// the nearest cache. Highway compiles this file once for each instruction set.
#include "ops/normalization/host.hpp"

#include <hwy/cache_control.h>

#include <cmath>
#include <vector>

#include "core/thread_pool.hpp"
#include "ops/matmul/product.hpp"
#include "runtime/access.hpp"
#include "runtime/choice.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/normalization/host.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace warploom::ops::normalizing::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> reals;
constexpr hn::CappedTag<float, 1> single;
constexpr std::int64_t lanes = hn::MaxLanes(reals);

/// The sum of `term(tag, column)` from `first` to `limit`, as a tree.
template <class Term>
float sum_of(const Term& term, std::int64_t first, std::int64_t limit) {
  if (limit - first > 64 * lanes) {
    const std::int64_t middle = first + (limit - first) / (2 * lanes) * lanes;
    return sum_of(term, first, middle) + sum_of(term, middle, limit);
  }
  auto sum = hn::Zero(reals);
  for (; first + 4 * lanes <= limit; first += 4 * lanes) {
    sum += (term(reals, first) + term(reals, first + lanes)) +
           (term(reals, first + 2 * lanes) + term(reals, first + 3 * lanes));
  }
  for (; first + lanes <= limit; first += lanes) sum += term(reals, first);
  float rest = 0;
  for (; first < limit; ++first) rest += hn::GetLane(term(single, first));
  return hn::GetLane(hn::SumOfLanes(reals, sum)) + rest;
}

}  // namespace

/// The next row lies `ahead`, in x and in `out`. It is prefetched meanwhile.
void normalize_row(const float* x, const float* weight, const float* bias, std::int64_t length, float eps,
                   bool is_centred, float* out, std::int64_t ahead) {
  const auto average = [&](const auto& term) { return sum_of(term, 0, length) / static_cast<float>(length); };
  const float mean = is_centred ? average([&](auto tag, std::int64_t at) { return hn::LoadU(tag, x + at); }) : 0;
  const auto deviation = [&](auto tag, std::int64_t at) { return hn::LoadU(tag, x + at) - hn::Set(tag, mean); };
  const float variance = average([&](auto tag, std::int64_t at) {
    hwy::Prefetch(x + ahead + at);
    return deviation(tag, at) * deviation(tag, at);
  });
  const float scale = 1 / std::sqrt(variance + eps);
  const auto write = [&](auto tag, std::int64_t at) {
    hwy::Prefetch(out + ahead + at);
    const auto normalized = deviation(tag, at) * hn::Set(tag, scale);
    hn::StoreU(hn::MulAdd(normalized, hn::LoadU(tag, weight + at), hn::LoadU(tag, bias + at)), tag, out + at);
  };
  std::int64_t at = 0;
  for (; at + lanes <= length; at += lanes) write(reals, at);
  for (; at < length; ++at) write(single, at);
}

}  // namespace warploom::ops::normalizing::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::ops::normalizing {

HWY_EXPORT(normalize_row);

namespace {

void normalize_rows(const Array& x, const LayerNormOptions& options, bool is_centred, const Array& out) {
  const std::int64_t length = x.shape(-1);
  // These stand in for what was not given, and change no value.
  const std::vector ones(options.weight.defined() ? 0 : length, 1.0f),
      zeros(options.bias.defined() ? 0 : length, -0.0f);
  const float* const weight = ones.empty() ? static_cast<const float*>(options.weight.data_ptr()) : ones.data();
  const float* const bias = zeros.empty() ? static_cast<const float*>(options.bias.data_ptr()) : zeros.data();
  const auto* const from = static_cast<const float*>(x.data_ptr());
  auto* const to = static_cast<float*>(out.data_ptr());
  share_out(x.size() / length, length, [&](std::int64_t first, std::int64_t limit) {
    for (std::int64_t start = first * length; start < limit * length; start += length)
      HWY_DYNAMIC_DISPATCH(normalize_row)(from + start, weight, bias, length, static_cast<float>(options.eps),
                                          is_centred, to + start, start + length < limit * length ? length : 0);
  });
}

}  // namespace

std::function<void()> on_host(const Array& x, const LayerNormOptions& options, bool is_centred, const Array& out) {
  const auto is_plain = [](const Array& a) { return !a.defined() || (a.dtype() == float32 && a.is_contiguous()); };
  if (!products::has_host_vectors(x.device().info())) return {};
  // Shorter rows fill no vector, and the engine shares out a longer one among the threads.
  if (x.shape(-1) < 32 || x.shape(-1) > 1 << 16) return {};
  if (!is_plain(x) || !is_plain(out) || !is_plain(options.weight) || !is_plain(options.bias)) return {};
  return [=] {
    for (const Array& given : {x, options.weight, options.bias}) {
      if (given.defined()) runtime::note_read(given);
    }
    runtime::launch_on_host("norm_host", [=] { normalize_rows(x, options, is_centred, out); });
  };
}

}  // namespace warploom::ops::normalizing
#endif
