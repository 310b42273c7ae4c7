#pragma once

#include "backends/cpu/machine.hpp"
#include "warploom/dtype.hpp"

namespace warploom::backends::cpu {

/// The machine's arithmetic, to which the IR's is reduced. An operation's dtype is that of its operands.
enum class Math : std::uint8_t {
  // One operand.
  copy,
  sqrt,
  floor,
  ceil,
  trunc,
  round,
  count_leading_zeros,
  to_int32,
  to_uint32,
  to_int64,
  to_float32,
  to_float64,
  to_float16,  ///< these two give the half's bits
  to_bfloat16,
  from_float16,
  // Two.
  ramp,  ///< first + lane * second, of two scalars
  add,
  multiply,
  multiply_high,
  min,
  max,
  bit_and,
  bit_or,
  bit_xor,
  equal,
  not_equal,
  less,
  less_equal,
  subtract,
  divide,
  maximum,  ///< these two give the first operand if it is NaN or strictly beyond the second, else the second
  minimum,
  shift_left,
  shift_right,
  // Three.
  fma,
  select,
};
inline constexpr int math_count = static_cast<int>(Math::select) + 1;

constexpr int operand_count(Math math) { return math < Math::ramp ? 1 : math < Math::fma ? 2 : 3; }
constexpr bool is_comparison(Math math) { return math >= Math::equal && math <= Math::less_equal; }
/// In its first two operands.
constexpr bool commutes(Math math) { return (math >= Math::add && math <= Math::not_equal) || math == Math::fma; }

constexpr int result_bytes(Math math, DType dtype) {
  if (math == Math::to_int64 || math == Math::to_float64) return 8;
  return is_comparison(math) || (math >= Math::to_int32 && math <= Math::from_float16) ? 4 : itemsize(dtype);
}

/// One dtype stands for all on which the operation does the same to the bits.
constexpr DType canonical_dtype(Math math, DType dtype) {
  using enum Math;
  if (dtype == bool_) return uint32;
  if (math == copy || math == select || (math >= bit_and && math <= bit_xor)) {
    return itemsize(dtype) == 8 ? int64 : uint32;
  }
  const bool ignores_sign = math == ramp || math == add || math == subtract || math == multiply || math == equal ||
                            math == not_equal || math == shift_left;
  return ignores_sign && dtype == int32 ? uint32 : dtype;
}

constexpr bool is_defined(Math math, DType dtype) {
  using enum Math;
  if (canonical_dtype(math, dtype) != dtype) return false;
  if ((math >= sqrt && math <= round) || math == maximum || math == minimum) return is_floating(dtype);
  if (math == to_float16 || math == to_bfloat16) return dtype == float32;
  if (math == count_leading_zeros || math == multiply_high || math == from_float16) return dtype == uint32;
  if (math == ramp || math == shift_left || math == shift_right) return is_integer(dtype);
  return math != fma || is_floating(dtype);
}

/// Bit k is set if operand k is a scalar. Operands that an operation lacks count as scalars.
using Shape = int;
inline constexpr Shape all_scalars = 7;
constexpr Shape all_lanes(Math math) { return all_scalars & ~((1 << operand_count(math)) - 1); }

/// An operation that commutes has its lane array first.
constexpr bool is_usual(Math math, Shape shape) {
  return (shape & all_lanes(math)) == all_lanes(math) && !(commutes(math) && (shape & 3) == 1);
}

// These take a canonical dtype.

/// Scalars to a scalar.
StepFunction scalar_function(Math math, DType dtype);
/// A plain loop, for operands that are all lane arrays (but scalars for `ramp`).
StepFunction loop_function(Math math, DType dtype);
/// With this processor's vector instructions; null if there is no such form, or if it is a link (chain.hpp).
StepFunction vector_function(Math math, DType dtype, Shape shape);
/// Their name, such as "AVX2".
const char* vector_instructions();

}  // namespace warploom::backends::cpu
