#include "print/wgsl.hpp"

#include <algorithm>
#include <bit>
#include <tuple>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ir/fences.hpp"
#include "ir/passes.hpp"
#include "print/wgsl_rows.hpp"
#include "print/wgsl_values.hpp"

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

std::string plus(const std::string& name, int more) { return more > 0 ? fmt::format("{} + {}u", name, more) : name; }

/// The promises of uniformity that WGSL's own analysis would not believe, and that a barrier could depend on.
std::vector<const ir::Instruction*> find_unproven_promises(const ir::Kernel& kernel) {
  const ir::Uniformity uniformity = ir::find_uniformity(kernel);
  std::vector<const ir::Instruction*> promises;
  for (std::size_t block = 0; block < kernel.blocks.size(); ++block) {
    for (const ir::Instruction& instruction : kernel.blocks[block]) {
      if (instruction.op == Op::assume_uniform && uniformity.blocks[block] &&
          !uniformity.values[instruction.operands[0]])
        promises.push_back(&instruction);
    }
  }
  return promises;
}

class WgslPrinter final : public WgslValuePrinter {
 public:
  WgslPrinter(const ir::Kernel& kernel, const DeviceInfo& device, const WgslOptions& options,
              const SharedBindings& shared)
      : WgslValuePrinter(kernel, device, options),
        layout_(kernel, device, options, shared),
        storage_barriers_(ir::barriers_after_buffer_stores(kernel)),
        neighbours_(ir::find_neighbours(kernel)),
        row_lengths_(choose_row_lengths(kernel, neighbours_)) {
    if (!options.trusts_uniformity) broadcasts_ = find_unproven_promises(kernel);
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
    /// Set for an array of rows, and then the item is counted within it.
    std::string row{};

    int item_bytes() const { return array.lanes * word_bytes(); }
    int word_bytes() const { return itemsize(array.scalar); }
    int words() const { return std::max(1, bytes / word_bytes()); }
    bool is_whole_vector() const { return array.lanes > 1 && array.lanes == words(); }
    /// Of an access of less than a word.
    std::string first_bit() const {
      return fmt::format("({} & {}u) * {}u", position, 4 / element_bytes - 1, 8 * element_bytes);
    }
  };

  // Declarations.

  std::vector<std::string> launch_notes() override {
    std::vector<std::string> notes{
        "The grid may use its first two axes; workgroups from args.group_count on do nothing. args.zero is 0.",
        "An array's first element is at its `offset`, counted in elements from the start of its binding."};
    if (std::any_of(layout_.arrays.begin(), layout_.arrays.end(), [&](const WgslArray& x) { return is_second(x); })) {
      notes.emplace_back("An array that also has a `words` binding takes the same range of the same buffer in both.");
    }
    return notes;
  }

  bool is_second(const WgslArray& array) const {
    return &array != layout_.arrays.data() && (&array - 1)->memory == array.memory;
  }

  std::string array_name(const WgslArray& array) const {
    if (array.shared_with != ir::none) return memory_name(array.shared_with);
    return memory_name(array.memory) + (is_second(array) ? "words" : "");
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
    const int row_length = row_lengths_[array.memory];
    const int rows = row_length == 0 ? 1 : kernel().memories[array.memory].length / row_length;
    const std::string row = fmt::format("array<{}, {}>", item_type(array), item_count(array) / rows);
    return fmt::format("{}: {};", array_name(array), row_length == 0 ? row : fmt::format("array<{}, {}>", row, rows));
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
      if (memory.space != ir::Space::buffer || array.shared_with != ir::none) continue;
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
    // The masks change nothing, but tell the driver the ranges, so that it can drop sign fix-ups.
    line(fmt::format("let local_id = i32(local_index & {}u);", std::bit_ceil(threads) - 1));
    line("let group_id = i32(group_index & 0x7fffffffu);");
    for (const WgslArray& array : layout_.arrays) {
      if (kernel().memories[array.memory].space == ir::Space::local) line("var " + sized_declaration(array));
    }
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
    const bool is_stray = constant(index) != nullptr && constant(index)->bits >= length;
    std::string text = is_stray ? hiding_constant(index, low_word) : low_word();
    if (memory.space == ir::Space::buffer) text += fmt::format(" + args.{}offset", memory_name(instruction.target));
    return text;
  }

  std::string position_before(const ir::Instruction& instruction, int distance) {
    return let(position(instruction) + (distance > 0 ? fmt::format(" - {}u", distance) : ""));
  }

  /// Sets the row of an access at `position`, and its item in that row.
  void divide_into_rows(Access& access, int row_length) {
    const std::string items = let(rescaled(access.position, access.element_bytes, access.item_bytes()));
    const int row_items = row_length * access.element_bytes / access.item_bytes();
    access.row = let(fmt::format("{} / {}u", items, row_items));
    access.item_number = let(fmt::format("{} - {} * {}u", items, access.row, row_items));
  }

  /// Neighbours in a flat array share the arithmetic of the lowest.
  void place_among_neighbours(Access& access, const ir::Instruction& instruction, const ir::Neighbour& neighbour) {
    const auto [found, is_new] = origins_.try_emplace({neighbour.first, 0, false}, access);
    Access& lowest = found->second;
    if (is_new) {
      lowest.position = position_before(instruction, neighbour.distance);
      lowest.item_number = let(rescaled(lowest.position, access.element_bytes, access.item_bytes()));
    }
    access.position = lowest.position;
    access.item_number = plus(lowest.item_number, neighbour.distance * access.element_bytes / access.item_bytes());
  }

  /// Neighbours in one column share its arithmetic, and with it wgpu's clamp.
  void place_in_column(Access& access, const ir::Instruction& instruction, const ir::Neighbour& neighbour) {
    const int row_length = row_lengths_[instruction.target];
    const bool row_is_known = stays_in_row(neighbour, row_length);
    const int row = (row_is_known ? neighbour.range->least : neighbour.distance) / row_length;
    const auto [found, is_new] =
        origins_.try_emplace({neighbour.first, neighbour.distance % row_length, row_is_known}, access);
    Access& top = found->second;
    if (is_new) {
      top.position = position_before(instruction, row * row_length);
      if (!row_is_known) divide_into_rows(top, row_length);
    }
    access.position = top.position;
    access.item_number = top.item_number;
    access.row = row_is_known ? std::to_string(row) : plus(top.row, row);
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
    const int row_length = row_lengths_[instruction.target];
    const auto found = neighbours_.find(&instruction);
    if (found == neighbours_.end()) {
      access.position = let(position(instruction));
      if (row_length > 0) divide_into_rows(access, row_length);
    } else if (row_length > 0) {
      place_in_column(access, instruction, found->second);
    } else {
      place_among_neighbours(access, instruction, found->second);
    }
    return access;
  }

  /// The array's item that holds the access's first byte, or the one `further` on.
  std::string item(const Access& access, int further = 0) const {
    std::string number = access.item_number;
    if (number.empty()) number = rescaled(access.position, access.element_bytes, access.item_bytes());
    if (further > 0) number = fmt::format("({}) + {}u", number, further);
    return fmt::format("{}{}[{}]", array_name(access.array), access.row.empty() ? "" : "[" + access.row + "]", number);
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

  /// Between the words of a memory and those of the binding that it shares.
  std::vector<std::string> converted(std::vector<std::string> words, DType from, DType to) {
    if (from == to) return words;
    for (std::string& word : words) word = let(fmt::format("bitcast<{}>({})", type_name(to), word));
    return words;
  }

  void load(const ir::Instruction& instruction) {
    const DType stored = kernel().memories[instruction.target].dtype;
    const Access access = begin_access(instruction, instruction.results.size());
    const std::vector<std::string> words = converted(load_words(access), access.array.scalar, word_dtype(stored));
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
    const DType stored = kernel().memories[instruction.target].dtype;
    const std::vector<std::string> words = converted(packed(stored, values), word_dtype(stored), access.array.scalar);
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

  /// WGSL takes a value to be uniform only if workgroupUniformLoad has read it, which waits before and after.
  Text expression(const ir::Instruction& instruction) override {
    if (std::ranges::count(broadcasts_, &instruction) == 0) return WgslValuePrinter::expression(instruction);
    const std::string type = type_name(dtype(instruction.results[0]));
    const std::string slot = helper("uniform_" + type, fmt::format("var<workgroup> uniform_{0}: {0};", type));
    line(fmt::format("if (local_index == 0u) {{ {} = {}; }}", slot, bare(instruction.operands[0])));
    return {let(fmt::format("workgroupUniformLoad(&{})", slot))};
  }

  /// WGSL has only the weak form, which may fail though the values are equal.
  void compare_and_swap(const ir::Instruction& instruction, const std::string& place) {
    const std::string value = named(instruction.operands[1]), expected = named(instruction.operands[2]);
    const std::string seen = temporary();
    line(fmt::format("var {} = {};", seen, expected));
    open("loop");
    line(fmt::format("let attempt = atomicCompareExchangeWeak(&{}, {}, {});", place, expected, value));
    line(fmt::format("{} = attempt.old_value;", seen));
    line(fmt::format("if (attempt.exchanged || {} != {}) {{ break; }}", seen, expected));
    close();
    alias(instruction.results[0], {seen});
  }

  void statement(const ir::Instruction& instruction) override {
    if (instruction.op == Op::load) return load(instruction);
    if (instruction.op == Op::store) return store(instruction);
    if (instruction.op == Op::atomic) {
      constexpr std::string_view names[] = {"Add", "Min", "Max", "And", "Or", "Exchange"};
      const std::string place = word(begin_access(instruction, 1), 0);
      if (instruction.operands.size() == 3) return compare_and_swap(instruction, place);
      return define(instruction.results[0],
                    fmt::format("atomic{}(&{}, {})", names[instruction.bits], place, bare(instruction.operands[1])));
    }
    ensure(instruction.op == Op::barrier, "WGSL has neither pointers nor native snippets");
    if (std::count(storage_barriers_.begin(), storage_barriers_.end(), &instruction) > 0) line("storageBarrier();");
    line("workgroupBarrier();");
  }

  WgslLayout layout_;
  std::vector<const ir::Instruction*> storage_barriers_;
  std::vector<const ir::Instruction*> broadcasts_;
  std::map<const ir::Instruction*, ir::Neighbour> neighbours_;
  std::vector<int> row_lengths_;
  /// By family, place in a row, and whether the rows are constants: the lowest such access.
  std::map<std::tuple<const ir::Instruction*, int, bool>, Access> origins_;
};

}  // namespace

std::string wgsl_source(const ir::Kernel& kernel, const DeviceInfo& device, const WgslOptions& options,
                        const SharedBindings& shared) {
  return WgslPrinter(kernel, device, options, shared).print();
}

DeviceInfo describe_wgsl(std::string_view architecture) {
  require(architecture.empty(), "wgsl has no architectures; got '{}'", architecture);
  return {.name = "baseline WebGPU", .backend = "webgpu", .is_gpu = true, .compute_units = 32};
}

}  // namespace warploom::print
