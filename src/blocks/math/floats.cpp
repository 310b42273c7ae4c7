#include "blocks/math/floats.hpp"

#include <bit>
#include <cmath>

#include "core/require.hpp"

namespace warploom::math {
namespace {

template <class T>
constexpr Format describe(DType integer) {
  using Limits = std::numeric_limits<T>;
  return {dtype_of<T>,   integer,      8 * sizeof(T), Limits::digits - 1, Limits::max_exponent - 1,
          Limits::min(), Limits::max()};
}

Expr magnitude_bits(const Expr& x) { return bits_of(x) & ~format_of(x).bits(-0.0); }

/// Halves whose products are exact, but for the lowest bit of float64's. A mask cannot overflow as Veltkamp's split
/// can.
DoubleWord split(const Expr& x) {
  const std::int64_t unit = std::int64_t{1} << (format_of(x).fraction_bits / 2 + 1);
  const Expr high = bitcast(bits_of(x) & -unit, x.dtype());
  return {high, opaque(x - high)};
}

}  // namespace

std::int64_t Format::bits(double value) const {
  return dtype == float32 ? std::bit_cast<std::int32_t>(static_cast<float>(value)) : std::bit_cast<std::int64_t>(value);
}

const Format& format_of(const Expr& x) {
  static constexpr Format single = describe<float>(int32);
  static constexpr Format wide = describe<double>(int64);
  ensure(x.dtype() == float32 || x.dtype() == float64, "real functions compute in float32 or float64");
  return x.dtype() == float32 ? single : wide;
}

Exprs constants(const Table& table, DType dtype) {
  Exprs values;
  if (dtype == float32) {
    for (const float value : table.for_float32) values.push_back(constant(value, dtype));
  } else {
    for (const double value : table.for_float64) values.push_back(constant(value, dtype));
  }
  return values;
}

Expr polynomial(const Table& coefficients, const Expr& x) {
  Exprs terms = constants(coefficients, x.dtype());
  Expr sum = terms.back();
  for (terms.pop_back(); !terms.empty(); terms.pop_back()) sum = fma(sum, x, terms.back());
  return sum;
}

Expr like(const Expr& x, double value) { return constant(value, x.dtype()); }
Expr bits_of(const Expr& x) { return bitcast(x, format_of(x).integer); }
Expr magnitude(const Expr& x) { return intrinsic(Intrinsic::abs, x); }
Expr is_nan(const Expr& x) { return intrinsic(Intrinsic::is_nan, x); }
Expr is_infinite(const Expr& x) { return magnitude_bits(x) == format_of(x).bits(infinity); }
Expr reaches(const Expr& x, double limit) { return magnitude_bits(x) >= format_of(x).bits(limit); }
Expr sign_is_set(const Expr& x) { return bits_of(x) < 0; }

Expr with_sign_of(const Expr& x, const Expr& sign) {
  return bitcast(magnitude_bits(x) | (bits_of(sign) & format_of(x).bits(-0.0)), x.dtype());
}

Expr power_of_two(const Expr& exponent, const Format& format) {
  return bitcast((cast(exponent, format.integer) + format.bias) << format.fraction_bits, format.dtype);
}

Expr unless(const Expr& rare, const Expr& usual, const std::function<Expr()>& compute) {
  const Var result = usual;
  when(rare, [&] { result = compute(); });
  return result;
}

NearestInteger nearest_integer(const Expr& x, double factor) {
  // Adding this leaves no room for a fraction.
  const double shifter = std::ldexp(1.5, format_of(x).fraction_bits);
  const Expr shifted = opaque(fma(x, factor, shifter));
  return {opaque(shifted - shifter), bits_of(shifted)};
}

DoubleWord exact_sum(const Expr& a, const Expr& b) {
  const Expr sum = opaque(a + b);
  const Expr from_b = opaque(sum - a);
  const Expr from_a = opaque(sum - from_b);
  return {sum, opaque(opaque(a - from_a) + opaque(b - from_b))};
}

DoubleWord exact_ordered_sum(const Expr& large, const Expr& small) {
  const Expr sum = opaque(large + small);
  return {sum, opaque(small - opaque(sum - large))};
}

DoubleWord exact_product(const Expr& a, const Expr& b) {
  const Expr rounded = opaque(a * b);
  if (target().capabilities.exact_fma) return {rounded, fma(a, b, -rounded)};
  const DoubleWord x = split(a);
  const DoubleWord y = split(b);
  Expr rest = opaque(x.high * y.high - rounded);
  rest = opaque(x.high * y.low + rest);
  rest = opaque(x.low * y.high + rest);
  return {rounded, opaque(x.low * y.low + rest)};
}

DoubleWord product(const DoubleWord& a, const DoubleWord& b) {
  const DoubleWord leading = exact_product(a.high, b.high);
  return {leading.high, opaque(fma(a.high, b.low, fma(a.low, b.high, leading.low)))};
}

DoubleWord double_word(const Table& pieces, DType dtype) {
  const Exprs values = constants(pieces, dtype);
  return {values[0], values[1]};
}

}  // namespace warploom::math
