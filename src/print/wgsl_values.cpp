#include "print/wgsl_values.hpp"

#include <algorithm>
#include <limits>

#include "core/require.hpp"

namespace warploom::print {

using ir::Id;
using ir::Op;

WgslValuePrinter::WgslValuePrinter(const ir::Kernel& kernel, const DeviceInfo& device, const WgslOptions& options)
    : Printer(kernel, device), options_(options), constants_(kernel.values.size()) {
  ir::for_each_instruction(kernel, [&](const ir::Instruction& instruction) {
    if (instruction.op == Op::constant) constants_[instruction.results[0]] = &instruction;
  });
}

std::string WgslValuePrinter::identity_function(DType type) {
  const std::string name = "run_time_" + type_name(type);
  return helper(name, fmt::format("fn {0}(x: {1}) -> {1} {{ return x; }}", name, type_name(type)));
}

bool WgslValuePrinter::is_two_words(DType type) const { return itemsize(type) == 8 && !device().capabilities.float64; }

std::string WgslValuePrinter::type_name(DType type) {
  if (is_two_words(type)) return "vec2u";
  if (type == bool_) return "bool";
  return fmt::format("{}{}", is_floating(type) ? 'f' : type == uint32 ? 'u' : 'i', 8 * itemsize(type));
}

std::string WgslValuePrinter::library(const std::string& name) {
  const std::string_view definition = wgsl_function(name);
  ensure(!definition.empty(), "a WGSL function is missing");
  for (std::size_t end = definition.find('{'); (end = definition.find('(', end + 1)) != std::string_view::npos;) {
    const std::size_t start = definition.find_last_not_of("abcdefghijklmnopqrstuvwxyz0123456789_", end - 1) + 1;
    const std::string called(definition.substr(start, end - start));
    if (!wgsl_function(called).empty()) library(called);
  }
  return helper(name, definition);
}

std::string WgslValuePrinter::declaration(DType type, const std::string& name, const std::string& value,
                                          bool is_mutable) {
  return is_mutable ? fmt::format("var {}: {} = {}", name, type_name(type), value)
                    : fmt::format("let {} = {}", name, value);
}

void WgslValuePrinter::unroll_hint(int /*factor*/) {}

std::string WgslValuePrinter::loop_steps(DType type, const std::string& counter, const std::string& limit,
                                         const std::string& step) {
  if (!is_two_words(type)) return Printer::loop_steps(type, counter, limit, step);
  library("long_less");
  library("long_add");
  return fmt::format("long_less({0}, {1}); {0} = long_add({0}, {2})", counter, limit, step);
}

Printer::Text WgslValuePrinter::literal(DType type, std::uint64_t bits) {
  if (is_two_words(type)) return {fmt::format("vec2u({}u, {}u)", bits & 0xffffffffU, bits >> 32)};
  if (type == int32 && bits == 0x80000000U) return {"i32(-2147483648)"};
  if (type == int64) {
    const auto number = static_cast<std::int64_t>(bits);
    if (number == std::numeric_limits<std::int64_t>::min()) return {"-9223372036854775807li - 1li", true};
    return {fmt::format("{}li", number), number < 0};
  }
  // The shortest decimal that rounds to the greatest float32 lies above it, which WGSL does not allow.
  if (type == float32 && (bits & 0x7fffffffU) == 0x7f7fffffU)
    return bits >> 31 == 0 ? Text{"0x1.fffffep127f"} : Text{"-0x1.fffffep127f", true};
  Text text = Printer::literal(type, bits);
  if (type == int32) text.source += "i";
  if (type == float64 && !text.source.ends_with(')')) text.source += "lf";
  return text;
}

Printer::Text WgslValuePrinter::non_finite(DType type, std::uint64_t bits) {
  return {fmt::format("{}({:#x}{})", library("bits_" + type_name(type)), bits, type == float32 ? "u" : "lu")};
}

Printer::Text WgslValuePrinter::expression(const ir::Instruction& instruction) {
  const std::vector<Id>& operands = instruction.operands;
  if (operands.empty() || constants_[operands.back()] == nullptr) return operation(instruction);
  const bool is_constant = std::all_of(operands.begin(), operands.end(), [&](Id id) { return constants_[id]; });
  const bool divides = instruction.op == Op::divide || instruction.op == Op::modulo;
  if (!is_constant && !(divides && constants_[operands.back()]->bits == 0)) return operation(instruction);
  return hiding_constant(operands.back(), [&] { return operation(instruction); });
}

std::string WgslValuePrinter::two_word_function(const ir::Instruction& instruction) {
  if (instruction.operands.empty()) return {};
  const DType from = dtype(instruction.operands[0]);
  const DType to = dtype(instruction.results[0]);
  if (instruction.op == Op::convert && is_two_words(from) != is_two_words(to)) {
    return is_two_words(to) ? "long_from_" + type_name(from) : "long_to_" + type_name(to);
  }
  const std::string name = fmt::format("long_{}", instruction.op == Op::intrinsic ? "abs" : to_string(instruction.op));
  return is_two_words(from) && !wgsl_function(name).empty() ? name : "";
}

std::string WgslValuePrinter::half_function(std::string_view verb, DType half) {
  const bool is_native = half == float16 && options_.exact_halves;
  return library(fmt::format("{}{}_{}", is_native ? "native_" : "", verb, half == float16 ? "f16" : "bf16"));
}

Printer::Text WgslValuePrinter::float_equality(const ir::Instruction& instruction) {
  const Id left = instruction.operands[0];
  const bool holds_for_nan = instruction.op == Op::not_equal;
  // Drivers fold `x == x`, and may take `!=` to be false for NaN.
  if (left == instruction.operands[1]) {
    const std::string test = library("is_nan_" + type_name(dtype(left)));
    return {fmt::format("{}{}({})", holds_for_nan ? "" : "!", test, bare(left)), !holds_for_nan};
  }
  const Text equal = infix("==", instruction);
  return holds_for_nan ? Text{"!(" + equal.source + ")", true} : equal;
}

Printer::Text WgslValuePrinter::shuffle(const ir::Instruction& instruction) {
  const DType type = dtype(instruction.results[0]);
  // Subgroup ops on 64-bit types are a feature of their own.
  const bool in_words = itemsize(type) == 8 && !is_two_words(type);
  std::string value = bare(instruction.operands[0]);
  if (in_words) value = fmt::format("{}(bitcast<i64>({}))", library("split_i64"), value);
  value = instruction.op == Op::shuffle
              ? fmt::format("subgroupShuffle({}, u32({}))", value, bare(instruction.operands[1]))
              : fmt::format("subgroupShuffleXor({}, {}u)", value, instruction.bits);
  return {in_words ? fmt::format("bitcast<{}>({}({}))", type_name(type), library("join_i64"), value) : value};
}

Printer::Text WgslValuePrinter::operation(const ir::Instruction& instruction) {
  if (const std::string name = two_word_function(instruction); !name.empty()) return call(library(name), instruction);
  const std::vector<Id>& operands = instruction.operands;
  const DType result = dtype(instruction.results[0]);
  switch (instruction.op) {
    case Op::parameter:
      return {"args." + parameter_name(instruction.target)};
    case Op::local_id:
    case Op::group_id:
      return {std::string(to_string(instruction.op))};
    case Op::group_count:
      return {"i32(args.group_count)"};
    case Op::divide:
      if (result != float32) break;
      return call(library("divide_f32"), instruction);
    case Op::modulo: {
      if (result == uint32) break;
      // Vulkan leaves the remainder of a negative number undefined, and NVIDIA's driver takes it at its word.
      const std::string dividend = named(operands[0]);
      return {fmt::format("{0} - {0} / {1} * {1}", dividend, named(operands[1])), true};
    }
    case Op::negate:
      if (result != uint32) break;
      return {"0u - " + operand(operands[0]), true};
    case Op::min:
    case Op::max:
    case Op::fma:
      return call(to_string(instruction.op), instruction);
    case Op::multiply_high:
      return call(library(is_two_words(int64) ? "multiply_high" : "native_multiply_high"), instruction);
    case Op::count_leading_zeros:
      return call("countLeadingZeros", instruction);
    case Op::bit_and:
      return infix("&", instruction);
    case Op::bit_or:
      return infix("|", instruction);
    case Op::equal:
    case Op::not_equal:
      if (!is_floating(dtype(operands[0]))) break;
      return float_equality(instruction);
    case Op::less_equal:
      if (!is_floating(dtype(operands[0])) || operands[0] != operands[1]) break;
      return float_equality(instruction);
    case Op::select: {
      const std::string condition = bare(operands[0]);
      const std::string if_true = bare(operands[1]);
      return {fmt::format("select({}, {}, {})", bare(operands[2]), if_true, condition)};
    }
    case Op::convert:
      if (result == float32 && dtype(operands[0]) == uint32) return call(library("unsigned_to_f32"), instruction);
      // wgpu would extend the sign.
      if (result == int64 && dtype(operands[0]) == uint32) return {"i64(" + call("u64", instruction).source + ")"};
      // Mesa 22 narrows a comparison of `i64(x)` with a constant to 32 bits, and gets it wrong.
      if (result == int64 && dtype(operands[0]) == int32)
        return {fmt::format("{}({})", library("join_i64"), call(library("long_from_i32"), instruction).source)};
      return call(type_name(result), instruction);
    case Op::bitcast:
      return call(fmt::format("bitcast<{}>", type_name(result)), instruction);
    case Op::pack_halves:
      return call(half_function("pack", static_cast<DType>(instruction.bits)), instruction);
    case Op::unpack_half:
      return call(half_function("unpack", static_cast<DType>(instruction.bits)), instruction);
    case Op::intrinsic: {
      const std::string_view name = ir::to_string(static_cast<ir::Intrinsic>(instruction.bits));
      const std::string ours = fmt::format("{}_{}", name, type_name(dtype(operands[0])));
      return wgsl_function(ours).empty() ? call(name, instruction) : call(library(ours), instruction);
    }
    case Op::opaque:
      if (!is_floating(result)) return {bare(operands[0]), true};
      return call(library("opaque_" + type_name(result)), instruction);
    case Op::shuffle:
    case Op::shuffle_xor:
      return shuffle(instruction);
    case Op::subgroup_any:
      return call("subgroupAny", instruction);
    default:
      break;
  }
  return Printer::expression(instruction);
}

}  // namespace warploom::print
