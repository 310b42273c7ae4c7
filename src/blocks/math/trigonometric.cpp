#include <bit>
#include <cmath>
#include <numbers>

#include "blocks/math/coefficients.hpp"
#include "blocks/math/functions.hpp"

namespace warploom::math {
namespace {

/// x = quadrant * pi / 2 + r, with |r| little above pi / 4. Only the int32 quadrant's last two bits count.
struct Reduced {
  Expr quadrant;
  Expr r;
};

/// `count` words of `two_over_pi`, most significant first, from the bit at `position`, which is at most `last`.
/// A shifter made of selects needs neither a buffer nor an indexed array.
Exprs window_of_two_over_pi(const Expr& position, int last, int count) {
  const unsigned last_word = last / 32;
  Exprs words;
  for (unsigned i = 0; i <= last_word + count; ++i) words.push_back(constant(two_over_pi[i], uint32));
  for (unsigned step = std::bit_floor(last_word); step > 0; step /= 2) {
    const Expr shifted = (position & (step * 32)) != 0;
    for (unsigned i = 0; i < step + count && i + step < words.size(); ++i) {
      words[i] = select(shifted, words[i + step], words[i]);
    }
  }
  const Expr shift = position & 31;
  for (int i = 0; i < count; ++i) words[i] = (words[i] << shift) | ((words[i + 1] >> 1) >> (31 - shift));
  words.resize(count);
  return words;
}

/// The low words of a product, as many as `a` has. All three lists start with the most significant.
Exprs multiply_words(const Exprs& a, const Exprs& b) {
  Exprs sum(a.size(), constant(0, uint32));
  for (std::size_t j = 0; j < b.size(); ++j) {
    const Expr& factor = b[b.size() - 1 - j];
    Expr carry = constant(0, uint32);
    for (std::size_t i = a.size(); i-- > j;) {
      const Expr low = a[i] * factor + carry;
      sum[i - j] = sum[i - j] + low;
      carry = multiply_high(a[i], factor) + cast(low < carry, uint32) + cast(sum[i - j] < low, uint32);
    }
  }
  return sum;
}

/// Payne and Hanek's reduction: of x * 2 / pi, only the bits that are neither whole turns nor negligible are formed.
Reduced reduce_large(const Expr& x) {
  const Format& format = format_of(x);
  const std::int64_t implicit_one = std::int64_t{1} << format.fraction_bits;
  const Expr bits = bits_of(magnitude(x));
  const Expr significand = (bits & (implicit_one - 1)) | implicit_one;
  Exprs significand_words = {cast(significand, uint32)};
  if (format.width == 64) significand_words.insert(significand_words.begin(), cast(significand >> 32, uint32));

  // The window starts at the bit whose product with the significand's last has the weight 2.
  const int offset = 62 - format.bias - format.fraction_bits;
  const Expr position = cast(bits >> format.fraction_bits, int32) + offset;
  const Exprs window = window_of_two_over_pi(position, 2 * format.bias + 1 + offset, 3 * format.width / 32);
  const Exprs turns = multiply_words(window, significand_words);

  // Sixteen bits at a time convert exactly, and add exactly for as long as they cancel.
  const Expr top = bitcast(turns[0], int32);
  DoubleWord fraction = {cast((top << 2) >> 18, format.dtype) * 0x1p-14, like(x, 0)};
  for (int piece = 1; piece < (format.width == 32 ? 5 : 9); ++piece) {
    const Expr digits = bitcast(piece % 2 == 0 ? turns[piece / 2] >> 16 : turns[piece / 2] & 0xffff, int32);
    const Expr term = opaque(cast(digits, format.dtype) * std::ldexp(1.0, -14 - 16 * piece));
    const DoubleWord sum = exact_ordered_sum(opaque(fraction.high), term);
    fraction = {sum.high, fraction.low + sum.low};
  }
  const DoubleWord angle = product(fraction, double_word(half_pi_pieces, format.dtype));
  const Expr quadrant = (top + (1 << 29)) >> 30;
  const Expr r = select(reaches(x, infinity), like(x, not_a_number), angle.high + angle.low);
  return {select(sign_is_set(x), -quadrant, quadrant), select(sign_is_set(x), -r, r)};
}

/// Cody and Waite's reduction, which takes pi / 2 away piece by piece.
Reduced reduce(const Expr& x) {
  const bool fused = target().capabilities.exact_fma;
  const NearestInteger k = nearest_integer(x, 2 / std::numbers::pi);
  Expr usual = x;
  for (const Expr& piece : constants(fused ? half_pi_pieces : short_half_pi_pieces, x.dtype())) {
    usual = opaque(fma(k.value, -piece, usual));
  }
  const Var quadrant = cast(k.low_bits, int32);
  const Var r = usual;
  const Format& format = format_of(x);
  when(reaches(x, fused ? format.pick(0x1p17, 0x1p30) : format.pick(0x1p12, 0x1p20)), [&] {
    const Reduced large = reduce_large(x);
    quadrant = large.quadrant;
    r = large.r;
  });
  return {quadrant, r};
}

}  // namespace

SinCos real_sin_cos(const Expr& x) {
  if (driver_is_accurate()) return {intrinsic(Intrinsic::sin, x), intrinsic(Intrinsic::cos, x)};
  const auto [quadrant, r] = reduce(x);
  const Expr square = r * r;
  const Expr sine = fma(opaque(polynomial(sin_terms, square) * square), r, r);
  const Expr cosine = fma(fma(polynomial(cos_terms, square), square, -0.5), square, 1);
  const Expr swapped = (quadrant & 1) != 0;
  const auto negate_in_lower_half = [](const Expr& value, const Expr& turn) {
    return select((turn & 2) != 0, -opaque(value), value);
  };
  // The sums above lose the sign of zero.
  const Expr signed_sine = negate_in_lower_half(select(swapped, cosine, sine), quadrant);
  return {select(bits_of(x) == format_of(x).bits(-0.0), x, signed_sine),
          negate_in_lower_half(select(swapped, sine, cosine), quadrant + 1)};
}

Expr real_atan2(const Expr& y, const Expr& x) {
  if (driver_is_accurate()) return intrinsic(Intrinsic::atan2, y, x);
  const Expr across = magnitude(x);
  const Expr up = magnitude(y);
  const Expr steep = up > across;
  const Expr small = select(steep, across, up);
  const Expr large = select(steep, up, across);
  const Expr t = opaque(select(bits_of(small) == bits_of(large), cast(large > 0, x.dtype()), small / large));
  const Expr square = t * t;
  const Expr octant = opaque(fma(opaque(polynomial(atan_terms, square) * square), t, t));

  // The angle is 0, 1 or 2 right angles, plus or minus that within the octant.
  const Expr leftward = sign_is_set(x);
  const Expr right_angles = select(steep, like(x, 1), select(leftward, like(x, 2), 0));
  const DoubleWord half_pi = double_word(half_pi_pieces, x.dtype());
  const Expr rest = opaque(fma(right_angles, half_pi.low, select(steep == leftward, octant, -octant)));
  return select(is_nan(x) | is_nan(y), like(x, not_a_number), with_sign_of(fma(right_angles, half_pi.high, rest), y));
}

}  // namespace warploom::math
