#include "blocks/lines.hpp"

#include <algorithm>
#include <ranges>

namespace warploom::kernel {

using lang::Primitive;

Exprs reduce_line(std::string_view reducer, const Expr& x, std::vector<DType> results, int variant) {
  return lang::call({.name = std::string("line_").append(reducer),
                     .variant = variant,
                     .scope = Primitive::Scope::line,
                     .results = std::move(results)},
                    {&x, 1});
}

Expr line_sum(const Expr& x, int variant) { return reduce_line("sum", x, {x.dtype()}, variant)[0]; }

bool is_straight(const lang::Outline& outline) {
  return std::ranges::all_of(outline.code.blocks[0], [&](const ir::Instruction& instruction) {
    return ir::is_pure(instruction.op) ||
           (instruction.op == ir::Op::native && outline.code.snippets[instruction.target].pure);
  });
}

void visit_needed(const lang::Outline& outline, std::span<const ir::Id> wanted,
                  const std::function<bool(const ir::Instruction&)>& visit) {
  std::vector<bool> needed(outline.code.values.size());
  for (const ir::Id value : wanted) needed[value] = true;
  for (const ir::Instruction& instruction : std::views::reverse(outline.code.blocks[0])) {
    if (std::ranges::none_of(instruction.results, [&](ir::Id result) -> bool { return needed[result]; })) continue;
    if (!visit(instruction)) continue;
    for (const ir::Id operand : instruction.operands) needed[operand] = true;
  }
}

std::vector<bool> find_line_values(const lang::Outline& outline, const std::vector<bool>& line_arguments) {
  std::vector<bool> per_line(outline.code.values.size());
  for (const ir::Instruction& instruction : outline.code.blocks[0]) {
    bool is_per_line =
        std::ranges::all_of(instruction.operands, [&](ir::Id operand) -> bool { return per_line[operand]; });
    if (instruction.op == ir::Op::parameter) is_per_line = line_arguments[outline.argument_of(instruction)];
    if (const Primitive* called = outline.called(instruction); called && called->scope != Primitive::Scope::operands)
      is_per_line = called->scope == Primitive::Scope::line;
    for (const ir::Id result : instruction.results) per_line[result] = is_per_line;
  }
  return per_line;
}

}  // namespace warploom::kernel
