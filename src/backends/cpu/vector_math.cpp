// The common operations on whole vectors. Highway compiles this file once for each instruction set.
#include <utility>

#include "backends/cpu/arithmetic.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector_math.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace warploom::backends::cpu::HWY_NAMESPACE {

#if HWY_NATIVE_FMA && HWY_HAVE_FLOAT64
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using std::int32_t, std::int64_t, std::uint32_t, std::uint64_t;

constexpr bool has_vector_form(Math math, DType dtype, Shape shape) {
  using enum Math;
  if (!is_defined(math, dtype) || (shape & all_lanes(math)) != all_lanes(math)) return false;
  if (math == ramp) return shape == all_scalars && dtype == uint32;
  if (math == copy) return true;
  if (shape == all_scalars || ((shape & 1) != 0 && (commutes(math) || math == select))) return false;
  if (math == to_int32) return dtype != int32 && dtype != uint32;
  if (math == to_float32) return dtype == int32 || dtype == uint32 || dtype == float64;
  if (math == to_float64) return dtype == int32 || dtype == float32;
  if (math == to_int64) return dtype == int32 || dtype == uint32;
  if (math == divide) return is_floating(dtype) || dtype == int32;
  if (math == multiply) return dtype != int64;
  return math != to_uint32 && math != count_leading_zeros;
}

template <class D, bool scalar>
struct Operand {
  using T = hn::TFromD<D>;
  HWY_INLINE explicit Operand(Slot slot) : lanes(slot.array<T>()), everywhere(hn::Set(D(), slot.as<T>())) {}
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

template <class V>
HWY_INLINE void put(V value, Slot array, std::size_t lane) {
  const hn::DFromV<V> d;
  hn::StoreU(value, d, array.array<hn::TFromD<decltype(d)>>() + lane);
}

template <Math math, class T, Shape shape>
const Step* on_vectors(const Step& step, Frame& frame) {
  constexpr bool through_64_bits =
      result_bytes(math, dtype_of<T>) == 8 || (math == Math::divide && dtype_of<T> == int32);
  using D = hn::Rebind<T, hn::ScalableTag<std::conditional_t<through_64_bits, double, T>>>;
  using First = std::conditional_t<math == Math::select, hn::Rebind<int32_t, D>, D>;
  constexpr std::size_t width = hn::MaxLanes(D());
  const Operand<First, (shape & 1) != 0> a(frame.slots[step.in[0]]);
  const Operand<D, (shape & 2) != 0> b(frame.slots[step.in[1]]);
  const Operand<D, (shape & 4) != 0> c(frame.slots[step.in[2]]);
  const Slot out = frame.slots[step.result];
  static_assert(lane_block % (4 * width) == 0);
  for (std::size_t first = frame.begin, end = frame.end; first < end; first += 4 * width) {
    HWY_UNROLL(4)
    for (std::size_t k = 0; k < 4; ++k) {
      const std::size_t lane = first + k * width;
      put(evaluate<math>(D(), a.at(lane), b.at(lane), c.at(lane)), out, lane);
    }
  }
  return step.next();
}

const Step* ramp_on_vectors(const Step& step, Frame& frame) {
  const hn::ScalableTag<uint32_t> d;
  constexpr uint32_t width = hn::MaxLanes(d);
  const auto stride = frame.slots[step.in[1]].as<uint32_t>();
  const Slot out = frame.slots[step.result];
  auto value = hn::Set(d, frame.slots[step.in[0]].as<uint32_t>()) + hn::Iota(d, frame.begin) * hn::Set(d, stride);
  for (std::size_t lane = frame.begin, end = frame.end; lane < end; lane += width) {
    put(value, out, lane);
    value += hn::Set(d, stride * width);
  }
  return step.next();
}

template <Math math, class T, Shape shape>
constexpr StepFunction function_for() {
  if constexpr (!has_vector_form(math, dtype_of<T>, shape)) {
    return nullptr;
  } else if constexpr (math == Math::ramp) {
    return ramp_on_vectors;
  } else {
    return on_vectors<math, T, shape>;
  }
}

template <class T, int... entry>
StepFunction find(int wanted, std::integer_sequence<int, entry...> /*entries*/) {
  static constexpr StepFunction table[] = {function_for<static_cast<Math>(entry / 8), T, entry % 8>()...};
  return table[wanted];
}

}  // namespace

StepFunction find_vector_function(Math math, DType dtype, Shape shape) {
  constexpr std::make_integer_sequence<int, math_count * 8> entries;
  const int entry = static_cast<int>(math) * 8 + shape;
  if (dtype == int32) return find<int32_t>(entry, entries);
  if (dtype == uint32) return find<uint32_t>(entry, entries);
  if (dtype == int64) return find<int64_t>(entry, entries);
  return dtype == float32 ? find<float>(entry, entries) : find<double>(entry, entries);
}
#else
StepFunction find_vector_function(Math /*math*/, DType /*dtype*/, Shape /*shape*/) { return nullptr; }
#endif

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace warploom::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::backends::cpu {

HWY_EXPORT(find_vector_function);
HWY_EXPORT(target_name);

const char* vector_instructions() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

StepFunction vector_function(Math math, DType dtype, Shape shape) {
  return HWY_DYNAMIC_DISPATCH(find_vector_function)(math, dtype, shape);
}

}  // namespace warploom::backends::cpu
#endif
