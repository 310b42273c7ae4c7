#pragma once

#include <functional>
#include <vector>

#include "lang/outline.hpp"

namespace warploom::kernel::derivatives {

/// How one real result of an instruction changes with one real operand. As it only multiplies by a number, it is its
/// own transpose: the same term carries a tangent forward and a cotangent back.
struct Term {
  ir::Id result = ir::none;
  ir::Id operand = ir::none;
  /// Gives an undefined value for zero, and throws Unsupported if there is no derivative.
  std::function<Expr(const Expr&)> scale;
};

/// `values` holds the instruction's operands and results. A reduction's term is what one element adds to its change.
std::vector<Term> terms_of(const lang::Outline& outline, const ir::Instruction& instruction,
                           const lang::Inliner& values);

}  // namespace warploom::kernel::derivatives
