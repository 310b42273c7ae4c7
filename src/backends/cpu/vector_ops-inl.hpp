// Each operation on one vector. Highway includes this once for each instruction set, hence the guard that toggles.
#if defined(WARPLOOM_CPU_VECTOR_OPS) == defined(HWY_TARGET_TOGGLE)
#ifdef WARPLOOM_CPU_VECTOR_OPS
#undef WARPLOOM_CPU_VECTOR_OPS
#else
#define WARPLOOM_CPU_VECTOR_OPS
#endif

#include <hwy/highway.h>

#include "backends/cpu/arithmetic.hpp"

#if HWY_NATIVE_FMA && HWY_HAVE_FLOAT64
HWY_BEFORE_NAMESPACE();
namespace warploom::backends::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using std::int32_t, std::int64_t, std::uint32_t, std::uint64_t;

template <class D, bool scalar>
struct Operand {
  using T = hn::TFromD<D>;
  HWY_INLINE explicit Operand(Slot slot, std::size_t first = 0)
      : lanes(scalar ? nullptr : slot.array<T>() + first), everywhere(hn::Set(D(), slot.as<T>())) {}
  HWY_INLINE hn::Vec<D> at([[maybe_unused]] std::size_t lane) const {
    if constexpr (scalar) return everywhere;
    if constexpr (!scalar) return hn::LoadU(D(), lanes + lane);
  }
  const T* lanes;
  hn::Vec<D> everywhere;
};

/// Bools have 32 bits whatever was compared.
template <class D>
HWY_INLINE auto to_bools(D d, hn::Mask<D> mask) {
  if constexpr (sizeof(hn::TFromD<D>) == 4) {
    return hn::VecFromMask(d, mask);
  } else {
    return hn::TruncateTo(hn::Rebind<uint32_t, D>(), hn::BitCast(hn::Rebind<uint64_t, D>(), hn::VecFromMask(d, mask)));
  }
}

template <class D, class V>
HWY_INLINE hn::Mask<D> to_mask(D d, V bools) {
  if constexpr (sizeof(hn::TFromD<D>) == 4) {
    return hn::MaskFromVec(hn::BitCast(d, bools));
  } else {
    return hn::MaskFromVec(hn::PromoteTo(d, bools));
  }
}

template <class To, class D>
HWY_INLINE auto convert(D /*d*/, hn::Vec<D> x) {
  using From = hn::TFromD<D>;
  const hn::Rebind<To, D> to;
  const hn::Rebind<uint64_t, D> unsigned64;
  if constexpr (std::is_same_v<From, int64_t>) {
    return hn::TruncateTo(hn::Rebind<uint32_t, D>(), hn::BitCast(unsigned64, x));
  } else if constexpr (std::is_same_v<From, uint32_t> && sizeof(To) == 8) {
    return hn::PromoteTo(unsigned64, x);
  } else if constexpr (sizeof(To) > sizeof(From)) {
    return hn::PromoteTo(to, x);
  } else if constexpr (sizeof(To) < sizeof(From)) {
    return hn::DemoteTo(to, x);
  } else {
    return hn::ConvertTo(to, x);
  }
}

template <class D>
HWY_INLINE auto float16_bits(D /*d*/, hn::Vec<D> x) {
  const auto halves = hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), x);
  return hn::PromoteTo(hn::Rebind<uint32_t, D>(), hn::BitCast(hn::Rebind<std::uint16_t, D>(), halves));
}

template <class D>
HWY_INLINE auto float16_value(D /*d*/, hn::Vec<D> bits) {
  const auto low = hn::TruncateTo(hn::Rebind<std::uint16_t, D>(), bits);
  return hn::PromoteTo(hn::Rebind<float, D>(), hn::BitCast(hn::Rebind<hwy::float16_t, D>(), low));
}

template <class D>
HWY_INLINE auto bfloat16_bits(D /*d*/, hn::Vec<D> x) {
  const hn::Rebind<uint32_t, D> du;
  const auto bits = hn::BitCast(du, x);
  const auto high = hn::ShiftRight<16>(bits);
  const auto rounded = hn::ShiftRight<16>(bits + hn::Set(du, 0x7fff) + (high & hn::Set(du, 1)));
  return hn::IfThenElse(hn::RebindMask(du, hn::Eq(x, x)), rounded, high | hn::Set(du, 0x40));
}

template <class D>
HWY_INLINE auto high_product(D d, hn::Vec<D> a, hn::Vec<D> b) {
  const hn::Repartition<uint64_t, D> pairs;
  const auto odd_a = hn::BitCast(d, hn::ShiftRight<32>(hn::BitCast(pairs, a)));
  const auto odd_b = hn::BitCast(d, hn::ShiftRight<32>(hn::BitCast(pairs, b)));
  return hn::OddEven(hn::BitCast(d, hn::MulEven(odd_a, odd_b)), hn::BitCast(d, hn::ShiftRight<32>(hn::MulEven(a, b))));
}

template <class D>
HWY_INLINE auto quotient(D d, hn::Vec<D> a, hn::Vec<D> b) {
  if constexpr (std::is_floating_point_v<hn::TFromD<D>>) {
    return a / b;
  } else {
    // A double's quotient is too close to cross an integer. Only INT_MIN / -1 leaves the range, and must wrap.
    const hn::Rebind<double, D> doubles;
    const auto truncated = hn::DemoteTo(d, hn::PromoteTo(doubles, a) / hn::PromoteTo(doubles, b));
    return hn::IfThenElse(hn::Eq(b, hn::Set(d, -1)), hn::Neg(a), truncated);
  }
}

// x86's own minimum and maximum treat NaN and zeros just so.
template <class V>
HWY_INLINE V first_if_greater(V a, V b) {
  return HWY_ARCH_X86 ? hn::Max(a, b) : hn::IfThenElse(hn::Lt(b, a), a, b);
}

template <class V>
HWY_INLINE V first_if_less(V a, V b) {
  return HWY_ARCH_X86 ? hn::Min(a, b) : hn::IfThenElse(hn::Lt(a, b), a, b);
}

template <Math math, class D, class A, class V = hn::Vec<D>>
HWY_INLINE auto evaluate([[maybe_unused]] D d, A a, [[maybe_unused]] V b, [[maybe_unused]] V c) {
  using enum Math;
  constexpr bool floating = std::is_floating_point_v<hn::TFromD<D>>;
  if constexpr (math == copy) return a;
  if constexpr (math == sqrt) return hn::Sqrt(a);
  if constexpr (math == floor) return hn::Floor(a);
  if constexpr (math == ceil) return hn::Ceil(a);
  if constexpr (math == trunc) return hn::Trunc(a);
  if constexpr (math == round) return hn::Round(a);
  if constexpr (math == to_int32) return convert<int32_t>(d, a);
  if constexpr (math == to_int64) return convert<int64_t>(d, a);
  if constexpr (math == to_float32) return convert<float>(d, a);
  if constexpr (math == to_float64) return convert<double>(d, a);
  if constexpr (math == to_float16) return float16_bits(d, a);
  if constexpr (math == to_bfloat16) return bfloat16_bits(d, a);
  if constexpr (math == from_float16) return float16_value(d, a);
  if constexpr (math == add) return a + b;
  if constexpr (math == subtract) return a - b;
  if constexpr (math == multiply) return a * b;
  if constexpr (math == multiply_high) return high_product(d, a, b);
  if constexpr (math == divide) return quotient(d, a, b);
  if constexpr (math == min) return hn::Min(a, b);
  if constexpr (math == max) return hn::Max(a, b);
  if constexpr (math == maximum) return hn::IfThenElse(hn::IsNaN(a), a, first_if_greater(a, b));
  if constexpr (math == minimum) return hn::IfThenElse(hn::IsNaN(a), a, first_if_less(a, b));
  if constexpr (math == bit_and) return a & b;
  if constexpr (math == bit_or) return a | b;
  if constexpr (math == bit_xor) return a ^ b;
  if constexpr (math == equal) return to_bools(d, hn::Eq(a, b));
  if constexpr (math == not_equal) return to_bools(d, hn::Not(hn::Eq(a, b)));
  if constexpr (math == less) return to_bools(d, hn::Lt(a, b));
  if constexpr (math == less_equal && floating) return to_bools(d, hn::Le(a, b));
  if constexpr (math == less_equal && !floating) return to_bools(d, hn::Not(hn::Lt(b, a)));
  if constexpr (math == shift_left) return a << b;
  if constexpr (math == shift_right) return a >> b;
  if constexpr (math == fma) return hn::MulAdd(a, b, c);
  if constexpr (math == select) return hn::IfThenElse(to_mask(d, a), b, c);
}

}  // namespace warploom::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
