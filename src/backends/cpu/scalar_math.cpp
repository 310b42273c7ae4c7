// What each operation means, one element at a time.
#include <cmath>
#include <limits>
#include <utility>

#include "backends/cpu/arithmetic.hpp"
#include "core/element.hpp"
#include "core/host/fma.hpp"

namespace warploom::backends::cpu {
namespace {

/// Gives 0 where C++ leaves the result undefined.
template <class To, class From>
To convert(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    constexpr auto lowest = static_cast<double>(std::numeric_limits<To>::min());
    constexpr auto beyond = 2 * static_cast<double>(To{1} << (std::numeric_limits<To>::digits - 1));
    if (!((x >= lowest || x > lowest - 1) && x < beyond)) return 0;
  }
  return static_cast<To>(x);
}

template <class T>
T quotient(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) return 0;
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) return static_cast<T>(0 - static_cast<BitsOf<T>>(a));
  }
  return a / b;
}

std::uint32_t bfloat16_bits(float x) {
  const auto bits = std::bit_cast<std::uint32_t>(x);
  return std::isnan(x) ? (bits >> 16) | 0x40 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

template <Math math, class T>
using FirstOperand = std::conditional_t<math == Math::select, std::uint32_t, T>;

template <Math math, class T>
auto evaluate(FirstOperand<math, T> a, [[maybe_unused]] T b, [[maybe_unused]] T c) {
  using enum Math;
  using Wrapping = std::conditional_t<std::is_integral_v<T>, BitsOf<T>, T>;
  constexpr int shift_mask = 8 * sizeof(T) - 1;
  if constexpr (math == copy) return a;
  if constexpr (math == sqrt) return std::sqrt(a);
  if constexpr (math == floor) return std::floor(a);
  if constexpr (math == ceil) return std::ceil(a);
  if constexpr (math == trunc) return std::trunc(a);
  if constexpr (math == round) return std::nearbyint(a);
  if constexpr (math == count_leading_zeros) return std::countl_zero(a);
  if constexpr (math == to_int32) return convert<std::int32_t>(a);
  if constexpr (math == to_uint32) return convert<std::uint32_t>(a);
  if constexpr (math == to_int64) return convert<std::int64_t>(a);
  if constexpr (math == to_float32) return convert<float>(a);
  if constexpr (math == to_float64) return convert<double>(a);
  if constexpr (math == to_float16) return std::uint32_t{half_bits(a, float16)};
  if constexpr (math == to_bfloat16) return bfloat16_bits(a);
  if constexpr (math == from_float16) return half_value(static_cast<std::uint16_t>(a), float16);
  if constexpr (math == ramp) return Wrapping(a) + Wrapping(b) * Wrapping(c);
  if constexpr (math == add) return Wrapping(a) + Wrapping(b);
  if constexpr (math == subtract) return Wrapping(a) - Wrapping(b);
  if constexpr (math == multiply) return Wrapping(a) * Wrapping(b);
  if constexpr (math == multiply_high) return static_cast<std::uint32_t>(std::uint64_t{a} * b >> 32);
  if constexpr (math == divide) return quotient(a, b);
  if constexpr (math == min) return a < b ? a : b;
  if constexpr (math == max) return a > b ? a : b;
  if constexpr (math == maximum) return std::isnan(a) || a > b ? a : b;
  if constexpr (math == minimum) return std::isnan(a) || a < b ? a : b;
  if constexpr (math == bit_and) return a & b;
  if constexpr (math == bit_or) return a | b;
  if constexpr (math == bit_xor) return a ^ b;
  if constexpr (math == equal) return a == b ? true_bits : 0;
  if constexpr (math == not_equal) return a != b ? true_bits : 0;
  if constexpr (math == less) return a < b ? true_bits : 0;
  if constexpr (math == less_equal) return a <= b ? true_bits : 0;
  if constexpr (math == shift_left) return Wrapping(a) << (b & shift_mask);
  if constexpr (math == shift_right) return a >> (b & shift_mask);
  if constexpr (math == fma) return host::fma(a, b, c);
  if constexpr (math == select) return a != 0 ? b : c;
}

template <Math math, class T>
const Step* on_scalars(const Step& step, Frame& frame) {
  Slot* slots = frame.slots;
  slots[step.result] = Slot::of(evaluate<math, T>(slots[step.in[0]].as<FirstOperand<math, T>>(),
                                                  slots[step.in[1]].as<T>(), slots[step.in[2]].as<T>()));
  return step.next();
}

template <Math math, class T>
const Step* on_lanes(const Step& step, Frame& frame) {
  const Slot a = frame.slots[step.in[0]], b = frame.slots[step.in[1]], c = frame.slots[step.in[2]];
  auto* out = frame.slots[step.result].array<decltype(evaluate<math, T>({}, {}, {}))>();
  for (int lane = frame.begin, end = frame.end; lane < end; ++lane) {
    if constexpr (math == Math::ramp) {
      out[lane] = evaluate<math, T>(a.as<T>(), b.as<T>(), lane);
    } else {
      out[lane] =
          evaluate<math, T>(a.array<FirstOperand<math, T>>()[lane], operand_count(math) > 1 ? b.array<T>()[lane] : T{},
                            operand_count(math) > 2 ? c.array<T>()[lane] : T{});
    }
  }
  return step.next();
}

struct Functions {
  StepFunction scalar = nullptr;
  StepFunction loop = nullptr;
};

template <Math math, class T>
constexpr Functions functions_for() {
  if constexpr (is_defined(math, dtype_of<T>)) return {on_scalars<math, T>, on_lanes<math, T>};
  return {};
}

template <class T>
constexpr auto table = []<int... math>(std::integer_sequence<int, math...>) {
  return std::array{functions_for<static_cast<Math>(math), T>()...};
}(std::make_integer_sequence<int, math_count>{});

Functions find(Math math, DType dtype) {
  const auto row = static_cast<int>(math);
  if (dtype == int32) return table<std::int32_t>[row];
  if (dtype == uint32) return table<std::uint32_t>[row];
  if (dtype == int64) return table<std::int64_t>[row];
  return dtype == float32 ? table<float>[row] : table<double>[row];
}

}  // namespace

StepFunction scalar_function(Math math, DType dtype) { return find(math, dtype).scalar; }
StepFunction loop_function(Math math, DType dtype) { return find(math, dtype).loop; }

}  // namespace warploom::backends::cpu
