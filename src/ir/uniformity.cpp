#include <algorithm>

#include "ir/passes.hpp"

namespace warploom::ir {
namespace {

/// Starts from "all uniform" and strikes out until nothing changes.
class UniformitySolver {
 public:
  explicit UniformitySolver(const Kernel& kernel)
      : kernel_(kernel),
        found_{std::vector<bool>(kernel.values.size(), true), std::vector<bool>(kernel.variables.size(), true),
               std::vector<bool>(kernel.blocks.size(), true)} {}

  Uniformity solve() {
    do {
      changed_ = false;
      visit(0, none, false);
    } while (changed_);
    return found_;
  }

 private:
  void limit(std::vector<bool>& flags, Id id, bool is_uniform) {
    if (is_uniform || !flags[id]) return;
    flags[id] = false;
    changed_ = true;
  }

  bool keeps_uniformity(const Instruction& instruction) const {
    switch (instruction.op) {
      case Op::local_id:
        return false;
      case Op::read:
        return found_.variables[instruction.target];
      case Op::load:
        return !kernel_.memories[instruction.target].writable;
      case Op::address:
        return kernel_.memories[instruction.target].space != Space::pointer;
      default:
        return is_pure(instruction.op) || instruction.op == Op::for_range;
    }
  }

  /// `diverged` says whether a branch inside the innermost loop has split the threads that are in that loop.
  void visit(Id block, Id loop_body, bool diverged) {
    for (const Instruction& instruction : kernel_.blocks[block]) {
      const bool together = found_.blocks[block];
      const bool operands = std::all_of(instruction.operands.begin(), instruction.operands.end(),
                                        [&](Id operand) { return found_.values[operand]; });
      const bool results = instruction.op == Op::assume_uniform || (operands && keeps_uniformity(instruction));
      for (const Id result : instruction.results) limit(found_.values, result, results);

      if (instruction.op == Op::declare || instruction.op == Op::assign) {
        limit(found_.variables, instruction.target, operands && (together || instruction.op == Op::declare));
      } else if (instruction.op == Op::native) {
        for (const Id variable : kernel_.snippets[instruction.target].updated) limit(found_.variables, variable, false);
      } else if (instruction.op == Op::mma || instruction.op == Op::load_sums) {
        for (const Id variable : kernel_.products[instruction.target].sums) limit(found_.variables, variable, false);
      } else if (instruction.op == Op::break_if) {
        limit(found_.blocks, loop_body, operands && !diverged);
      }
      for (const Id inner : {instruction.body, instruction.otherwise}) {
        if (inner == none) continue;
        limit(found_.blocks, inner, together && operands);
        instruction.op == Op::branch ? visit(inner, loop_body, diverged || !operands) : visit(inner, inner, false);
      }
    }
  }

  const Kernel& kernel_;
  Uniformity found_;
  bool changed_ = false;
};

}  // namespace

Uniformity find_uniformity(const Kernel& kernel) { return UniformitySolver(kernel).solve(); }

}  // namespace warploom::ir
