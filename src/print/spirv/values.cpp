#include "print/spirv/values.hpp"

#include <bit>
#include <cmath>

#include "core/require.hpp"
#include "ir/wrapping.hpp"

namespace warploom::print::spirv {
namespace {

using ir::Intrinsic;
using ir::Op;

/// The members of SpirvInterface::Header, which the parameters follow.
enum Member : std::uint8_t { first_group, group_count, zero, first_parameter };

/// An opcode or, without "Op", a function of GLSL.std.450.
struct Spelling {
  Op op;
  const char *floating, *with_sign, *without_sign, *logical;
};

constexpr Spelling spellings[] = {
    {Op::add, "OpFAdd", "OpIAdd", "OpIAdd"},
    {Op::subtract, "OpFSub", "OpISub", "OpISub"},
    {Op::multiply, "OpFMul", "OpIMul", "OpIMul"},
    {Op::divide, "OpFDiv", "OpSDiv", "OpUDiv"},
    {Op::modulo, nullptr, nullptr, "OpUMod"},
    {Op::min, "FMin", "SMin", "UMin"},
    {Op::max, "FMax", "SMax", "UMax"},
    {Op::bit_and, nullptr, "OpBitwiseAnd", "OpBitwiseAnd", "OpLogicalAnd"},
    {Op::bit_or, nullptr, "OpBitwiseOr", "OpBitwiseOr", "OpLogicalOr"},
    {Op::bit_xor, nullptr, "OpBitwiseXor", "OpBitwiseXor", "OpLogicalNotEqual"},
    {Op::shift_left, nullptr, "OpShiftLeftLogical", "OpShiftLeftLogical"},
    {Op::shift_right, nullptr, "OpShiftRightArithmetic", "OpShiftRightLogical"},
    {Op::equal, "OpFOrdEqual", "OpIEqual", "OpIEqual", "OpLogicalEqual"},
    {Op::not_equal, "OpFUnordNotEqual", "OpINotEqual", "OpINotEqual", "OpLogicalNotEqual"},
    {Op::less, "OpFOrdLessThan", "OpSLessThan", "OpULessThan"},
    {Op::less_equal, "OpFOrdLessThanEqual", "OpSLessThanEqual", "OpULessThanEqual"},
};

const char* spell(Op op, DType dtype) {
  for (const Spelling& row : spellings) {
    if (row.op != op) continue;
    return is_floating(dtype) ? row.floating
           : dtype == bool_   ? row.logical
           : dtype == uint32  ? row.without_sign
                              : row.with_sign;
  }
  fail<Unsupported>("vulkan does not have {}", ir::to_string(op));
}

/// Assembly has no decimal for the others, so they are given as raw words.
template <class Float>
std::string spell_float(Float x, std::uint64_t bits) {
  if (std::isnormal(x) || x == 0) return fmt::format("{}", x);
  return sizeof(Float) == 4 ? fmt::format("!{:#x}", bits) : fmt::format("!{:#x} !{:#x}", bits & 0xffffffff, bits >> 32);
}

}  // namespace

Values::Values(const ir::Kernel& code, const DeviceInfo& target, const SpirvFeatures& has)
    : kernel(code),
      device(target),
      features(has),
      interface(code, target, has),
      module(has.version_1_4),
      refs_(code.values.size()),
      argument_storage_(interface.is_pushed ? "PushConstant" : "Uniform") {
  declare_arguments();
  // The masks change nothing, but tell the driver the ranges, so that it can drop sign fix-ups.
  local_id_ = (word(local_id()) & (std::bit_ceil(static_cast<unsigned>(kernel.workgroup_size)) - 1)).id;
  const Word group = word(module.compute("OpCompositeExtract", type(uint32), {built_in("WorkgroupId", 3), 0}));
  group_id_ = ((group + word(member(first_group, uint32))) & 0x7fffffff).id;
}

void Values::declare_arguments() {
  Operands members(first_parameter, type(uint32));
  for (const SpirvInterface::Slot& slot : interface.slots) members.emplace_back(type(slot.dtype));
  const Ref block = module.declare("Arguments", "OpTypeStruct", {}, members);
  module.decorate(block, {"Block"});
  for (int i = 0; i < std::ssize(members); ++i) {
    module.decorate_member(block, i,
                           {"Offset", i < first_parameter ? 4 * i : interface.slots[i - first_parameter].position});
  }
  arguments_ = module.variable(argument_storage_, block, "arguments");
  if (interface.is_pushed) return;
  module.decorate(arguments_, {"DescriptorSet", 0});
  module.decorate(arguments_, {"Binding", 0});
}

Ref Values::member(int number, DType dtype) {
  const Ref pointer = module.pointer_type(argument_storage_, type(dtype));
  const Ref place = module.compute("OpAccessChain", pointer, {arguments_, module.constant(number)});
  return module.compute("OpLoad", type(dtype), {place});
}

Ref Values::argument(ir::Id parameter) { return member(first_parameter + parameter, interface.slots[parameter].dtype); }

Ref Values::built_in(const char* name, int lanes) {
  const Ref held = module.vector_type(type(uint32), lanes);
  const Ref variable = module.variable("Input", held, name);
  module.decorate(variable, {"BuiltIn", name});
  return module.compute("OpLoad", held, {variable});
}

Ref Values::local_id() {
  if (!interface.fills_subgroups) return built_in("LocalInvocationIndex");
  // Vulkan does not promise that a subgroup is consecutive threads, so threads are numbered by their subgroups.
  module.need("GroupNonUniform");
  const Word lane = word(built_in("SubgroupLocalInvocationId")) & (device.subgroup_width - 1);
  return (word(built_in("SubgroupId")) * device.subgroup_width + lane).id;
}

Ref Values::type(DType dtype) {
  if (dtype == bool_) return module.bool_type();
  if (is_two_words(dtype)) return module.vector_type(module.integer_type(), 2);
  return is_floating(dtype) ? module.float_type(8 * itemsize(dtype)) : module.integer_type(8 * itemsize(dtype));
}

Ref Values::constant(DType dtype, std::uint64_t bits) {
  const auto low = static_cast<std::uint32_t>(bits);
  if (dtype == bool_) {
    return module.declare(bits != 0 ? "true" : "false", bits != 0 ? "OpConstantTrue" : "OpConstantFalse", type(bool_),
                          {});
  }
  if (is_two_words(dtype)) {
    const Ref pair = type(dtype);
    return module.declare(fmt::format("long_{:#x}", bits), "OpConstantComposite", pair,
                          {module.constant(low), module.constant(bits >> 32)});
  }
  const std::string spelling = dtype == float32   ? spell_float(std::bit_cast<float>(low), bits)
                               : dtype == float64 ? spell_float(std::bit_cast<double>(bits), bits)
                                                  : std::to_string(bits);
  return module.constant(type(dtype), 8 * itemsize(dtype), bits, spelling);
}

Ref Values::to_bits(DType dtype, Ref x) {
  const Ref bits = module.vector_type(type(uint32), itemsize(dtype) / 4);
  return bits == type(dtype) ? x : module.compute("OpBitcast", bits, {x});
}

Ref Values::from_bits(DType dtype, Ref bits) {
  const bool is_words = module.vector_type(type(uint32), itemsize(dtype) / 4) == type(dtype);
  return is_words ? bits : module.compute("OpBitcast", type(dtype), {bits});
}

bool Values::converts_float16() const {
  return features.float16 && features.controls_16.keeps_special_values && features.controls_16.keeps_subnormals &&
         features.controls_16.rounds_to_even;
}

Word Values::pack_halves(DType half, Ref low, Ref high) {
  if (half == float16 && converts_float16()) {
    const Ref both = module.compute("OpCompositeConstruct", module.vector_type(type(float32), 2), {low, high});
    const Ref rounded = module.compute("OpFConvert", module.vector_type(module.float_type(16), 2), {both});
    return word(module.compute("OpBitcast", type(uint32), {rounded}));
  }
  const auto round = half == float16 ? round_to_float16 : round_to_bfloat16;
  const Word first = round(bits_of(module, low));
  return first | (round(bits_of(module, high)) << 16);
}

Ref Values::unpack_half(DType half, Word bits, bool is_high) {
  if (half == bfloat16) return (is_high ? bits & 0xffff0000 : bits << 16).as_float();
  if (!converts_float16()) return widen_float16(is_high ? bits >> 16 : bits).as_float();
  const Ref both = module.compute("OpBitcast", module.vector_type(module.float_type(16), 2), {bits.id});
  const Ref one = module.compute("OpCompositeExtract", module.float_type(16), {both, is_high ? 1 : 0});
  return module.compute("OpFConvert", type(float32), {one});
}

/// Zero is added, since two XORs in a row would cancel.
Ref Values::opaque(DType dtype, Ref x) {
  if (!is_floating(dtype)) return x;
  const Word nothing = word(member(zero, uint32));
  if (dtype == float32) return (bits_of(module, x) + nothing).as_float();
  const Long bits = Long::split(module, to_bits(dtype, x));
  return from_bits(dtype, Long{bits.low + nothing, bits.high}.joined());
}

/// By its bits, since a driver without float controls may assume that arithmetic sees no NaN.
Ref Values::is_nan(DType dtype, Ref x) {
  if (dtype == float32) return (bits_of(module, x) & 0x7fffffff).compare("OpUGreaterThan", 0x7f800000);
  const Long bits = Long::split(module, to_bits(dtype, x));
  const Word sticky = bits.low.min(1);
  return ((bits.high & 0x7fffffff) | sticky).compare("OpUGreaterThan", 0x7ff00000);
}

/// GPUs multiply by the reciprocal, so Vulkan promises nothing of divisors outside [2^-126, 2^126].
Ref Values::divide_float32(Ref a, Ref b) {
  const auto bits = [](float x) { return std::bit_cast<std::uint32_t>(x); };
  const Word size = bits_of(module, b) & 0x7fffffff;
  Word scale = select(module, size.below(bits(0x1p126F)), bits(1), bits(0.25F));
  if (features.controls_32.keeps_subnormals) scale = select(module, size.below(bits(0x1p-126F)), bits(0x1p24F), scale);
  const Ref factor = scale.as_float();
  const auto scaled = [&](Ref x) { return opaque(float32, binary(Op::multiply, float32, x, factor)); };
  return module.compute("OpFDiv", type(float32), {scaled(a), scaled(b)});
}

Ref Values::two_word_binary(Op op, Ref a, Ref b) {
  const Long x = Long::split(module, a);
  if (op == Op::shift_left) return (x << word(b)).joined();
  if (op == Op::shift_right) return (x >> word(b)).joined();
  const Long y = Long::split(module, b);
  const auto negated = [&](Ref condition) { return module.compute("OpLogicalNot", type(bool_), {condition}); };
  switch (op) {
    case Op::add:
      return (x + y).joined();
    case Op::subtract:
      return (x - y).joined();
    case Op::multiply:
      return (x * y).joined();
    case Op::divide:
      return (x / y).joined();
    case Op::min:
      return select(x.less(y), x, y).joined();
    case Op::max:
      return select(x.less(y), y, x).joined();
    case Op::equal:
      return x.equals(y);
    case Op::not_equal:
      return negated(x.equals(y));
    case Op::less:
      return x.less(y);
    case Op::less_equal:
      return negated(y.less(x));
    default:
      return module.compute(spell(op, int64), type(int64), {a, b});
  }
}

Ref Values::binary(Op op, DType dtype, Ref a, Ref b) {
  // Vulkan leaves the remainder of a negative number undefined, and NVIDIA's driver takes it at its word.
  if (op == Op::modulo && dtype != uint32) {
    return binary(Op::subtract, dtype, a, binary(Op::multiply, dtype, binary(Op::divide, dtype, a, b), b));
  }
  if (is_two_words(dtype)) return two_word_binary(op, a, b);
  if (op == Op::divide && dtype == float32) return divide_float32(a, b);
  const bool compares = op >= Op::equal && op <= Op::less_equal;
  // Drivers fold `x == x`.
  if (compares && op != Op::less && a == b && is_floating(dtype)) {
    const Ref nan = is_nan(dtype, a);
    return op == Op::not_equal ? nan : module.compute("OpLogicalNot", type(bool_), {nan});
  }
  const char* name = spell(op, dtype);
  if (op == Op::min || op == Op::max) return module.call(name, type(dtype), {a, b});
  return module.compute(name, type(compares ? bool_ : dtype), {a, b});
}

Ref Values::convert(DType from, DType to, Ref x) {
  if (type(from) == type(to)) return x;
  // Mesa 22 narrows a comparison of an OpSConvert with a constant to 32 bits, and gets it wrong.
  if (to == int64 && from == int32) return from_bits(to, Long::from_signed(word(x)).joined());
  if (is_two_words(to)) {
    return (from == uint32 ? Long::from_unsigned(word(x)) : Long::from_float(bits_of(module, x))).joined();
  }
  if (is_two_words(from)) return to == float32 ? Long::split(module, x).to_float() : Long::split(module, x).low.id;
  const char* to_float = is_floating(from) ? "OpFConvert" : from == uint32 ? "OpConvertUToF" : "OpConvertSToF";
  const char* to_integer = !is_floating(from) ? "OpUConvert" : to == uint32 ? "OpConvertFToU" : "OpConvertFToS";
  return module.compute(is_floating(to) ? to_float : to_integer, type(to), {x});
}

Ref Values::intrinsic(Intrinsic function, DType dtype, Ref x) {
  const auto call = [&](const char* name, Ref argument) { return module.call(name, type(dtype), {argument}); };
  const auto ceil_if = [&](Ref condition) {
    return module.compute("OpSelect", type(dtype), {condition, call("Ceil", x), call("Floor", x)});
  };
  const auto number = [&](double value) { return constant(float64, std::bit_cast<std::uint64_t>(value)); };
  switch (function) {
    case Intrinsic::abs:
      if (is_two_words(dtype)) return Long::split(module, x).abs().joined();
      return call(is_floating(dtype) ? "FAbs" : "SAbs", x);
    case Intrinsic::sqrt:
      return call("Sqrt", x);
    case Intrinsic::floor:
      return call("Floor", x);
    case Intrinsic::ceil:
      return call("Ceil", x);
    // Lavapipe 22's own trunc and round are wrong for float64.
    case Intrinsic::trunc:
      return dtype == float32 ? call("Trunc", x) : ceil_if(binary(Op::less, dtype, x, number(0)));
    case Intrinsic::round: {
      if (dtype == float32) return call("RoundEven", x);
      const Ref below = call("Floor", x);
      const Ref fraction = opaque(dtype, binary(Op::subtract, dtype, x, below));
      const Ref half = binary(Op::multiply, dtype, below, number(0.5));
      const Ref is_odd = binary(Op::less, dtype, call("Floor", half), half);
      const Ref tie_goes_up = binary(Op::bit_and, bool_, binary(Op::equal, dtype, fraction, number(0.5)), is_odd);
      return ceil_if(binary(Op::bit_or, bool_, binary(Op::less, dtype, number(0.5), fraction), tie_goes_up));
    }
    default:
      ensure(function == Intrinsic::is_nan, "Vulkan has no accurate intrinsics");
      return is_nan(dtype, x);
  }
}

Ref Values::subgroup_op(const ir::Instruction& instruction) {
  const Ref scope = module.constant(subgroup_scope);
  const Ref x = refs_[instruction.operands[0]];
  if (instruction.op == Op::subgroup_any) {
    module.need("GroupNonUniformVote");
    return module.compute("OpGroupNonUniformAny", type(bool_), {scope, x});
  }
  module.need("GroupNonUniformShuffle");
  const bool is_indexed = instruction.op == Op::shuffle;
  const Ref lane = is_indexed ? (word(refs_[instruction.operands[1]]) & (device.subgroup_width - 1)).id
                              : module.constant(instruction.bits);
  // As words, since shuffling 64-bit types is a feature of its own.
  const DType held = dtype(instruction.operands[0]);
  const Ref words = module.vector_type(type(uint32), itemsize(held) / 4);
  const char* op = is_indexed ? "OpGroupNonUniformShuffle" : "OpGroupNonUniformShuffleXor";
  return from_bits(held, module.compute(op, words, {scope, to_bits(held, x), lane}));
}

Ref Values::compute(const ir::Instruction& instruction) {
  const DType result = dtype(instruction.results[0]);
  const DType first = instruction.operands.empty() ? result : dtype(instruction.operands[0]);
  const auto in = [&](int i) { return refs_[instruction.operands[i]]; };
  switch (instruction.op) {
    case Op::constant:
      return constant(result, instruction.bits);
    case Op::parameter:
      return argument(instruction.target);
    case Op::local_id:
      return local_id_;
    case Op::group_id:
      return group_id_;
    case Op::group_count:
      return member(group_count, uint32);
    case Op::negate:
      if (is_floating(result)) return module.compute("OpFNegate", type(result), {in(0)});
      return binary(Op::subtract, result, constant(result, 0), in(0));
    case Op::fma:
      return module.call("Fma", type(result), {in(0), in(1), in(2)});
    case Op::multiply_high:
      return word(in(0)).multiply_high(word(in(1))).id;
    case Op::count_leading_zeros:
      return word(in(0)).leading_zeros().id;
    case Op::bit_not:
      return module.compute(result == bool_ ? "OpLogicalNot" : "OpNot", type(result), {in(0)});
    case Op::select: {
      if (!is_two_words(result)) return module.compute("OpSelect", type(result), {in(0), in(1), in(2)});
      const Long if_true = Long::split(module, in(1));
      return select(in(0), if_true, Long::split(module, in(2))).joined();
    }
    case Op::convert:
      return convert(first, result, in(0));
    case Op::bitcast:
      return type(first) == type(result) ? in(0) : module.compute("OpBitcast", type(result), {in(0)});
    case Op::pack_halves: {
      const Word packed = pack_halves(static_cast<DType>(instruction.bits), in(0), in(1));
      if (static_cast<DType>(instruction.bits) != float16 || !converts_float16()) return packed.id;
      // NVIDIA's compiler cancels a conversion against the one back, and the rounding with them.
      return (packed + word(member(zero, uint32))).id;
    }
    case Op::unpack_half:
      return unpack_half(static_cast<DType>(instruction.bits), word(in(0)));
    case Op::intrinsic:
      return intrinsic(static_cast<Intrinsic>(instruction.bits), first, in(0));
    case Op::opaque:
      return opaque(result, in(0));
    case Op::assume_uniform:
      return in(0);
    case Op::shuffle:
    case Op::shuffle_xor:
    case Op::subgroup_any:
      return subgroup_op(instruction);
    default:
      break;
  }
  require<Unsupported>(instruction.operands.size() == 2, "vulkan does not have {}", ir::to_string(instruction.op));
  const Ref value = binary(instruction.op, first, in(0), in(1));
  // It lets constants move out of an index and into the access.
  if (features.version_1_4 && result == int32 && ir::is_signed_arithmetic(kernel, instruction) &&
      !ir::may_overflow(kernel, instruction)) {
    module.decorate(value, {"NoSignedWrap"});
  }
  return value;
}

}  // namespace warploom::print::spirv
