#pragma once

#include <span>
#include <vector>

#include "warploom/kernel/function.hpp"

namespace warploom::lang {
struct Outline;
}

// Automatic differentiation of traced functions, forward and in reverse, from the one table in rules.cpp.
//
// Each function here inlines its subject into the current trace, a kernel's or another function's, which can then be
// differentiated in turn. An undefined Expr is a structural zero, going in and coming out, and costs no instruction.
// Integers, bools and what is loaded from buffers have no derivative, and a complex number is a pair of reals.
namespace warploom::kernel {

struct Tangents {
  Exprs results;
  /// [direction][result].
  std::vector<Exprs> tangents;
};

/// Forward mode. Each direction has a tangent for each argument. It follows variables, branches and loops.
Tangents jvp(const Function& f, std::span<const Expr> arguments, std::span<const Exprs> directions,
             std::span<const Buffer> buffers = {});
Tangents jvp(const lang::Outline& f, std::span<const Expr> arguments, std::span<const Exprs> directions,
             std::span<const Buffer> buffers = {});

/// For a function that reduces lines (blocks/lines.hpp): which arguments and results are one value for each line.
struct PerLine {
  std::vector<bool> arguments;
  std::vector<bool> results;
};

/// Reverse mode, for a function without variables or control flow: each argument's gradient, from a cotangent for each
/// result. The gradient of an argument that is one value for each line is summed along it.
Exprs vjp(const lang::Outline& f, std::span<const Expr> arguments, std::span<const Expr> cotangents,
          const PerLine& per_line = {});

}  // namespace warploom::kernel
