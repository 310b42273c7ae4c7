#include "print/c_printer.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "ir/wrapping.hpp"

namespace warploom::print {
namespace {

using ir::Id;
using ir::Op;

constexpr std::string_view components = "xyzw";

}  // namespace

Printer::Text CPrinter::expression(const ir::Instruction& instruction) {
  if (instruction.op == Op::pack_halves) return call(pack_function(static_cast<DType>(instruction.bits)), instruction);
  if (instruction.op == Op::unpack_half)
    return call(unpack_function(static_cast<DType>(instruction.bits)), instruction);
  if (!ir::may_overflow(kernel(), instruction)) return Printer::expression(instruction);
  const std::string type = type_name(dtype(instruction.results[0]));
  const auto as_unsigned = [&](Id value) { return fmt::format("(unsigned {}){}", type, operand(value)); };
  const std::string left = instruction.op == Op::negate ? "0" : as_unsigned(instruction.operands[0]);
  const char symbol = instruction.op == Op::add ? '+' : instruction.op == Op::multiply ? '*' : '-';
  return {fmt::format("({})({} {} {})", type, left, symbol, as_unsigned(instruction.operands.back())), true};
}

std::string CPrinter::access_type(DType stored, int count) {
  if (count == 1) return type_name(stored == bool_ ? uint8 : stored);
  if (itemsize(stored) >= 4) return vector_type(stored, count);
  const int bytes = count * itemsize(stored);
  return bytes <= 4 ? type_name(bytes == 2 ? float16 : uint32) : vector_type(uint32, bytes / 4);
}

std::string CPrinter::vector_type(DType element, int count) { return fmt::format("{}{}", type_name(element), count); }

std::string CPrinter::element(const ir::Instruction& access) {
  return fmt::format("{}[{}]", memory_name(access.target), bare(access.operands[0]));
}

std::string CPrinter::read(const Access& access) {
  if (access.count == 1) return access.element;
  return fmt::format("*({}const {}*)&{}", qualifier(access.memory.space), access.type, access.element);
}

std::string CPrinter::write(const Access& access, const std::string& value) {
  if (access.count == 1) return fmt::format("{} = {}", access.element, value);
  return fmt::format("*({}{}*)&{} = {}", qualifier(access.memory.space), access.type, access.element, value);
}

void CPrinter::load(const ir::Instruction& instruction) {
  const ir::Memory& memory = kernel().memories[instruction.target];
  const int count = static_cast<int>(instruction.results.size());
  const int size = itemsize(memory.dtype);
  const std::string type = access_type(memory.dtype, count);

  const std::string source = read({memory, type, element(instruction), count});
  const std::string loaded = temporary();
  line(fmt::format("const {} {} = {};", type, loaded, source));

  for (int i = 0; i < count; ++i) {
    const Id result = instruction.results[i];
    const int per_word = std::max(1, 4 / size);
    std::string word = count > per_word ? fmt::format("{}.{}", loaded, components[i / per_word]) : loaded;
    if (size >= 4) {
      alias(result, {word});
      continue;
    }
    if (i % per_word != 0) word = fmt::format("({} >> {})", word, 8 * size * (i % per_word));
    if (is_half(memory.dtype)) {
      define(result, fmt::format("{}({})", unpack_function(memory.dtype), word));
    } else {
      define(result, fmt::format("({}){}{}", access_type(memory.dtype, 1), word, memory.dtype == bool_ ? " != 0" : ""));
    }
  }
}

void CPrinter::store(const ir::Instruction& instruction) {
  const ir::Memory& memory = kernel().memories[instruction.target];
  const std::span<const Id> values = std::span(instruction.operands).subspan(1);
  const int count = static_cast<int>(values.size());
  const int size = itemsize(memory.dtype);
  const int per_word = std::min(count, std::max(1, 4 / size));
  const std::string type = access_type(memory.dtype, count);

  std::vector<std::string> words;
  for (int first = 0; first < count; first += per_word) {
    std::vector<std::string> parts;
    for (int i = 0; i < per_word; ++i) {
      const Id value = values[first + i];
      if (per_word == 1 || is_half(memory.dtype)) {
        parts.push_back(bare(value));
      } else {
        parts.push_back(
            fmt::format("(((unsigned){} & {:#x}u) << {})", operand(value), size == 1 ? 0xff : 0xffff, 8 * size * i));
      }
    }
    words.push_back(is_half(memory.dtype) ? fmt::format("{}({}{})", pack_function(memory.dtype), joined(parts),
                                                        per_word == 1 ? ", 0.0f" : "")
                                          : joined(parts, " | "));
  }
  std::string source = words.size() > 1 ? make_vector(type, joined(words)) : words[0];
  if (count * size < 4) source = fmt::format("({})({})", type, source);
  line(write({memory, type, element(instruction), count}, source) + ";");
}

std::string ShaderPrinter::type_name(DType dtype) {
  constexpr std::string_view names[] = {"bool", "char", "uchar",  "short",  "int",
                                        "uint", "long", "ushort", "ushort", "float"};
  // Without float64 a kernel can still declare such a parameter, though never use it.
  if (dtype == float64) return device().capabilities.float64 ? "double" : "long";
  return std::string(names[static_cast<int>(dtype)]);
}

Printer::Text ShaderPrinter::non_finite(DType dtype, std::uint64_t bits) {
  return {fmt::format("{}({:#x}{})", bitcast_function(dtype), bits, dtype == float32 ? "u" : "ul")};
}

std::string ShaderPrinter::pack_bfloat16() {
  helper("round_bf16", fmt::format(R"(static inline uint round_bf16(float x) {{
  const uint bits = {}(x);
  return isnan(x) ? 0x7fffu : (bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16;
}})",
                                   bitcast_function(uint32)));
  return helper(
      "pack_bf16",
      "static inline uint pack_bf16(float low, float high) { return round_bf16(low) | (round_bf16(high) << 16); }");
}

std::string ShaderPrinter::unpack_bfloat16() {
  return helper("unpack_bf16", fmt::format("static inline float unpack_bf16(uint word) {{ return {}(word << 16); }}",
                                           bitcast_function(float32)));
}

void ShaderPrinter::declare_arrays() {
  for (Id i = 0; i < static_cast<Id>(kernel().memories.size()); ++i) {
    const ir::Memory& memory = kernel().memories[i];
    if (memory.space != ir::Space::shared && memory.space != ir::Space::local) continue;
    line(fmt::format("{}{} {}[{}] __attribute__((aligned({})));",
                     memory.space == ir::Space::shared ? qualifier(memory.space) : "", type_name(memory.dtype),
                     memory_name(i), memory.length, memory.alignment));
  }
}

Printer::Text ShaderPrinter::intrinsic(const ir::Instruction& instruction) {
  const DType result = dtype(instruction.results[0]);
  // OpenCL's abs of an integer is unsigned.
  if (is_integer(result)) return {fmt::format("({}){}", type_name(result), call("abs", instruction).source), true};
  switch (const auto function = static_cast<ir::Intrinsic>(instruction.bits)) {
    case ir::Intrinsic::is_nan:
      return call("isnan", instruction);
    case ir::Intrinsic::abs:
      return call("fabs", instruction);
    case ir::Intrinsic::round:
      return call("rint", instruction);
    default:
      return call(ir::to_string(function), instruction);
  }
}

Printer::Text ShaderPrinter::expression(const ir::Instruction& instruction) {
  const DType result = dtype(instruction.results[0]);
  switch (instruction.op) {
    case Op::local_id:
    case Op::group_id:
    case Op::group_count:
      return {std::string(to_string(instruction.op))};
    case Op::min:
    case Op::max:
      return call(fmt::format("{}{}", is_floating(result) ? "f" : "", to_string(instruction.op)), instruction);
    case Op::fma:
      return call("fma", instruction);
    case Op::count_leading_zeros:
      return call("clz", instruction);
    case Op::bitcast:
      return call(bitcast_function(result), instruction);
    case Op::intrinsic:
      return intrinsic(instruction);
    case Op::opaque:
      if (!is_floating(result)) return {bare(instruction.operands[0]), true};
      // Zero is added, since two XORs in a row would cancel.
      return {fmt::format("{}({} + zero)", bitcast_function(result),
                          call(bitcast_function(result == float32 ? uint32 : int64), instruction).source)};
    default:
      return CPrinter::expression(instruction);
  }
}

}  // namespace warploom::print
