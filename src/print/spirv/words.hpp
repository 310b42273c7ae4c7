#pragma once

#include "print/spirv/module.hpp"

// Arithmetic in 32-bit words, for what a device has no instruction for: int64 in two words, and rounding to halves.
namespace warploom::print::spirv {

/// A uint32 whose operators write instructions.
struct Word {
  Module* module;
  Ref id;

  /// Another Word, or a constant.
  struct Other {
    Other(Word word) : id(word.id) {}
    Other(std::uint32_t number) : value(number) {}
    Ref in(Module& module) const { return id ? id : module.constant(value); }
    Ref id{};
    std::uint32_t value = 0;
  };

  Word apply(const char* op, Other b) const {
    return {module, module->compute(op, module->integer_type(), {id, b.in(*module)})};
  }
  Ref compare(const char* op, Other b) const { return module->compute(op, module->bool_type(), {id, b.in(*module)}); }

  Word operator+(Other b) const { return apply("OpIAdd", b); }
  Word operator-(Other b) const { return apply("OpISub", b); }
  Word operator*(Other b) const { return apply("OpIMul", b); }
  Word operator&(Other b) const { return apply("OpBitwiseAnd", b); }
  Word operator|(Other b) const { return apply("OpBitwiseOr", b); }
  Word operator^(Other b) const { return apply("OpBitwiseXor", b); }
  Word operator<<(Other b) const { return apply("OpShiftLeftLogical", b); }
  Word operator>>(Other b) const { return apply("OpShiftRightLogical", b); }
  Word shift_signed(Other b) const { return apply("OpShiftRightArithmetic", b); }
  Ref below(Other b) const { return compare("OpULessThan", b); }
  Ref equals(Other b) const { return compare("OpIEqual", b); }

  Word min(Other b) const { return {module, module->call("UMin", module->integer_type(), {id, b.in(*module)})}; }
  Word leading_zeros() const;
  Word multiply_high(Word b) const;
  Ref as_float() const { return module->compute("OpBitcast", module->float_type(), {id}); }
};

Word select(Module& module, Ref condition, Word::Other if_true, Word::Other if_false);
Word bits_of(Module& module, Ref float32_value);

// Halves in the low 16 bits, rounded to even. Vulkan's own conversions may truncate, and drop subnormals.
Word round_to_bfloat16(Word float32_bits);
Word round_to_float16(Word float32_bits);
Word widen_float16(Word half);

/// An int64, which as a value is a vector of two words.
struct Long {
  Word low, high;

  static Long split(Module& module, Ref vector);
  static Long from_signed(Word x) { return {x, x.shift_signed(31)}; }
  static Long from_unsigned(Word x) { return {x, {x.module, x.module->constant(0)}}; }
  static Long from_float(Word float32_bits);
  Ref joined() const;
  Ref to_float() const;

  Long operator+(Long b) const;
  Long operator-(Long b) const;
  Long operator*(Long b) const;
  Long operator/(Long b) const;
  Long operator<<(Word count) const;
  Long operator>>(Word count) const;
  /// Negated if the sign bit of `sign` is set.
  Long times_sign(Word sign) const;
  Long abs() const { return times_sign(high); }
  Ref less(Long b, bool is_signed = true) const;
  Ref equals(Long b) const { return ((low ^ b.low) | (high ^ b.high)).equals(0); }
};

Long select(Ref condition, Long if_true, Long if_false);

}  // namespace warploom::print::spirv
