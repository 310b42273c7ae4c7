#include <cmath>
#include <numbers>

#include "blocks/math/coefficients.hpp"
#include "blocks/math/functions.hpp"

// x = 2^k * (1 + f) with 1 + f in [sqrt(1/2), sqrt(2)), and log(1 + f) = 2 atanh(s) with s = f / (2 + f).
namespace warploom::math {
namespace {

struct Decomposed {
  Expr k;
  Expr f;
};

/// For a positive, normal x.
Decomposed decompose(const Expr& x) {
  const Format& format = format_of(x);
  const Expr k = (bits_of(x) - format.bits(std::numbers::sqrt2 / 2)) >> format.fraction_bits;
  const Expr near_one = bitcast(bits_of(x) - (k << format.fraction_bits), format.dtype);
  return {cast(cast(k, int32), format.dtype), opaque(near_one - 1)};
}

/// For any positive, finite x.
Decomposed decompose_subnormal(const Expr& x) {
  const Format& format = format_of(x);
  const Expr subnormal = !reaches(x, format.smallest_normal);
  const Decomposed parts = decompose(select(subnormal, opaque(x) * std::ldexp(1.0, format.width), x));
  return {opaque(parts.k - select(subnormal, like(x, format.width), 0)), parts.f};
}

/// f - log(1 + f), so that its rounding errors matter little.
Expr shortfall(const Expr& f) {
  const Expr s = f / (f + 2);
  const Expr square = s * s;
  return opaque(s * (f - square * polynomial(log_terms, square)));
}

Expr is_positive_normal(const Expr& x) {
  const Format& format = format_of(x);
  return (bits_of(x) >= format.bits(format.smallest_normal)) & (bits_of(x) < format.bits(infinity));
}

Expr logarithm(const Expr& x, const std::function<Expr(const Decomposed&)>& combine) {
  return unless(!is_positive_normal(x), combine(decompose(x)), [&] {
    const Expr positive = select(reaches(x, infinity), x, combine(decompose_subnormal(x)));
    const Expr zero = bits_of(magnitude(x)) == 0;
    return select(zero, like(x, -infinity), select(sign_is_set(x), like(x, not_a_number), positive));
  });
}

/// log(x) + extra, for an `extra` near the result's last bit.
Expr natural(const Decomposed& x, const Expr& extra = {}) {
  const DoubleWord ln2 = double_word(ln2_pieces, x.f.dtype());
  const Expr small = fma(x.k, -ln2.low, extra.defined() ? shortfall(x.f) - extra : shortfall(x.f));
  return fma(x.k, ln2.high, opaque(x.f - opaque(small)));
}

/// With a relative error hundreds of times below the format's own, which a large exponent will multiply.
DoubleWord precise_log(const Expr& x) {
  const auto [k, f] = decompose_subnormal(x);
  const DoubleWord divisor = exact_ordered_sum(like(x, 2), f);
  const Expr quotient = opaque(f / divisor.high);
  const DoubleWord back = product({quotient, like(x, 0)}, divisor);
  const DoubleWord s = {quotient, opaque(opaque(f - back.high) - back.low) / divisor.high};

  const DoubleWord square = product(s, s);
  const DoubleWord two_thirds = double_word(two_thirds_pieces, x.dtype());
  const DoubleWord series = exact_ordered_sum(
      two_thirds.high, opaque(fma(square.high, polynomial(precise_log_terms, square.high), two_thirds.low)));
  const DoubleWord tail = product(product(square, s), series);

  const DoubleWord ln2 = double_word(ln2_pieces, x.dtype());
  const DoubleWord fraction = exact_ordered_sum(opaque(s.high * 2), tail.high);
  const DoubleWord sum = exact_ordered_sum(opaque(k * ln2.high), fraction.high);
  return exact_ordered_sum(sum.high, opaque(fma(k, ln2.low, fma(s.low, 2, tail.low) + fraction.low + sum.low)));
}

/// C's rules for a base that is not positive and finite, or an exponent that is not finite. `usual` is |base|^exponent.
Expr unusual_pow(const Expr& base, const Expr& exponent, const Expr& usual) {
  const auto is_whole = [](const Expr& x) { return intrinsic(Intrinsic::trunc, x) == x; };
  const Expr size = magnitude(base);
  const Expr zero = bits_of(size) == 0;
  const Expr extreme_base = zero | is_infinite(base);
  const Expr whole = is_infinite(exponent) | is_whole(exponent);
  const Expr odd = whole & !is_infinite(exponent) & !is_whole(exponent * 0.5);

  const Expr limit = select((size > 1) == (exponent > 0), like(base, infinity), 0);
  Expr result = select(extreme_base | is_infinite(exponent), limit, usual);
  result = select(size == 1, 1, result);
  result = select(odd, with_sign_of(result, base), result);
  const Expr undefined = is_nan(base) | is_nan(exponent) | (sign_is_set(base) & !extreme_base & !whole);
  const Expr one = (bits_of(magnitude(exponent)) == 0) | (bits_of(base) == format_of(base).bits(1));
  return select(one, 1, select(undefined, like(base, not_a_number), result));
}

}  // namespace

Expr real_log(const Expr& x) {
  if (driver_is_accurate()) return intrinsic(Intrinsic::log, x);
  return logarithm(x, [](const Decomposed& parts) { return natural(parts); });
}

Expr real_log2(const Expr& x) {
  // CUDA's own is not exact at every power of two.
  const DoubleWord factor = double_word(log2_e_pieces, x.dtype());
  return logarithm(x, [&](const Decomposed& parts) {
    const Expr small = opaque(fma(shortfall(parts.f), -factor.high, parts.f * factor.low));
    return parts.k + opaque(fma(parts.f, factor.high, small));
  });
}

Expr real_log10(const Expr& x) {
  if (driver_is_accurate()) return intrinsic(Intrinsic::log10, x);
  const DoubleWord factor = double_word(log10_e_pieces, x.dtype());
  const DoubleWord per_bit = double_word(log10_2_pieces, x.dtype());
  return logarithm(x, [&](const Decomposed& parts) {
    const Expr small = opaque(fma(shortfall(parts.f), -factor.high, fma(parts.k, per_bit.low, parts.f * factor.low)));
    return fma(parts.k, per_bit.high, opaque(fma(parts.f, factor.high, small)));
  });
}

Expr real_log1p(const Expr& x) {
  if (driver_is_accurate()) return intrinsic(Intrinsic::log1p, x);
  const Expr sum = opaque(x + 1);
  const Expr lost = opaque(x - opaque(sum - 1));
  const Expr usual = with_sign_of(natural(decompose(sum), lost / sum), x);
  return unless(!is_positive_normal(sum), usual, [&] {
    const Expr negative = select(bits_of(x) == format_of(x).bits(-1), like(x, -infinity), not_a_number);
    return select(sign_is_set(x), negative, x);
  });
}

Expr real_pow(const Expr& base, const Expr& exponent) {
  if (driver_is_accurate()) return intrinsic(Intrinsic::pow, base, exponent);
  const Expr usual = precise_exp(product(precise_log(magnitude(base)), {exponent, like(base, 0)}));
  return unless((!is_positive_normal(base)) | reaches(exponent, infinity), usual,
                [&] { return unusual_pow(base, exponent, usual); });
}

}  // namespace warploom::math
