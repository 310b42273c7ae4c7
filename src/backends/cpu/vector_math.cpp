// Vector operations that cannot be links of a chain, mostly as they mix 32 and 64 bits. Highway compiles this file once
// for each instruction set.
#include <utility>

#include "backends/cpu/arithmetic.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector_math.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/vector_ops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warploom::backends::cpu::HWY_NAMESPACE {

#if HWY_NATIVE_FMA && HWY_HAVE_FLOAT64
namespace {

constexpr bool has_vector_form(Math math, DType dtype, Shape shape) {
  using enum Math;
  if (!is_defined(math, dtype) || !is_usual(math, shape)) return false;
  if (shape == all_scalars || (math == select && (shape & 1) != 0)) return false;
  if (math == to_int32) return itemsize(dtype) == 8;
  if (math == to_float32) return dtype == float64;
  if (math == to_float64) return dtype == int32 || dtype == float32;
  if (math == to_int64) return dtype == int32 || dtype == uint32;
  if (math == divide) return dtype == int32;
  return (math == select || is_comparison(math)) && itemsize(dtype) == 8;
}

template <class V>
HWY_INLINE void put(V value, Slot array, std::size_t lane) {
  const hn::DFromV<V> d;
  hn::StoreU(value, d, array.array<hn::TFromD<decltype(d)>>() + lane);
}

template <Math math, class T, Shape shape>
const Step* on_vectors(const Step& step, Frame& frame) {
  using D = hn::Rebind<T, hn::ScalableTag<double>>;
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

template <Math math, class T, Shape shape>
constexpr StepFunction function_for() {
  if constexpr (has_vector_form(math, dtype_of<T>, shape)) return on_vectors<math, T, shape>;
  return nullptr;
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
