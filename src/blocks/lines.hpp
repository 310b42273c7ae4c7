#pragma once

#include "lang/outline.hpp"

// An outline may reduce the line of elements that its own element belongs to. Only the row engine (ops/rows) runs one
// that does.
namespace warploom::kernel {

/// Calls the primitive "line_" + `reducer`. `variant` is the caller's own, to know the call by.
Exprs reduce_line(std::string_view reducer, const Expr& x, std::vector<DType> results, int variant = 0);
/// Of values in a compute dtype, which the sum keeps.
Expr line_sum(const Expr& x, int variant = 0);

/// Whether the outline has neither variables nor control flow, so that any part of it can be worked out alone.
bool is_straight(const lang::Outline& outline);

/// Calls `visit` on each instruction that the wanted values need, last first. It says whether to follow the operands.
void visit_needed(const lang::Outline& outline, std::span<const ir::Id> wanted,
                  const std::function<bool(const ir::Instruction&)>& visit);

/// For each value of a straight outline, whether it is the same all along a line, if these arguments are.
std::vector<bool> find_line_values(const lang::Outline& outline, const std::vector<bool>& line_arguments);

}  // namespace warploom::kernel
