#include "backends/cpu/values.hpp"

#include <algorithm>
#include <limits>

#include "backends/cpu/chain.hpp"
#include "core/require.hpp"

namespace warploom::backends::cpu {
namespace {

using ir::Op;

Math direct_form(Op op) {
  constexpr std::pair<Op, Math> forms[] = {{Op::multiply, Math::multiply},
                                           {Op::subtract, Math::subtract},
                                           {Op::divide, Math::divide},
                                           {Op::min, Math::min},
                                           {Op::max, Math::max},
                                           {Op::fma, Math::fma},
                                           {Op::multiply_high, Math::multiply_high},
                                           {Op::count_leading_zeros, Math::count_leading_zeros},
                                           {Op::bit_and, Math::bit_and},
                                           {Op::bit_or, Math::bit_or},
                                           {Op::bit_xor, Math::bit_xor},
                                           {Op::equal, Math::equal},
                                           {Op::not_equal, Math::not_equal},
                                           {Op::less, Math::less},
                                           {Op::less_equal, Math::less_equal}};
  for (const auto& [from, to] : forms) {
    if (from == op) return to;
  }
  fail<Unsupported>("the cpu device has no {} instruction", ir::to_string(op));
}

Math conversion_to(DType dtype) {
  if (dtype == int32) return Math::to_int32;
  if (dtype == uint32) return Math::to_uint32;
  if (dtype == int64) return Math::to_int64;
  return dtype == float32 ? Math::to_float32 : Math::to_float64;
}

std::uint64_t all_bits(DType dtype) { return itemsize(dtype) == 8 ? ~std::uint64_t{0} : true_bits; }

}  // namespace

Values::Values(const ir::Kernel& kernel, Listing& listing)
    : kernel_(kernel),
      listing_(listing),
      values_(kernel.values.size()),
      definitions_(kernel.values.size()),
      uses_(kernel.values.size()) {
  ir::for_each_instruction(kernel, [&](const ir::Instruction& instruction) {
    for (const ir::Id operand : instruction.operands) ++uses_[operand];
  });
}

Value Values::plain(Register whole) const {
  return listing_.is_scalar(whole) ? Value{.whole = whole, .base = whole} : Value{.whole = whole, .offsets = whole};
}

bool Values::is_invariant(const Value& x) const {
  const Register parts[] = {x.whole, x.base, x.stride, x.offsets, x.clamped.base, x.clamped.stride, x.clamped.last};
  return std::all_of(std::begin(parts), std::end(parts),
                     [&](Register part) { return listing_.registers[part].invariant; });
}

Value Values::linear(DType dtype, Register base, Register stride) {
  return {.whole = stride == zero ? base : listing_.ramp(dtype, base, stride), .base = base, .stride = stride};
}

Value Values::lane_id(DType dtype) { return linear(dtype, zero, listing_.constant(1)); }

Register Values::varying_part(DType dtype, const Value& x) {
  return x.is_linear() ? linear(dtype, zero, x.stride).whole : x.offsets;
}

Value Values::sum(Math math, DType dtype, const Value& a, const Value& b) {
  const Register base = listing_.math(math, dtype, a.base, b.base);
  if (a.is_linear() && b.is_linear()) return linear(dtype, base, listing_.math(math, dtype, a.stride, b.stride));
  const Register offsets = listing_.math(math, dtype, varying_part(dtype, a), varying_part(dtype, b));
  const Register whole = base == zero ? offsets : listing_.math(math, dtype, a.whole, b.whole);
  Value::Clamped clamped;
  if (listing_.is_scalar(b.whole) || (listing_.is_scalar(a.whole) && math == Math::add)) {
    const bool first = listing_.is_scalar(b.whole);
    clamped = first ? a.clamped : b.clamped;
    if (clamped.stride != zero) clamped.base = listing_.math(math, dtype, clamped.base, first ? b.whole : a.whole);
  }
  return {.whole = whole, .base = base, .offsets = offsets, .clamped = clamped};
}

Value Values::clamp(DType dtype, const Value& index, Register bound) {
  Value value = plain(listing_.math(Math::min, dtype, index.whole, bound));
  // An unsigned index may start below zero, and so wrap from one lane to the next.
  if (dtype != uint32 && index.is_linear() && index.stride == listing_.constant(1)) {
    const Register base = listing_.math(Math::min, dtype, index.base, bound);
    value.clamped = {base, index.stride, listing_.math(Math::subtract, dtype, bound, base)};
  }
  return value;
}

Value Values::scaled(DType dtype, const Value& a, Register factor) {
  const auto times = [&](Register part) { return listing_.math(Math::multiply, dtype, part, factor); };
  const Register base = times(a.base);
  if (a.is_linear()) return linear(dtype, base, times(a.stride));
  const Register offsets = times(a.offsets);
  return {.whole = base == zero ? offsets : times(a.whole),
          .base = base,
          .offsets = offsets,
          .clamped = {times(a.clamped.base), times(a.clamped.stride), a.clamped.last}};
}

Value Values::convert(const Value& x, DType from, DType to) {
  const auto converted = [&](Register part) { return listing_.math(conversion_to(to), from, part); };
  if (from == to) return x;
  if (is_integer(from) && is_integer(to)) {
    if (itemsize(from) == itemsize(to)) return x;
    if (from == int64 && x.is_linear()) return linear(to, converted(x.base), converted(x.stride));
    if (from == int64) return plain(listing_.math(Math::to_int32, from, x.whole));
    // A ramp stays one in 64 bits only if it does not wrap in 32.
    const RegisterInfo base = listing_.registers[x.base], stride = listing_.registers[x.stride];
    if (x.is_linear() && base.constant && stride.constant &&
        base.bits + stride.bits * max_lanes <= std::numeric_limits<std::int32_t>::max()) {
      return linear(to, x.base, x.stride);
    }
  }
  return plain(converted(x.whole));
}

Register Values::decode(Register bits, DType stored) {
  if (stored == bool_) return listing_.math(Math::not_equal, uint32, bits, zero);
  if (stored == float16) return listing_.math(Math::from_float16, uint32, bits);
  if (stored == bfloat16) return listing_.math(Math::shift_left, uint32, bits, listing_.constant(16));
  return bits;
}

Register Values::encode(Register value, DType stored) {
  if (stored == bool_) return listing_.math(Math::bit_and, uint32, value, listing_.constant(1));
  if (is_half(stored)) return listing_.math(stored == float16 ? Math::to_float16 : Math::to_bfloat16, float32, value);
  return value;
}

Register Values::sign_bit(DType dtype) { return listing_.constant(std::uint64_t{1} << (8 * itemsize(dtype) - 1)); }

/// Contracts with a product that nothing else uses, where that saves a step.
Register Values::add_floats(const ir::Instruction& instruction, DType dtype) {
  const auto whole = [&](ir::Id id) { return values_[id].whole; };
  const bool has_fma = has_links(Math::fma, dtype);
  for (int k = 0; has_fma && k < 2; ++k) {
    const ir::Id term = instruction.operands[k];
    const ir::Instruction* product = definitions_[term];
    if (product == nullptr || product->op != Op::multiply || uses_[term] != 1) continue;
    if (listing_.is_scalar(whole(term))) continue;
    return listing_.math(Math::fma, dtype, whole(product->operands[0]), whole(product->operands[1]),
                         whole(instruction.operands[1 - k]));
  }
  return listing_.math(Math::add, dtype, whole(instruction.operands[0]), whole(instruction.operands[1]));
}

/// Recognises select(is_nan(a) | b < a, a, b) and its mirror image: NumPy's maximum and minimum.
std::optional<Register> Values::extreme(const ir::Instruction& select) {
  const ir::Id a = select.operands[1], b = select.operands[2];
  const ir::Instruction* either = definitions_[select.operands[0]];
  if (either == nullptr || either->op != Op::bit_or) return {};
  const ir::Instruction *nan = definitions_[either->operands[0]], *order = definitions_[either->operands[1]];
  if (nan == nullptr || order == nullptr || nan->op != Op::intrinsic || order->op != Op::less) return {};
  if (static_cast<ir::Intrinsic>(nan->bits) != ir::Intrinsic::is_nan || nan->operands[0] != a) return {};
  const bool greater = order->operands == std::vector{b, a};
  if (!greater && order->operands != std::vector{a, b}) return {};
  return listing_.math(greater ? Math::maximum : Math::minimum, kernel_.values[a], values_[a].whole, values_[b].whole);
}

Register Values::intrinsic(ir::Intrinsic function, DType dtype, Register x) {
  switch (function) {
    case ir::Intrinsic::abs:
      if (is_floating(dtype)) return listing_.math(Math::bit_and, dtype, x, listing_.constant(all_bits(dtype) >> 1));
      if (dtype == uint32) return x;
      return listing_.math(Math::max, dtype, x, listing_.math(Math::subtract, dtype, zero, x));
    case ir::Intrinsic::sqrt:
      return listing_.math(Math::sqrt, dtype, x);
    case ir::Intrinsic::floor:
      return listing_.math(Math::floor, dtype, x);
    case ir::Intrinsic::ceil:
      return listing_.math(Math::ceil, dtype, x);
    case ir::Intrinsic::trunc:
      return listing_.math(Math::trunc, dtype, x);
    case ir::Intrinsic::round:
      return listing_.math(Math::round, dtype, x);
    case ir::Intrinsic::is_nan:
      return listing_.math(Math::not_equal, dtype, x, x);
    default:
      fail<Unsupported>("the cpu device has no {} intrinsic", ir::to_string(function));
  }
}

Value Values::compute(const ir::Instruction& instruction) {
  const auto& operands = instruction.operands;
  const auto given = [&](std::size_t k) { return k < operands.size() ? values_[operands[k]] : Value{}; };
  const Value a = given(0), b = given(1), c = given(2);
  const DType result = kernel_.values[instruction.results[0]];
  const DType dtype = operands.empty() ? result : kernel_.values[operands[0]];
  const auto math = [&](Math operation, Register x, Register y) { return listing_.math(operation, dtype, x, y); };

  switch (instruction.op) {
    case Op::constant:
      return plain(listing_.constant(dtype == bool_ && instruction.bits != 0 ? true_bits : instruction.bits));
    case Op::local_id:
      return lane_id(int32);
    case Op::group_id:
      return plain(group_id_register);
    case Op::group_count:
      return plain(group_count_register);
    case Op::add:
      return is_integer(dtype) ? sum(Math::add, dtype, a, b) : plain(add_floats(instruction, dtype));
    case Op::subtract:
      if (is_integer(dtype)) return sum(Math::subtract, dtype, a, b);
      break;
    case Op::multiply:
      if (is_integer(dtype) && listing_.is_scalar(b.whole)) return scaled(dtype, a, b.whole);
      if (is_integer(dtype) && listing_.is_scalar(a.whole)) return scaled(dtype, b, a.whole);
      break;
    case Op::fma:
      if (is_integer(dtype)) return sum(Math::add, dtype, plain(math(Math::multiply, a.whole, b.whole)), c);
      break;
    case Op::min:
      if (is_integer(dtype) && listing_.is_scalar(b.whole)) return clamp(dtype, a, b.whole);
      if (is_integer(dtype) && listing_.is_scalar(a.whole)) return clamp(dtype, b, a.whole);
      break;
    case Op::modulo:
      return plain(math(Math::subtract, a.whole, math(Math::multiply, math(Math::divide, a.whole, b.whole), b.whole)));
    case Op::negate:
      return is_integer(dtype) ? sum(Math::subtract, dtype, {}, a)
                               : plain(math(Math::bit_xor, a.whole, sign_bit(dtype)));
    case Op::bit_not:
      return plain(math(Math::bit_xor, a.whole, listing_.constant(all_bits(dtype))));
    case Op::shift_left:
      return plain(math(Math::shift_left, a.whole, convert(b, uint32, dtype).whole));
    case Op::shift_right:
      return plain(math(Math::shift_right, a.whole, convert(b, uint32, dtype).whole));
    case Op::select:
      if (const auto fused = extreme(instruction)) return plain(*fused);
      return plain(listing_.math(Math::select, result, a.whole, b.whole, c.whole));
    case Op::convert:
      return convert(a, dtype, result);
    case Op::bitcast:
    case Op::opaque:
      return a;
    case Op::pack_halves: {
      const auto half = static_cast<DType>(instruction.bits);
      const Register high = listing_.math(Math::shift_left, uint32, encode(b.whole, half), listing_.constant(16));
      return plain(listing_.math(Math::bit_or, uint32, encode(a.whole, half), high));
    }
    case Op::unpack_half:
      return plain(decode(a.whole, static_cast<DType>(instruction.bits)));
    case Op::intrinsic:
      return plain(intrinsic(static_cast<ir::Intrinsic>(instruction.bits), dtype, a.whole));
    default:
      break;
  }
  return plain(listing_.math(direct_form(instruction.op), dtype, a.whole, b.whole, c.whole));
}

void Values::define(const ir::Instruction& instruction) {
  values_[instruction.results[0]] = compute(instruction);
  definitions_[instruction.results[0]] = &instruction;
}

}  // namespace warploom::backends::cpu
