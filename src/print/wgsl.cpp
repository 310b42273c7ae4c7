#include "print/wgsl.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ir/fences.hpp"
#include "ir/neighbours.hpp"
#include "print/printer.hpp"

namespace warploom::print {
namespace {

using ir::Id;
using ir::Op;

constexpr std::string_view components = "xyzw";

/// Turns a count of `from` bytes each into one of `to` bytes each, rounding down.
std::string rescaled(const std::string& position, unsigned from, unsigned to) {
  if (from == to) return position;
  return from < to ? fmt::format("{} >> {}u", position, std::countr_zero(to / from))
                   : fmt::format("{} * {}u", position, from / to);
}

class WgslPrinter final : public Printer {
 public:
  WgslPrinter(const ir::Kernel& kernel, const DeviceInfo& device, const WgslOptions& options)
      : Printer(kernel, device),
        options_(options),
        layout_(kernel, device, options),
        storage_barriers_(ir::barriers_after_buffer_stores(kernel)),
        neighbours_(ir::find_neighbours(kernel)),
        constants_(kernel.values.size()) {
    ir::for_each_instruction(kernel, [&](const ir::Instruction& instruction) {
      if (instruction.op == Op::constant) constants_[instruction.results[0]] = &instruction;
    });
  }

 private:
  /// One access: the array that serves it, and a uint32 that counts the memory's own elements.
  struct Access {
    const WgslArray& array;
    std::string position;
    int element_bytes;
    int bytes;
    /// If set, the number of the array's item, and `position` tells only the place within it.
    std::string item_number{};

    int item_bytes() const { return array.lanes * word_bytes(); }
    int word_bytes() const { return itemsize(array.scalar); }
    int words() const { return std::max(1, bytes / word_bytes()); }
    bool is_whole_vector() const { return array.lanes > 1 && array.lanes == words(); }
    /// Of an access of less than a word.
    std::string first_bit() const {
      return fmt::format("({} & {}u) * {}u", position, 4 / element_bytes - 1, 8 * element_bytes);
    }
  };

  bool is_two_words(DType type) const { return itemsize(type) == 8 && !device().capabilities.float64; }

  std::string type_name(DType type) override {
    if (is_two_words(type)) return "vec2u";
    if (type == bool_) return "bool";
    return fmt::format("{}{}", is_floating(type) ? 'f' : type == uint32 ? 'u' : 'i', 8 * itemsize(type));
  }

  /// Defines one of `wgsl_function`'s functions, with those that it calls, and returns its name.
  std::string library(const std::string& name) {
    const std::string_view definition = wgsl_function(name);
    ensure(!definition.empty(), "a WGSL function is missing");
    for (std::size_t end = definition.find('{'); (end = definition.find('(', end + 1)) != std::string_view::npos;) {
      const std::size_t start = definition.find_last_not_of("abcdefghijklmnopqrstuvwxyz0123456789_", end - 1) + 1;
      const std::string called(definition.substr(start, end - start));
      if (!wgsl_function(called).empty()) library(called);
    }
    return helper(name, definition);
  }

  // Declarations.

  std::vector<std::string> launch_notes() override {
    return {"The grid may use its first two axes; workgroups from args.group_count on do nothing. args.zero is 0.",
            "An array's first element is at its `offset`, counted in elements from the start of its binding.",
            "An array that also has a `words` binding takes the same range of the same buffer in both."};
  }

  std::string array_name(const WgslArray& array) const {
    const bool is_second = &array != layout_.arrays.data() && (&array - 1)->memory == array.memory;
    return memory_name(array.memory) + (is_second ? "words" : "");
  }

  std::string item_type(const WgslArray& array) {
    const std::string scalar = type_name(array.scalar);
    if (array.atomic) return fmt::format("atomic<{}>", scalar);
    return array.lanes > 1 ? fmt::format("vec{}<{}>", array.lanes, scalar) : scalar;
  }

  std::int64_t item_count(const WgslArray& array) const {
    const ir::Memory& memory = kernel().memories[array.memory];
    return ceil_div(std::int64_t{memory.length} * itemsize(memory.dtype),
                    std::int64_t{array.lanes} * itemsize(array.scalar));
  }

  std::string sized_declaration(const WgslArray& array) {
    return fmt::format("{}: array<{}, {}>;", array_name(array), item_type(array), item_count(array));
  }

  void declare_globals() {
    open("struct Arguments");
    line("group_count: u32,");
    line("zero: u32,");
    for (Id i = 0; i < static_cast<Id>(kernel().parameters.size()); ++i) {
      const ir::Parameter& parameter = kernel().parameters[i];
      line(parameter.memory == ir::none ? fmt::format("{}: {},", parameter_name(i), type_name(parameter.dtype))
                                        : parameter_name(i) + "offset: u32,");
    }
    close();
    line("@group(0) @binding(0) var<uniform> args: Arguments;");
    int binding = 0;
    for (const WgslArray& array : layout_.arrays) {
      const ir::Memory& memory = kernel().memories[array.memory];
      if (memory.space == ir::Space::shared) line("var<workgroup> " + sized_declaration(array));
      if (memory.space != ir::Space::buffer) continue;
      line(fmt::format("@group(0) @binding({}) var<storage, {}> {}: array<{}>;", ++binding,
                       memory.writable ? "read_write" : "read", array_name(array), item_type(array)));
    }
  }

  void begin_kernel() override {
    declare_globals();
    const auto threads = static_cast<unsigned>(kernel().workgroup_size);
    line("");
    line(fmt::format("@compute @workgroup_size({})", threads));
    line(fmt::format("fn {}(@builtin(local_invocation_index) local_index: u32,", entry_point(kernel())));
    open("    @builtin(workgroup_id) grid_place: vec3u, @builtin(num_workgroups) grid_size: vec3u)");
    line("let group_index = grid_place.y * grid_size.x + grid_place.x;");
    line("if (group_index >= args.group_count) { return; }");
    // The masks change nothing, but tell the driver the ranges, so that it can drop sign fix-ups and bounds checks.
    line(fmt::format("let local_id = i32(local_index & {}u);", std::bit_ceil(threads) - 1));
    line("let group_id = i32(group_index & 0x7fffffffu);");
    for (const WgslArray& array : layout_.arrays) {
      if (kernel().memories[array.memory].space == ir::Space::local) line("var " + sized_declaration(array));
    }
  }

  std::string declaration(DType type, const std::string& name, const std::string& value, bool is_mutable) override {
    return is_mutable ? fmt::format("var {}: {} = {}", name, type_name(type), value)
                      : fmt::format("let {} = {}", name, value);
  }

  void unroll_hint(int /*factor*/) override {}

  std::string loop_steps(DType type, const std::string& counter, const std::string& limit,
                         const std::string& step) override {
    if (!is_two_words(type)) return Printer::loop_steps(type, counter, limit, step);
    library("long_less");
    library("long_add");
    return fmt::format("long_less({0}, {1}); {0} = long_add({0}, {2})", counter, limit, step);
  }

  // Expressions.

  Text literal(DType type, std::uint64_t bits) override {
    if (is_two_words(type)) return {fmt::format("vec2u({}u, {}u)", bits & 0xffffffffU, bits >> 32)};
    if (type == int32 && bits == 0x80000000U) return {"i32(-2147483648)"};
    if (type == int64) {
      const auto number = static_cast<std::int64_t>(bits);
      if (number == std::numeric_limits<std::int64_t>::min()) return {"-9223372036854775807li - 1li", true};
      return {fmt::format("{}li", number), number < 0};
    }
    Text text = Printer::literal(type, bits);
    if (type == int32) text.source += "i";
    if (type == float64 && !text.source.ends_with(')')) text.source += "lf";
    return text;
  }

  Text non_finite(DType type, std::uint64_t bits) override {
    return {fmt::format("{}({:#x}{})", library("bits_" + type_name(type)), bits, type == float32 ? "u" : "lu")};
  }

  /// WGSL refuses a constant expression that overflows, divides by zero or leaves an array, even where it never runs.
  /// While `print` runs, the constant is spelled as a call, which is no constant expression.
  template <class Print>
  auto hiding_constant(Id value, const Print& print) {
    const Text text = literal(dtype(value), constants_[value]->bits);
    const std::string type = type_name(dtype(value));
    const std::string name = "run_time_" + type;
    helper(name, fmt::format("fn {0}(x: {1}) -> {1} {{ return x; }}", name, type));
    alias(value, {fmt::format("{}({})", name, text.source)});
    auto printed = print();
    alias(value, text);
    return printed;
  }

  Text expression(const ir::Instruction& instruction) override {
    const std::vector<Id>& operands = instruction.operands;
    if (operands.empty() || constants_[operands.back()] == nullptr) return operation(instruction);
    const bool is_constant = std::all_of(operands.begin(), operands.end(), [&](Id id) { return constants_[id]; });
    const bool divides = instruction.op == Op::divide || instruction.op == Op::modulo;
    if (!is_constant && !(divides && constants_[operands.back()]->bits == 0)) return operation(instruction);
    return hiding_constant(operands.back(), [&] { return operation(instruction); });
  }

  /// The function that stands for an instruction on two-word integers; empty where vectors of words do the same.
  std::string two_word_function(const ir::Instruction& instruction) {
    if (instruction.operands.empty()) return {};
    const DType from = dtype(instruction.operands[0]);
    const DType to = dtype(instruction.results[0]);
    if (instruction.op == Op::convert && is_two_words(from) != is_two_words(to)) {
      return is_two_words(to) ? "long_from_" + type_name(from) : "long_to_" + type_name(to);
    }
    const std::string name =
        fmt::format("long_{}", instruction.op == Op::intrinsic ? "abs" : to_string(instruction.op));
    return is_two_words(from) && !wgsl_function(name).empty() ? name : "";
  }

  std::string half_function(std::string_view verb, DType half) {
    const bool is_native = half == float16 && options_.exact_halves;
    return library(fmt::format("{}{}_{}", is_native ? "native_" : "", verb, half == float16 ? "f16" : "bf16"));
  }

  Text infix(std::string_view symbol, const ir::Instruction& instruction) {
    const std::string left = operand(instruction.operands[0]);
    return {fmt::format("{} {} {}", left, symbol, operand(instruction.operands[1])), true};
  }

  Text float_equality(const ir::Instruction& instruction) {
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

  Text shuffle(const ir::Instruction& instruction) {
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

  Text operation(const ir::Instruction& instruction) {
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
      case Op::select: {
        const std::string condition = bare(operands[0]);
        const std::string if_true = bare(operands[1]);
        return {fmt::format("select({}, {}, {})", bare(operands[2]), if_true, condition)};
      }
      case Op::convert:
        // wgpu would extend the sign.
        if (result == int64 && dtype(operands[0]) == uint32) return {"i64(" + call("u64", instruction).source + ")"};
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

  // Memory.

  std::string let(const std::string& source) {
    const std::string name = temporary();
    line(fmt::format("let {} = {};", name, source));
    return name;
  }

  std::string position(const ir::Instruction& instruction) {
    const ir::Memory& memory = kernel().memories[instruction.target];
    // No binding is long enough for the high word of an index to matter.
    const Id index = instruction.operands[0];
    const auto low_word = [&] {
      return is_two_words(dtype(index)) ? operand(index) + ".x" : fmt::format("u32({})", bare(index));
    };
    const std::uint64_t length = memory.space == ir::Space::buffer ? 1U << 31 : memory.length;
    const bool is_stray = constants_[index] != nullptr && constants_[index]->bits >= length;
    std::string text = is_stray ? hiding_constant(index, low_word) : low_word();
    if (memory.space == ir::Space::buffer) text += fmt::format(" + args.{}offset", memory_name(instruction.target));
    return text;
  }

  /// wgpu clamps every index into workgroup memory. Neighbours are clamped once instead, in a way that lets the driver
  /// drop wgpu's clamps and fold the distances into its instructions.
  void place_among_neighbours(Access& access, const ir::Instruction& instruction, const ir::Neighbour& neighbour) {
    const auto items = [&](int elements) { return elements * access.element_bytes / access.item_bytes(); };
    if (neighbour.first == &instruction) {
      access.position =
          let(position(instruction) + (neighbour.distance > 0 ? fmt::format(" - {}u", neighbour.distance) : ""));
      access.item_number =
          let(fmt::format("min({}, {}u)", rescaled(access.position, access.element_bytes, access.item_bytes()),
                          item_count(access.array) - 1 - items(neighbour.extent)));
      origins_.emplace(&instruction, access);
    }
    const Access& origin = origins_.at(neighbour.first);
    access.position = origin.position;
    access.item_number = origin.item_number;
    if (neighbour.distance > 0) access.item_number += fmt::format(" + {}u", items(neighbour.distance));
  }

  Access begin_access(const ir::Instruction& instruction, std::size_t count) {
    const int element_bytes = itemsize(kernel().memories[instruction.target].dtype);
    const int bytes = static_cast<int>(count) * element_bytes;
    const WgslArray* chosen = nullptr;
    for (const WgslArray& array : layout_.arrays) {
      if (array.memory != instruction.target) continue;
      chosen = &array;
      if (bytes == array.lanes * itemsize(array.scalar)) break;
    }
    Access access{*chosen, "", element_bytes, bytes};
    if (const auto found = neighbours_.find(&instruction); found != neighbours_.end()) {
      place_among_neighbours(access, instruction, found->second);
    } else {
      access.position = let(position(instruction));
    }
    return access;
  }

  /// The array's item that holds the access's first byte, or the one `further` on.
  std::string item(const Access& access, int further = 0) const {
    std::string number = access.item_number;
    if (number.empty()) number = rescaled(access.position, access.element_bytes, access.item_bytes());
    if (further > 0) number = fmt::format("({}) + {}u", number, further);
    return fmt::format("{}[{}]", array_name(access.array), number);
  }

  std::string word(const Access& access, int number) const {
    if (access.array.lanes == 1) return item(access, number);
    std::string position = rescaled(access.position, access.element_bytes, access.word_bytes());
    if (number > 0) position = fmt::format("({}) + {}u", position, number);
    return fmt::format("{}[({}) & {}u]", item(access), position, access.array.lanes - 1);
  }

  std::vector<std::string> load_words(const Access& access) {
    std::vector<std::string> words;
    const std::string vector = access.is_whole_vector() ? let(item(access)) : "";
    for (int i = 0; i < access.words(); ++i) {
      if (access.is_whole_vector()) {
        words.push_back(fmt::format("{}.{}", vector, components[i]));
        continue;
      }
      std::string source = access.array.atomic ? fmt::format("atomicLoad(&{})", word(access, i)) : word(access, i);
      if (access.bytes < 4) source += fmt::format(" >> ({})", access.first_bit());
      words.push_back(let(source));
    }
    return words;
  }

  void load(const ir::Instruction& instruction) {
    const DType stored = kernel().memories[instruction.target].dtype;
    const std::vector<std::string> words = load_words(begin_access(instruction, instruction.results.size()));
    const int bits = 8 * itemsize(stored);
    for (std::size_t i = 0; i < instruction.results.size(); ++i) {
      const Id result = instruction.results[i];
      if (stored == int64) {
        const std::string pair = fmt::format("vec2u({}, {})", words[2 * i], words[2 * i + 1]);
        define(result, is_two_words(int64) ? pair : fmt::format("{}({})", library("join_i64"), pair));
      } else if (bits >= 32) {
        alias(result, {words[i]});
      } else {
        define(result, narrow_element(stored, words[i * bits / 32], static_cast<int>(i * bits % 32)));
      }
    }
  }

  std::string narrow_element(DType stored, const std::string& word, int first_bit) {
    if (is_half(stored)) {
      return fmt::format("{}({}{})", half_function("unpack", stored), word, first_bit == 0 ? "" : " >> 16u");
    }
    if (stored == bool_) return fmt::format("({} & {:#x}u) != 0u", word, 0xffU << first_bit);
    if (stored == uint8) return fmt::format("i32(extractBits({}, {}u, 8u))", word, first_bit);
    return fmt::format("extractBits(i32({}), {}u, {}u)", word, first_bit, 8 * itemsize(stored));
  }

  /// The words that hold these values, with zeros above the last.
  std::vector<std::string> packed(DType stored, std::span<const Id> values) {
    std::vector<std::string> words;
    const int bits = 8 * itemsize(stored);
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (stored == int64) {
        const std::string pair =
            is_two_words(int64) ? named(values[i]) : let(fmt::format("{}({})", library("split_i64"), bare(values[i])));
        words.insert(words.end(), {pair + ".x", pair + ".y"});
      } else if (bits >= 32) {
        words.push_back(bare(values[i]));
      } else if (is_half(stored)) {
        const std::string low = bare(values[i]);
        const std::string high = ++i < values.size() ? bare(values[i]) : "0.0f";
        words.push_back(fmt::format("{}({}, {})", half_function("pack", stored), low, high));
      } else {
        const std::string part = stored == bool_ ? fmt::format("u32({})", bare(values[i]))
                                                 : fmt::format("u32({} & {:#x}i)", operand(values[i]), (1 << bits) - 1);
        if (i * bits % 32 == 0) {
          words.push_back(part);
        } else {
          words.back() += fmt::format(" | ({} << {}u)", part, i * bits % 32);
        }
      }
    }
    return words;
  }

  void store(const ir::Instruction& instruction) {
    const std::span<const Id> values = std::span(instruction.operands).subspan(1);
    const Access access = begin_access(instruction, values.size());
    const std::vector<std::string> words = packed(kernel().memories[instruction.target].dtype, values);
    if (access.is_whole_vector()) {
      return line(fmt::format("{} = {}({});", item(access), item_type(access.array), joined(words)));
    }
    if (access.bytes < 4) {
      const std::string first_bit = let(access.first_bit());
      line(fmt::format("atomicAnd(&{}, ~({:#x}u << {}));", word(access, 0), (1 << 8 * access.bytes) - 1, first_bit));
      return line(fmt::format("atomicOr(&{}, ({}) << {});", word(access, 0), words[0], first_bit));
    }
    for (int i = 0; i < access.words(); ++i) {
      line(access.array.atomic ? fmt::format("atomicStore(&{}, {});", word(access, i), words[i])
                               : fmt::format("{} = {};", word(access, i), words[i]));
    }
  }

  void statement(const ir::Instruction& instruction) override {
    if (instruction.op == Op::load) return load(instruction);
    if (instruction.op == Op::store) return store(instruction);
    if (instruction.op == Op::atomic) {
      constexpr std::string_view names[] = {"Add", "Min", "Max", "And", "Or", "Exchange"};
      const std::string place = word(begin_access(instruction, 1), 0);
      return define(instruction.results[0],
                    fmt::format("atomic{}(&{}, {})", names[instruction.bits], place, bare(instruction.operands[1])));
    }
    ensure(instruction.op == Op::barrier, "WGSL has neither pointers nor native snippets");
    if (std::count(storage_barriers_.begin(), storage_barriers_.end(), &instruction) > 0) line("storageBarrier();");
    line("workgroupBarrier();");
  }

  WgslOptions options_;
  WgslLayout layout_;
  std::vector<const ir::Instruction*> storage_barriers_;
  std::map<const ir::Instruction*, ir::Neighbour> neighbours_;
  /// For the first of each family of neighbours, the access at the family's lowest index.
  std::map<const ir::Instruction*, Access> origins_;
  /// The instruction behind each value that is a constant.
  std::vector<const ir::Instruction*> constants_;
};

}  // namespace

std::string wgsl_source(const ir::Kernel& kernel, const DeviceInfo& device, const WgslOptions& options) {
  return WgslPrinter(kernel, device, options).print();
}

DeviceInfo describe_wgsl(std::string_view architecture) {
  require(architecture.empty(), "wgsl has no architectures; got '{}'", architecture);
  return {.name = "baseline WebGPU", .backend = "webgpu", .is_gpu = true, .compute_units = 32};
}

}  // namespace warploom::print
