#include "print/wgsl.hpp"

namespace warploom::print {
namespace {

constexpr std::string_view functions[] = {
    // Drivers may assume that arithmetic sees no NaN, so these look at bits.
    "fn is_nan_f32(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }",
    "fn is_nan_f64(x: f64) -> bool { return (bitcast<i64>(x) & 0x7fffffffffffffffli) > 0x7ff0000000000000li; }",
    "fn bits_f32(bits: u32) -> f32 { return bitcast<f32>(bits); }",
    "fn bits_f64(bits: u64) -> f64 { return bitcast<f64>(bits); }",
    // Zero is added, since two XORs in a row would cancel.
    "fn opaque_f32(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) + args.zero); }",
    "fn opaque_f64(x: f64) -> f64 { return bitcast<f64>(bitcast<u64>(x) + u64(args.zero)); }",

    R"(fn divide_f32(a: f32, b: f32) -> f32 {
  // GPUs multiply by the reciprocal, which vanishes beyond 2^126.
  let scale = select(1.0f, 0.25f, 0x1p126f < abs(b));
  return opaque_f32(a * scale) / opaque_f32(b * scale);
})",
    // WGSL lets f32(x) round either way, and SwiftShader's rounds twice above 2^31. Here only the sum rounds.
    "fn unsigned_to_f32(x: u32) -> f32 { return f32(i32(x >> 16u)) * 65536.0f + f32(i32(x & 0xffffu)); }",
    // Lavapipe's own trunc and round are wrong for f64.
    "fn trunc_f64(x: f64) -> f64 { return select(floor(x), ceil(x), x < 0.0lf); }",
    R"(fn round_f64(x: f64) -> f64 {
  let below = floor(x);
  let fraction = opaque_f64(x - below);
  let is_odd = floor(below * 0.5lf) * 2.0lf < below;
  return select(below, ceil(x), (0.5lf < fraction) | ((fraction == 0.5lf) & is_odd));
})",

    "fn join_i64(words: vec2u) -> i64 { return bitcast<i64>(u64(words.x) | (u64(words.y) << 32u)); }",
    "fn split_i64(x: i64) -> vec2u { return vec2u(u32(bitcast<u64>(x)), u32(bitcast<u64>(x) >> 32u)); }",
    "fn native_multiply_high(a: u32, b: u32) -> u32 { return u32((u64(a) * u64(b)) >> 32u); }",
    R"(fn multiply_high(a: u32, b: u32) -> u32 {
  let low = (a & 0xffffu) * (b & 0xffffu);
  let middle = (a >> 16u) * (b & 0xffffu) + (low >> 16u);
  let other = (a & 0xffffu) * (b >> 16u) + (middle & 0xffffu);
  return (a >> 16u) * (b >> 16u) + (middle >> 16u) + (other >> 16u);
})",

    // Halves.
    "fn unpack_bf16(word: u32) -> f32 { return bitcast<f32>(word << 16u); }",
    R"(fn round_bf16(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fffu, is_nan_f32(x));
})",
    "fn pack_bf16(low: f32, high: f32) -> u32 { return round_bf16(low) | (round_bf16(high) << 16u); }",
    "fn native_unpack_f16(word: u32) -> f32 { return unpack2x16float(word).x; }",
    // NVIDIA's compiler cancels a pack against the unpack that follows it, and the rounding with them.
    "fn native_pack_f16(low: f32, high: f32) -> u32 { return pack2x16float(vec2f(low, high)) + args.zero; }",
    R"(fn unpack_f16(word: u32) -> f32 {
  let size = word & 0x7fffu;
  let normal = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
  let subnormal = bitcast<u32>(f32(size) * 0x1p-24f);
  return bitcast<f32>(select(normal, subnormal, size < 0x400u) | ((word & 0x8000u) << 16u));
})",
    R"(fn round_f16(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  let size = bits & 0x7fffffffu;
  let normal = min((size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
  let subnormal = u32(round(bitcast<f32>(min(size, 0x38800000u)) * 0x1p24f));
  let number = select(normal, subnormal, size < 0x38800000u);
  return select(number, 0x7e00u, is_nan_f32(x)) | ((bits >> 16u) & 0x8000u);
})",
    "fn pack_f16(low: f32, high: f32) -> u32 { return round_f16(low) | (round_f16(high) << 16u); }",

    // int64 as two words, the low one first. Each is named after its instruction.
    R"(fn long_add(a: vec2u, b: vec2u) -> vec2u {
  let low = a.x + b.x;
  return vec2u(low, a.y + b.y + u32(low < a.x));
})",
    "fn long_subtract(a: vec2u, b: vec2u) -> vec2u { return vec2u(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }",
    "fn long_negate(x: vec2u) -> vec2u { return long_subtract(vec2u(), x); }",
    "fn long_signed(x: vec2u, negative: bool) -> vec2u { return select(x, long_negate(x), negative); }",
    "fn long_abs(x: vec2u) -> vec2u { return long_signed(x, i32(x.y) < 0i); }",
    R"(fn long_multiply(a: vec2u, b: vec2u) -> vec2u {
  return vec2u(a.x * b.x, multiply_high(a.x, b.x) + a.x * b.y + a.y * b.x);
})",
    "fn long_equal(a: vec2u, b: vec2u) -> bool { return all(a == b); }",
    "fn long_not_equal(a: vec2u, b: vec2u) -> bool { return any(a != b); }",
    "fn long_less(a: vec2u, b: vec2u) -> bool { return select(i32(a.y) < i32(b.y), a.x < b.x, a.y == b.y); }",
    "fn long_less_equal(a: vec2u, b: vec2u) -> bool { return !long_less(b, a); }",
    "fn long_min(a: vec2u, b: vec2u) -> vec2u { return select(b, a, long_less(a, b)); }",
    "fn long_max(a: vec2u, b: vec2u) -> vec2u { return select(a, b, long_less(a, b)); }",
    R"(fn long_shift_left(x: vec2u, count: u32) -> vec2u {
  let n = count & 31u;
  let near = vec2u(x.x << n, (x.y << n) | ((x.x >> 1u) >> (31u - n)));
  return select(near, vec2u(0u, near.x), count >= 32u);
})",
    R"(fn long_shift_right(x: vec2u, count: u32) -> vec2u {
  let n = count & 31u;
  let near = vec2u((x.x >> n) | ((x.y << 1u) << (31u - n)), u32(i32(x.y) >> n));
  return select(near, vec2u(near.y, u32(i32(x.y) >> 31u)), count >= 32u);
})",
    R"(fn long_divide(a: vec2u, b: vec2u) -> vec2u {
  let divisor = long_abs(b);
  var quotient = long_abs(a);
  if ((quotient.y | divisor.y) == 0u) {
    quotient.x /= divisor.x;
  } else {
    // The dividend's bits leave at the top as the quotient's enter at the bottom.
    var rest = vec2u();
    for (var bit = 0; bit < 64; bit++) {
      rest = long_shift_left(rest, 1u) | vec2u(quotient.y >> 31u, 0u);
      let fits = select(divisor.y < rest.y, divisor.x <= rest.x, divisor.y == rest.y);
      rest = select(rest, long_subtract(rest, divisor), fits);
      quotient = long_shift_left(quotient, 1u) | vec2u(u32(fits), 0u);
    }
  }
  return long_signed(quotient, i32(a.y ^ b.y) < 0i);
})",
    "fn long_modulo(a: vec2u, b: vec2u) -> vec2u { return long_subtract(a, long_multiply(long_divide(a, b), b)); }",
    "fn long_from_i32(x: i32) -> vec2u { return vec2u(u32(x), u32(x >> 31u)); }",
    "fn long_from_u32(x: u32) -> vec2u { return vec2u(x, 0u); }",
    R"(fn long_from_f32(x: f32) -> vec2u {
  let bits = bitcast<u32>(x);
  let scale = (bits >> 23u) & 0xffu;
  let large = long_shift_left(vec2u((bits & 0x7fffffu) | 0x800000u, 0u), scale - 150u);
  return long_signed(select(large, vec2u(u32(abs(x)), 0u), scale < 150u), i32(bits) < 0i);
})",
    "fn long_to_i32(x: vec2u) -> i32 { return i32(x.x); }",
    "fn long_to_u32(x: vec2u) -> u32 { return x.x; }",
    R"(fn long_to_f32(x: vec2u) -> f32 {
  // The leading 32 bits, the last of them set if any after it is, round as the whole number does.
  let size = long_abs(x);
  let zeros = countLeadingZeros(size.y);
  let leading = long_shift_left(size, zeros);
  let rounded = unsigned_to_f32(leading.y | u32(leading.x != 0u)) * bitcast<f32>((159u - zeros) << 23u);
  return select(rounded, -rounded, i32(x.y) < 0i);
})",
};

}  // namespace

std::string_view wgsl_function(std::string_view name) {
  const std::string start = "fn " + std::string(name) + "(";
  for (const std::string_view definition : functions) {
    if (definition.starts_with(start)) return definition;
  }
  return {};
}

}  // namespace warploom::print
