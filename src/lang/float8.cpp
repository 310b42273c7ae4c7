#include "lang/float8.hpp"

#include <cmath>

#include "warploom/kernel/value.hpp"

namespace warploom::lang {

using namespace kernel;

Expr decode_float8(const Expr& byte, DType dtype) {
  const Expr bits = cast(byte, uint32);
  if (dtype == float8_e5m2) return unpack_half(bits << 8, 0, float16);
  // In float16's fields, whose exponent is biased by 8 more.
  const Expr magnitude = bits & 0x7f;
  return unpack_half((bits & 0x80) << 8 | select(magnitude == 0x7f, 0x7e00, magnitude << 7), 0, float16) * 256;
}

Expr encode_float8(const Expr& value, DType dtype) {
  const bool is_e5m2 = dtype == float8_e5m2;
  const int fraction_bits = is_e5m2 ? 2 : 3, bias = is_e5m2 ? 15 : 7, dropped = 23 - fraction_bits;
  constexpr int infinity = 0x7f800000;
  const Expr bits = bitcast(value, int32);
  const Expr magnitude = min(bits & 0x7fffffff, infinity);
  const Expr to_even = (magnitude >> dropped & 1) + ((1 << (dropped - 1)) - 1);
  const Expr normal = ((magnitude + to_even) >> dropped) - ((127 - bias) << fraction_bits);
  const int least_normal = (128 - bias) << 23;
  const Expr steps = bitcast(min(magnitude, least_normal), float32) * std::ldexp(1.0, bias - 1 + fraction_bits);
  const Expr code = select(magnitude < least_normal, cast(intrinsic(Intrinsic::round, steps), int32),
                           min(normal, is_e5m2 ? 0x7c : 0x7e));
  return select((bits & 0x7fffffff) > infinity, 0x7f, code) | (bits >> 24 & 0x80);
}

}  // namespace warploom::lang
