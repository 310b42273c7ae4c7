#include "print/spirv/memory.hpp"

#include <algorithm>
#include <bit>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ir/accesses.hpp"
#include "ir/fences.hpp"

namespace warploom::print::spirv {
namespace {

using ir::Id;
using ir::Op;
using ir::Space;

enum Semantics : std::uint16_t {
  relaxed = 0,
  acquire_release = 0x8,
  buffer_memory = 0x40,
  workgroup_memory = 0x100,
  make_available_and_visible = 0x6000
};

bool is_global(const ir::Memory& memory) { return memory.space == Space::buffer || memory.space == Space::pointer; }

/// Turns a count of `from` bytes each into one of `to` bytes each, rounding down.
Word rescaled(Word count, unsigned from, unsigned to) {
  if (from == to) return count;
  return from < to ? count.shift_signed(std::countr_zero(to / from)) : count * (from / to);
}

}  // namespace

Memories::Memories(Values& values)
    : values_(values),
      module_(values.module),
      usages_(values.kernel.memories.size()),
      definitions_(values.kernel.values.size()),
      buffer_barriers_(ir::barriers_after_buffer_stores(values.kernel)),
      shares_buffers_(!buffer_barriers_.empty()),
      shared_offsets_(ir::shared_layout(values.kernel).offsets),
      bases_(usages_.size()),
      bindings_(usages_.size()) {
  const ir::Kernel& kernel = values.kernel;
  ir::for_each_instruction(kernel, [&](const ir::Instruction& instruction) { note_usage(instruction); });
  for (Id i = 0; i < std::ssize(kernel.parameters); ++i) {
    const Id memory = kernel.parameters[i].memory;
    if (memory == ir::none) continue;
    bases_[memory] = values.argument(i);
    bindings_[memory] = values.interface.slots[i].binding;
  }
}

void Memories::note_usage(const ir::Instruction& instruction) {
  const ir::Kernel& kernel = values_.kernel;
  const auto note = [&](Id memory, int bytes) {
    Usage& usage = usages_[memory];
    usage.narrowest = std::min(usage.narrowest, bytes);
    usage.widest = std::max(usage.widest, bytes);
    aliases_shared_ |= values_.features.explicit_shared_layout && kernel.memories[memory].space == Space::shared &&
                       usage.narrowest != usage.widest;
  };
  const auto note_matrix = [&](const ir::SharedMatrix& matrix, int lines, int line_length, DType dtype) {
    int& alignment = usages_[matrix.memory].matrix_alignment;
    alignment = std::min(alignment, (matrix.transposed ? lines : line_length) * itemsize(dtype));
    note(matrix.memory, alignment);
  };
  for (const Id result : instruction.results) definitions_[result] = &instruction;
  const Op op = instruction.op;
  shares_buffers_ |= op == Op::fence;
  if (is_access(op)) note(instruction.target, access_bytes(kernel, instruction));
  if (op != Op::mma && op != Op::load_sums && op != Op::store_sums) return;
  const ir::Product& product = kernel.products[instruction.target];
  const MatrixUnit& unit = values_.device.matrix_units[product.unit];
  if (op != Op::mma) return note_matrix(product.a, unit.rows, unit.columns, unit.sum_dtype);
  if (product.a.memory != ir::none) note_matrix(product.a, unit.rows, unit.depth, unit.operand_dtype);
  note_matrix(product.b, unit.columns, unit.depth, unit.operand_dtype);
}

bool Memories::has_address(const ir::Memory& memory) const {
  return is_global(memory) && values_.device.capabilities.pointers;
}

const char* Memories::storage(const ir::Memory& memory) const {
  if (is_global(memory)) return has_address(memory) ? "PhysicalStorageBuffer" : "StorageBuffer";
  return memory.space == Space::shared ? "Workgroup" : "Function";
}

int Memories::item_bytes(Id memory, int bytes) const {
  const Space space = values_.kernel.memories[memory].space;
  if (space == Space::local) return 4;
  const Usage& usage = usages_[memory];
  if (space == Space::shared && !aliases_shared_) return std::min(usage.widest, usage.matrix_alignment);
  const bool is_too_narrow =
      (bytes == 1 && !values_.features.storage_8bit) || (bytes == 2 && !values_.features.storage_16bit);
  return is_too_narrow ? 4 : bytes;
}

Ref Memories::item_type(int bytes) {
  if (bytes == 1) module_.need("StorageBuffer8BitAccess", "SPV_KHR_8bit_storage");
  if (bytes == 2) module_.need("StorageBuffer16BitAccess");
  return bytes < 4 ? module_.integer_type(8 * bytes) : module_.vector_type(module_.integer_type(), bytes / 4);
}

Ref Memories::block_type(const ir::Memory& memory, Ref member, int offset) {
  const bool is_coherent =
      memory.writable && is_global(memory) && shares_buffers_ && !values_.features.vulkan_memory_model;
  const std::string name = fmt::format("{}_{}_at_{}", memory.writable ? is_coherent ? "coherent" : "block" : "input",
                                       module_.name_of(member), offset);
  return module_.declare(name, "OpTypeStruct", {}, {member}, [&](Ref block) {
    module_.decorate(block, {"Block"});
    module_.decorate_member(block, 0, {"Offset", offset});
    if (!memory.writable) module_.decorate_member(block, 0, {"NonWritable"});
    if (is_coherent) module_.decorate_member(block, 0, {"Coherent"});
  });
}

Ref Memories::array_variable(Id id, int bytes) {
  Ref& variable = variables_[{id, bytes}];
  if (variable) return variable;
  const ir::Memory& memory = values_.kernel.memories[id];
  const Ref item = item_type(bytes);
  const auto set_stride = [&](Ref array) { module_.decorate(array, {"ArrayStride", bytes}); };
  if (memory.space == Space::buffer) {
    const Ref array = module_.declare(module_.name_of(item) + "_array", "OpTypeRuntimeArray", {}, {item}, set_stride);
    variable = module_.variable(storage(memory), block_type(memory, array), memory.name);
    module_.decorate(variable, {"DescriptorSet", 0});
    module_.decorate(variable, {"Binding", bindings_[id]});
    if (memory.writable) module_.decorate(variable, {"Aliased"});
    return variable;
  }
  const std::int64_t length = ceil_div(std::int64_t{memory.length} * itemsize(memory.dtype), bytes);
  const std::string name = fmt::format("{}_array_{}", module_.name_of(item), length);
  const Operands shape{item, module_.constant(length)};
  if (memory.space == Space::local || !aliases_shared_) {
    return variable = module_.variable(storage(memory), module_.declare(name, "OpTypeArray", {}, shape), memory.name);
  }
  module_.need("WorkgroupMemoryExplicitLayoutKHR", "SPV_KHR_workgroup_memory_explicit_layout");
  const Ref array = module_.declare(name + "_laid_out", "OpTypeArray", {}, shape, set_stride);
  variable = module_.variable(storage(memory), block_type(memory, array, shared_offsets_[id]), memory.name);
  module_.decorate(variable, {"Aliased"});
  return variable;
}

Word Memories::position(const ir::Instruction& access) {
  const Id index = access.operands[0];
  // No binding is long enough for the high word of an index to matter.
  const Word low = values_.dtype(index) == int64 ? Long::split(module_, values_.to_bits(int64, values_[index])).low
                                                 : values_.word(values_[index]);
  return memory_of(access).space == Space::buffer ? low + values_.word(bases_[access.target]) : low;
}

Ref Memories::addressed_item(const ir::Instruction& access, int bytes) {
  const ir::Memory& memory = memory_of(access);
  Ref index = values_[access.operands[0]];
  if (values_.dtype(access.operands[0]) == int32) index = module_.compute("OpSConvert", values_.type(int64), {index});
  const Ref offset = values_.binary(Op::multiply, int64, index, values_.constant(int64, itemsize(memory.dtype)));
  const Ref address = values_.binary(Op::add, int64, bases_[access.target], offset);
  // Only a block's member can be declared read-only.
  const Ref block_pointer = module_.pointer_type(storage(memory), block_type(memory, item_type(bytes)));
  const Ref block = module_.compute("OpConvertUToPtr", block_pointer, {address});
  const Ref item_pointer = module_.pointer_type(storage(memory), item_type(bytes));
  return module_.compute("OpAccessChain", item_pointer, {block, module_.constant(0)});
}

Ref Memories::pointer(const ir::Instruction& access, int item_bytes, std::optional<int> word) {
  const ir::Memory& memory = memory_of(access);
  if (has_address(memory)) return addressed_item(access, item_bytes);
  const int element_bytes = itemsize(memory.dtype);
  Operands chain{array_variable(access.target, item_bytes)};
  if (memory.space == Space::buffer || (memory.space == Space::shared && aliases_shared_)) {
    chain.emplace_back(module_.constant(0));
  }
  if (!word && memory.space == Space::shared && values_.dtype(access.operands[0]) == int32) {
    chain.emplace_back(item_number(access.operands[0], element_bytes, item_bytes).id);
  } else {
    const Word place = word ? rescaled(position(access), element_bytes, 4) + *word : position(access);
    chain.emplace_back(rescaled(place, word ? 4 : element_bytes, item_bytes).id);
    if (word && item_bytes > 4) chain.emplace_back((place & (item_bytes / 4 - 1)).id);
  }
  return module_.compute("OpAccessChain", module_.pointer_type(storage(memory), item_type(word ? 4 : item_bytes)),
                         chain);
}

/// A sum without its constants, which are added to `constant`. Nothing if it has no other term.
std::optional<Word> Memories::variable_part(Id sum, std::int32_t& constant, int depth) {
  const ir::Instruction& instruction = *definitions_[sum];
  if (instruction.op == Op::constant) {
    constant = static_cast<std::int32_t>(static_cast<std::uint32_t>(constant) + instruction.bits);
    return {};
  }
  if (instruction.op != Op::add || depth == 0) return values_.word(values_[sum]);
  const std::int32_t before = constant;
  const std::optional<Word> left = variable_part(instruction.operands[0], constant, depth - 1);
  const std::optional<Word> right = variable_part(instruction.operands[1], constant, depth - 1);
  if (constant == before) return values_.word(values_[sum]);
  return left && right ? *left + *right : left ? left : right;
}

/// An index's constants are added after the shift. The accesses of an unrolled tile then share their arithmetic.
Word Memories::item_number(Id index, int element_bytes, int item_bytes) {
  if (element_bytes >= item_bytes) return rescaled(values_.word(values_[index]), element_bytes, item_bytes);
  const int lanes = item_bytes / element_bytes;
  std::int32_t constant = 0;
  const Word rest = variable_part(index, constant, 4).value_or(values_.word(module_.constant(0)));
  const Word item = rescaled(constant % lanes == 0 ? rest : rest + constant % lanes, element_bytes, item_bytes);
  return constant / lanes == 0 ? item : item + constant / lanes;
}

std::pair<Ref, int> Memories::matrix_start(const ir::SharedMatrix& matrix, Id index) {
  const int element_bytes = itemsize(values_.kernel.memories[matrix.memory].dtype);
  const int bytes = item_bytes(matrix.memory, usages_[matrix.memory].matrix_alignment);
  Operands chain{array_variable(matrix.memory, bytes)};
  if (aliases_shared_) chain.emplace_back(module_.constant(0));
  chain.emplace_back(item_number(index, element_bytes, bytes).id);
  return {module_.compute("OpAccessChain", module_.pointer_type("Workgroup", item_type(bytes)), chain),
          matrix.stride * element_bytes / bytes};
}

Operands Memories::with_options(Operands operands, const ir::Memory& memory, int bytes) const {
  const bool is_shared = memory.space == Space::shared || (is_global(memory) && memory.writable && shares_buffers_);
  std::string options;
  if (has_address(memory)) options += "|Aligned";
  if (memory.streaming) options += "|Nontemporal";
  if (is_shared && values_.features.vulkan_memory_model) options += "|NonPrivatePointer";
  if (!options.empty()) operands.emplace_back(options.c_str() + 1);
  if (has_address(memory)) operands.emplace_back(bytes);
  return operands;
}

Ref Memories::scope(const ir::Memory& memory) {
  if (memory.space == Space::shared) return module_.constant(workgroup_scope);
  return module_.constant(values_.features.vulkan_memory_model ? queue_family_scope : device_scope);
}

/// Of an access of less than a word, within that word.
Word Memories::first_bit(const ir::Instruction& access) {
  const int element_bytes = itemsize(memory_of(access).dtype);
  return (position(access) & (4 / element_bytes - 1)) * (8 * element_bytes);
}

/// Of less than a word, the bits above are not defined.
std::vector<Word> Memories::load_words(const ir::Instruction& access, int bytes) {
  const int item = item_bytes(access.target, bytes);
  const Ref word_type = module_.integer_type();
  const auto load = [&](Ref from, int size) {
    return module_.compute("OpLoad", item_type(size), with_options({from}, memory_of(access), size));
  };
  if (bytes <= 4 && item <= 4) {
    const Word loaded = values_.word(load(pointer(access, item), item));
    if (item < 4) return {values_.word(module_.compute("OpUConvert", word_type, {loaded.id}))};
    return {bytes < 4 ? loaded >> first_bit(access) : loaded};
  }
  const Ref whole = item == bytes ? load(pointer(access, item), item) : Ref{};
  std::vector<Word> words;
  for (int i = 0; i < bytes / 4; ++i) {
    words.push_back(values_.word(whole ? module_.compute("OpCompositeExtract", word_type, {whole, i})
                                       : load(pointer(access, item, i), 4)));
  }
  return words;
}

/// Of less than a word, the bits above must be zeros.
void Memories::store_words(const ir::Instruction& access, int bytes, const std::vector<Word>& words) {
  const ir::Memory& memory = memory_of(access);
  const int item = item_bytes(access.target, bytes);
  const auto store = [&](Ref to, Ref value, int size) {
    module_.perform("OpStore", with_options({to, value}, memory, size));
  };
  if (item == bytes) {
    Operands parts;
    for (const Word& word : words) parts.emplace_back(word.id);
    const char* make = bytes < 4 ? "OpUConvert" : "OpCompositeConstruct";
    const Ref value = bytes == 4 ? words[0].id : module_.compute(make, item_type(bytes), parts);
    store(pointer(access, item), value, item);
  } else if (bytes < 4) {
    // Two atomics, which spare the neighbours in the word.
    const Ref to = pointer(access, item);
    const Word shift = first_bit(access);
    const Word mask = values_.word(module_.constant((1U << (8 * bytes)) - 1)) << shift;
    const auto update = [&](const char* op, Word bits) {
      module_.compute(op, module_.integer_type(), {to, scope(memory), module_.constant(relaxed), bits.id});
    };
    update("OpAtomicAnd", mask ^ 0xffffffff);
    update("OpAtomicOr", words[0] << shift);
  } else {
    for (int i = 0; i < bytes / 4; ++i) store(pointer(access, item, i), words[i].id, 4);
  }
}

void Memories::load(const ir::Instruction& instruction) {
  const DType stored = memory_of(instruction).dtype;
  const std::vector<Word> words = load_words(instruction, access_bytes(values_.kernel, instruction));
  const int bits = 8 * itemsize(stored);
  for (int i = 0; i < std::ssize(instruction.results); ++i) {
    const Word word = words[i * bits / 32];
    const int start = i * bits % 32;
    Ref& result = values_[instruction.results[i]];
    if (bits >= 32) {
      result = values_.from_bits(stored, bits == 64 ? Long{word, words[2 * i + 1]}.joined() : word.id);
    } else if (is_half(stored)) {
      result = values_.unpack_half(stored, word, start != 0);
    } else if (stored == bool_) {
      result = (word & (0xffU << start)).compare("OpINotEqual", 0);
    } else {
      result = module_.compute(stored == uint8 ? "OpBitFieldUExtract" : "OpBitFieldSExtract", module_.integer_type(),
                               {word.id, module_.constant(start), module_.constant(bits)});
    }
  }
}

void Memories::store(const ir::Instruction& instruction) {
  const DType stored = memory_of(instruction).dtype;
  const std::span<const Id> given = std::span(instruction.operands).subspan(1);
  const int bits = 8 * itemsize(stored);
  std::vector<Word> words;
  for (std::size_t i = 0; i < given.size(); ++i) {
    const Ref value = values_[given[i]];
    if (bits == 64) {
      const Long both = Long::split(module_, values_.to_bits(stored, value));
      words.insert(words.end(), {both.low, both.high});
    } else if (bits == 32) {
      words.push_back(values_.word(values_.to_bits(stored, value)));
    } else if (is_half(stored)) {
      const Ref high = ++i < given.size() ? values_[given[i]] : values_.constant(float32, 0);
      words.push_back(values_.pack_halves(stored, value, high));
    } else {
      const Word part = stored == bool_ ? select(module_, value, 1, 0) : values_.word(value) & ((1U << bits) - 1);
      const auto start = static_cast<std::uint32_t>(i * bits % 32);
      start == 0 ? words.push_back(part) : void(words.back() = words.back() | (part << start));
    }
  }
  store_words(instruction, access_bytes(values_.kernel, instruction), words);
}

void Memories::atomic(const ir::Instruction& instruction) {
  const ir::Memory& memory = memory_of(instruction);
  const bool has_sign = memory.dtype == int32;
  const char* const ops[] = {"OpAtomicIAdd",
                             has_sign ? "OpAtomicSMin" : "OpAtomicUMin",
                             has_sign ? "OpAtomicSMax" : "OpAtomicUMax",
                             "OpAtomicAnd",
                             "OpAtomicOr",
                             "OpAtomicExchange"};
  const bool compares = instruction.operands.size() == 3;
  Operands operands{pointer(instruction, item_bytes(instruction.target, 4), 0), scope(memory),
                    module_.constant(relaxed)};
  if (compares) operands.emplace_back(module_.constant(relaxed));
  for (const Id value : std::span(instruction.operands).subspan(1)) operands.emplace_back(values_[value]);
  values_[instruction.results[0]] =
      module_.compute(compares ? "OpAtomicCompareExchange" : ops[instruction.bits], module_.integer_type(), operands);
}

void Memories::access(const ir::Instruction& instruction) {
  switch (instruction.op) {
    case Op::load:
      return load(instruction);
    case Op::store:
      return store(instruction);
    case Op::atomic:
      return atomic(instruction);
    case Op::bind_address:
      bases_[instruction.target] = values_[instruction.operands[0]];
      return;
    default:
      require<Unsupported>(has_address(memory_of(instruction)), "{}: on vulkan only buffers have addresses",
                           values_.kernel.name);
      values_[instruction.results[0]] = bases_[instruction.target];
  }
}

void Memories::barrier(const ir::Instruction& instruction) {
  std::uint32_t semantics = acquire_release | workgroup_memory;
  if (std::ranges::count(buffer_barriers_, &instruction) > 0) semantics |= buffer_memory;
  if (values_.features.vulkan_memory_model) semantics |= make_available_and_visible;
  const Ref workgroup = module_.constant(workgroup_scope);
  module_.perform("OpControlBarrier", {workgroup, workgroup, module_.constant(semantics)});
}

/// Only devices with the Vulkan memory model have `fences`.
void Memories::fence() {
  const Ref semantics = module_.constant(acquire_release | buffer_memory | make_available_and_visible);
  module_.perform("OpMemoryBarrier", {module_.constant(queue_family_scope), semantics});
}

}  // namespace warploom::print::spirv
