#include "ir/ir.hpp"

#include "core/require.hpp"
#include "core/shape.hpp"

namespace warploom::ir {
namespace {

void list_block(const Kernel& kernel, Id block, int depth, std::string& text) {
  const std::string indent(2 * static_cast<std::size_t>(depth), ' ');
  for (const Instruction& instruction : kernel.blocks[block]) {
    text += indent;
    for (const Id result : instruction.results) text += fmt::format("%{}:{} ", result, kernel.values[result]);
    text.append(instruction.results.empty() ? "" : "= ").append(to_string(instruction.op));
    if (instruction.op == Op::intrinsic) {
      text += fmt::format(" {}", to_string(static_cast<Intrinsic>(instruction.bits)));
    } else if (instruction.op == Op::constant || instruction.bits != 0) {
      text += fmt::format(" {:#x}", instruction.bits);
    }
    if (instruction.target != none) text += fmt::format(" @{}", instruction.target);
    for (const Id operand : instruction.operands) text += fmt::format(" %{}", operand);
    text += '\n';
    if (instruction.body != none) list_block(kernel, instruction.body, depth + 1, text);
    if (instruction.otherwise != none) {
      text += indent + "otherwise\n";
      list_block(kernel, instruction.otherwise, depth + 1, text);
    }
  }
}

}  // namespace

SharedLayout shared_layout(const Kernel& kernel) {
  SharedLayout layout{std::vector<int>(kernel.memories.size()), 0};
  for (std::size_t i = 0; i < kernel.memories.size(); ++i) {
    const Memory& memory = kernel.memories[i];
    if (memory.space != Space::shared) continue;
    layout.offsets[i] = static_cast<int>(round_up(layout.bytes, memory.alignment));
    layout.bytes = layout.offsets[i] + memory.length * itemsize(memory.dtype);
  }
  return layout;
}

std::string_view to_string(Op op) {
  constexpr std::string_view names[] = {"constant",      "parameter",
                                        "local_id",      "group_id",
                                        "group_count",   "add",
                                        "subtract",      "multiply",
                                        "divide",        "modulo",
                                        "negate",        "min",
                                        "max",           "fma",
                                        "multiply_high", "count_leading_zeros",
                                        "bit_and",       "bit_or",
                                        "bit_xor",       "bit_not",
                                        "shift_left",    "shift_right",
                                        "equal",         "not_equal",
                                        "less",          "less_equal",
                                        "select",        "convert",
                                        "bitcast",       "pack_halves",
                                        "unpack_half",   "intrinsic",
                                        "opaque",        "assume_uniform",
                                        "address",       "read",
                                        "load",          "shuffle",
                                        "shuffle_xor",   "subgroup_any",
                                        "declare",       "assign",
                                        "store",         "atomic",
                                        "bind_address",  "barrier",
                                        "branch",        "for_range",
                                        "loop",          "break_if",
                                        "native",        "fence",
                                        "load_matrices", "mma",
                                        "load_sums",     "store_sums",
                                        "comment"};
  static_assert(std::size(names) == static_cast<std::size_t>(Op::comment) + 1);
  return names[static_cast<int>(op)];
}

std::string_view to_string(Intrinsic function) {
  constexpr std::string_view names[] = {"abs", "sqrt", "floor", "ceil", "trunc", "round", "is_nan", "rsqrt",
                                        "exp", "exp2", "expm1", "log",  "log2",  "log10", "log1p",  "sin",
                                        "cos", "tanh", "erf",   "erfc", "pow",   "atan2", "fmod",   "hypot"};
  static_assert(std::size(names) == static_cast<std::size_t>(Intrinsic::hypot) + 1);
  return names[static_cast<int>(function)];
}

std::string to_string(const Kernel& kernel) {
  constexpr std::string_view kinds[] = {"buffer", "scalar", "descriptor"};
  constexpr std::string_view spaces[] = {"buffer", "pointer", "shared", "local"};
  std::string text = fmt::format("kernel {}: workgroup {}, cluster {}, resident {}\n", kernel.name,
                                 kernel.workgroup_size, kernel.cluster_size, kernel.resident_workgroups);
  for (std::size_t i = 0; i < kernel.parameters.size(); ++i) {
    const Parameter& parameter = kernel.parameters[i];
    text += fmt::format("parameter @{} {}: {} {}\n", i, parameter.name, parameter.dtype,
                        kinds[static_cast<int>(parameter.kind)]);
  }
  for (std::size_t i = 0; i < kernel.memories.size(); ++i) {
    const Memory& memory = kernel.memories[i];
    text += fmt::format("memory @{} {}: {} {}[{}] aligned {}{}{}\n", i, memory.name,
                        spaces[static_cast<int>(memory.space)], memory.dtype, memory.length, memory.alignment,
                        memory.writable ? " writable" : "", memory.streaming ? " streaming" : "");
  }
  for (std::size_t i = 0; i < kernel.snippets.size(); ++i) {
    const Snippet& snippet = kernel.snippets[i];
    text += fmt::format("snippet @{} pure {} memory {}: {}", i, snippet.pure, snippet.touches_memory, snippet.text);
    for (const Id variable : snippet.updated) text += fmt::format(" @{}", variable);
    text += '\n';
  }
  for (std::size_t i = 0; i < kernel.products.size(); ++i) {
    const Product& product = kernel.products[i];
    text += fmt::format("product @{} unit {}, {} blocks down:", i, product.unit, product.row_blocks);
    for (const Id variable : product.sums) text += fmt::format(" @{}", variable);
    for (const SharedMatrix& matrix : {product.a, product.b}) {
      if (matrix.memory == none) continue;
      text +=
          fmt::format(", memory @{} stride {}{}", matrix.memory, matrix.stride, matrix.transposed ? " transposed" : "");
    }
    text += '\n';
  }
  list_block(kernel, 0, 0, text);
  return text;
}

}  // namespace warploom::ir
