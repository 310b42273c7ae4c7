#include "print/spirv/words.hpp"

#include <bit>

namespace warploom::print::spirv {
namespace {

constexpr std::uint32_t magnitude = 0x7fffffff;
constexpr std::uint32_t infinity = 0x7f800000;

Word word(Module& module, std::uint32_t value) { return {&module, module.constant(value)}; }
Word one_if(Module& module, Ref condition) { return select(module, condition, 1, 0); }
Ref to_float(Word x) { return x.module->compute("OpConvertUToF", x.module->float_type(), {x.id}); }
Word truncated(Module& module, Ref x) { return {&module, module.compute("OpConvertFToU", module.integer_type(), {x})}; }

/// x times the float with these bits.
Ref scaled(Ref x, Word factor) {
  return factor.module->compute("OpFMul", factor.module->float_type(), {x, factor.as_float()});
}

}  // namespace

Word Word::leading_zeros() const {
  return word(*module, 31) - Word{module, module->call("FindUMsb", module->integer_type(), {id})};
}

Word Word::multiply_high(Word b) const {
  const Ref type = module->integer_type();
  const Ref pair = module->declare("product", "OpTypeStruct", {}, {type, type});
  return {module,
          module->compute("OpCompositeExtract", type, {module->compute("OpUMulExtended", pair, {id, b.id}), 1})};
}

Word select(Module& module, Ref condition, Word::Other if_true, Word::Other if_false) {
  return {&module,
          module.compute("OpSelect", module.integer_type(), {condition, if_true.in(module), if_false.in(module)})};
}

Word bits_of(Module& module, Ref float32_value) {
  return {&module, module.compute("OpBitcast", module.integer_type(), {float32_value})};
}

Word round_to_bfloat16(Word bits) {
  const Ref is_number = (bits & magnitude).below(infinity + 1);
  return select(*bits.module, is_number, (((bits >> 16) & 1) + bits + 0x7fff) >> 16, 0x7fff);
}

Word round_to_float16(Word bits) {
  Module& module = *bits.module;
  constexpr std::uint32_t least_normal = 0x38800000;
  const Word size = bits & magnitude;
  const Word normal = ((((size >> 13) & 1) + size - (0x38000000 - 0xfff)) >> 13).min(0x7c00);
  const Ref small = size.min(least_normal).as_float();
  const Ref steps = scaled(small, word(module, std::bit_cast<std::uint32_t>(0x1p24F)));
  const Word subnormal = truncated(module, module.call("RoundEven", module.float_type(), {steps}));
  const Word number = select(module, size.below(least_normal), subnormal, normal);
  const Word sign = (bits >> 16) & 0x8000;
  return select(module, size.below(infinity + 1), number, 0x7e00) | sign;
}

Word widen_float16(Word half) {
  Module& module = *half.module;
  const Word size = half & 0x7fff;
  const Word bias = select(module, size.below(0x7c00), 0x38000000, 0x70000000);
  const Word normal = (size << 13) + bias;
  const Word step = word(module, std::bit_cast<std::uint32_t>(0x1p-24F));
  const Word subnormal = bits_of(module, scaled(to_float(size), step));
  const Word sign = (half & 0x8000) << 16;
  return select(module, size.below(0x400), subnormal, normal) | sign;
}

Long Long::split(Module& module, Ref vector) {
  const auto part = [&](int i) {
    return Word{&module, module.compute("OpCompositeExtract", module.integer_type(), {vector, i})};
  };
  return {part(0), part(1)};
}

Ref Long::joined() const {
  Module& module = *low.module;
  return module.compute("OpCompositeConstruct", module.vector_type(module.integer_type(), 2), {low.id, high.id});
}

Long select(Ref condition, Long if_true, Long if_false) {
  Module& module = *if_true.low.module;
  return {select(module, condition, if_true.low, if_false.low), select(module, condition, if_true.high, if_false.high)};
}

Long Long::operator+(Long b) const {
  const Word sum = low + b.low;
  return {sum, one_if(*low.module, sum.below(low)) + high + b.high};
}

Long Long::operator-(Long b) const {
  const Word borrow = one_if(*low.module, low.below(b.low));
  return {low - b.low, high - b.high - borrow};
}

Long Long::operator*(Long b) const {
  const Word carried = low.multiply_high(b.low);
  const Word crossed = low * b.high + carried;
  return {low * b.low, high * b.low + crossed};
}

Long Long::times_sign(Word sign) const {
  const Word mask = sign.shift_signed(31);
  return Long{low ^ mask, high ^ mask} - Long{mask, mask};
}

Ref Long::less(Long b, bool is_signed) const {
  Module& module = *low.module;
  return module.compute(
      "OpSelect", module.bool_type(),
      {high.equals(b.high), low.below(b.low), high.compare(is_signed ? "OpSLessThan" : "OpULessThan", b.high)});
}

// Bits cross between the words in two shifts, since one of 32 is undefined.
Long Long::operator<<(Word count) const {
  const Word n = count & 31;
  const Word rest = n ^ 31;
  const Word crossing = (low >> 1) >> rest;
  const Long near{low << n, (high << n) | crossing};
  return select(count.below(32), near, {word(*low.module, 0), near.low});
}

Long Long::operator>>(Word count) const {
  const Word n = count & 31;
  const Word rest = n ^ 31;
  const Word crossing = (high << 1) << rest;
  const Long near{(low >> n) | crossing, high.shift_signed(n)};
  const Long far = from_signed(near.high);
  return select(count.below(32), near, far);
}

Long Long::operator/(Long b) const {
  Module& module = *low.module;
  const Ref type = module.vector_type(module.integer_type(), 2);
  const auto get = [&](Ref variable) { return split(module, module.compute("OpLoad", type, {variable})); };
  const auto set = [&](Ref variable, Long value) { module.perform("OpStore", {variable, value.joined()}); };
  const Ref quotient = module.variable("Function", type, "quotient");
  const Ref remainder = module.variable("Function", type, "remainder");
  const Ref counter = module.variable("Function", module.integer_type(), "bit");
  const auto count = [&] { return Word{&module, module.compute("OpLoad", module.integer_type(), {counter})}; };
  const auto shift_in = [](Long x, Word bit) {
    const Word crossing = x.low >> 31;
    return Long{(x.low << 1) | bit, (x.high << 1) | crossing};
  };

  const Long dividend = abs();
  const Long divisor = b.abs();
  // The dividend's bits leave at the top as the quotient's enter at the bottom.
  const auto next_bit = [&] {
    const Long bits = get(quotient);
    const Word top = bits.high >> 31;
    const Long rest = shift_in(get(remainder), top);
    const Ref is_short = rest.less(divisor, false);
    set(remainder, select(is_short, rest, rest - divisor));
    set(quotient, shift_in(bits, select(module, is_short, 0, 1)));
  };
  module.branch((dividend.high | divisor.high).equals(0),
                [&] { set(quotient, from_unsigned(dividend.low.apply("OpUDiv", divisor.low))); },
                [&] {
                  set(quotient, dividend);
                  set(remainder, from_unsigned(word(module, 0)));
                  module.perform("OpStore", {counter, module.constant(0)});
                  module.loop([&] { return count().below(64); }, next_bit,
                              [&] { module.perform("OpStore", {counter, (count() + 1).id}); }, {"DontUnroll"});
                });
  const Word sign = high ^ b.high;
  return get(quotient).times_sign(sign);
}

Long Long::from_float(Word bits) {
  Module& module = *bits.module;
  const Word scale = (bits >> 23) & 0xff;
  const Word shift = scale - 150;
  const Long large = from_unsigned((bits & 0x7fffff) | 0x800000) << shift;
  const Long small = from_unsigned(truncated(module, (bits & magnitude).as_float()));
  return select(scale.below(150), small, large).times_sign(bits);
}

Ref Long::to_float() const {
  Module& module = *low.module;
  // The leading 32 bits, the last of them set if any after it is, round as the whole number does.
  const Long size = abs();
  const Word zeros = size.high.leading_zeros();
  const Long leading = size << zeros;
  const Ref rounded = spirv::to_float(leading.high | leading.low.min(1));
  const Word sign = high & 0x80000000;
  return scaled(rounded, ((word(module, 159) - zeros) << 23) | sign);
}

}  // namespace warploom::print::spirv
