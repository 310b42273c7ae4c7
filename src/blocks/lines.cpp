#include "blocks/lines.hpp"

#include <algorithm>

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

std::vector<bool> find_line_values(const lang::Outline& outline, const std::vector<bool>& line_arguments) {
  std::vector<bool> parameters;
  for (std::size_t i = 0; i < line_arguments.size(); ++i)
    parameters.insert(parameters.end(), is_complex(outline.argument_types[i].dtype) ? 2 : 1, line_arguments[i]);
  std::vector<bool> per_line(outline.code.values.size());
  for (const ir::Instruction& instruction : outline.code.blocks[0]) {
    bool is_per_line =
        std::ranges::all_of(instruction.operands, [&](ir::Id operand) -> bool { return per_line[operand]; });
    if (instruction.op == ir::Op::parameter) is_per_line = parameters[instruction.target];
    if (const Primitive* called = outline.called(instruction); called && called->scope != Primitive::Scope::operands)
      is_per_line = called->scope == Primitive::Scope::line;
    for (const ir::Id result : instruction.results) per_line[result] = is_per_line;
  }
  return per_line;
}

}  // namespace warploom::kernel
