#include "blocks/derivatives/derivatives.hpp"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include "blocks/derivatives/rules.hpp"
#include "blocks/lines.hpp"
#include "core/require.hpp"
#include "lang/trace.hpp"
#include "warploom/kernel/control.hpp"
#include "warploom/kernel/workgroup.hpp"

namespace warploom::kernel {
namespace {

using derivatives::Term;
using ir::Id;
using ir::Op;
using lang::Outline;

const std::string& trace_name() { return lang::Trace::current().kernel().name; }

/// Adds to the change in a value of this dtype. That of a packed pair of halves is a float32.
void accumulate(Exprs& changes, const Outline& f, Id value, const Expr& change) {
  if (!change.defined()) return;
  const Expr typed = cast(change, f.code.values[value] == float64 ? float64 : float32);
  changes[value] = changes[value].defined() ? changes[value] + typed : typed;
}

/// One change for each part of values of these types.
Exprs split_changes(std::span<const Expr> changes, std::span<const ValueType> types) {
  require(changes.size() == types.size(), "{}: a derivative needs a change for each of {} values; got {}", trace_name(),
          types.size(), changes.size());
  Exprs parts;
  for (std::size_t i = 0; i < types.size(); ++i) {
    const Expr& change = changes[i];
    const bool counts = change.defined() && is_inexact(types[i].dtype);
    parts.push_back(counts ? widen(real(change)) : Expr());
    if (is_complex(types[i].dtype)) parts.push_back(counts && is_complex(change.dtype()) ? imag(change) : Expr());
  }
  return parts;
}

Exprs join_changes(const Exprs& parts, std::span<const ValueType> types) {
  Exprs changes;
  auto part = parts.begin();
  for (const ValueType& type : types) {
    Expr change = *part++;
    if (is_complex(type.dtype)) {
      const Expr imaginary = *part++;
      if (change.defined() || imaginary.defined())
        change = make_complex(change.defined() ? change : 0, imaginary.defined() ? imaginary : 0);
    }
    changes.push_back(is_inexact(type.dtype) ? change : Expr());
  }
  return changes;
}

bool reduces_line(const Outline& f, const ir::Instruction& instruction) {
  const lang::Primitive* primitive = f.called(instruction);
  return primitive != nullptr && primitive->scope == lang::Primitive::Scope::line;
}

/// One direction's tangents, which are traced beside the instructions that they follow.
class Direction {
 public:
  Direction(const Outline& f, std::span<const Expr> seeds)
      : f_(f),
        seeds_(split_changes(seeds, f.argument_types)),
        tangents_(f.code.values.size()),
        variables_(f.code.variables.size()),
        changing_variables_(find_changing_variables()) {}

  void follow(const ir::Instruction& instruction, const std::vector<Term>& terms) {
    const Id target = instruction.target;
    switch (instruction.op) {
      case Op::parameter:
        return accumulate(tangents_, f_, instruction.results[0], seeds_[target]);
      case Op::declare:
        if (changing_variables_[target])
          variables_[target].emplace(tangent_or_zero(instruction.operands[0]), "tangent");
        return;
      case Op::assign:
        if (variables_[target]) *variables_[target] = tangent_or_zero(instruction.operands[0]);
        return;
      case Op::read:
        if (variables_[target]) tangents_[instruction.results[0]] = variables_[target]->get();
        return;
      case Op::store:
        for (const Id operand : instruction.operands) {
          require<Unsupported>(!tangents_[operand].defined(),
                               "{}: a derivative cannot follow a value through memory; keep it in a Var", trace_name());
        }
        return;
      default:
        break;
    }
    for (const Term& term : terms) {
      if (!tangents_[term.operand].defined()) continue;
      const Expr change = term.scale(tangents_[term.operand]);
      accumulate(tangents_, f_, term.result, reduces_line(f_, instruction) ? line_sum(change) : change);
    }
  }

  Exprs results() const {
    Exprs parts;
    for (const Id part : f_.result_parts) parts.push_back(tangents_[part]);
    return join_changes(parts, f_.result_types);
  }

 private:
  Expr tangent_or_zero(Id value) const {
    return tangents_[value].defined() ? tangents_[value] : constant(0, f_.code.values[value]);
  }

  /// A variable's tangent is declared with it, before anything shows whether it will be needed.
  std::vector<bool> find_changing_variables() const {
    std::vector<bool> variables(f_.code.variables.size());
    std::vector<bool> values(f_.code.values.size());
    for (bool grew = !variables.empty(); std::exchange(grew, false);) {
      ir::for_each_instruction(f_.code, [&](const ir::Instruction& instruction) {
        const Op op = instruction.op;
        bool changes = std::ranges::any_of(instruction.operands, [&](Id operand) -> bool { return values[operand]; });
        if (op == Op::parameter) changes = seeds_[instruction.target].defined();
        if (op == Op::read) changes = variables[instruction.target];
        if (!changes) return;
        for (const Id result : instruction.results)
          values[result] = is_floating(f_.code.values[result]) || op == Op::pack_halves;
        if ((op == Op::declare || op == Op::assign) && !variables[instruction.target] &&
            is_floating(f_.code.variables[instruction.target].dtype)) {
          variables[instruction.target] = grew = true;
        }
      });
    }
    return variables;
  }

  const Outline& f_;
  Exprs seeds_;
  Exprs tangents_;
  std::vector<std::optional<Variable>> variables_;
  std::vector<bool> changing_variables_;
};

}  // namespace

Tangents jvp(const Outline& f, std::span<const Expr> arguments, std::span<const Exprs> directions,
             std::span<const Buffer> buffers) {
  std::vector<Direction> followers;
  followers.reserve(directions.size());
  for (const Exprs& seeds : directions) followers.emplace_back(f, seeds);
  lang::Inliner values(f, arguments, buffers);
  values.copy_all([&](const ir::Instruction& instruction) {
    const std::vector<Term> terms = derivatives::terms_of(f, instruction, values);
    for (Direction& direction : followers) direction.follow(instruction, terms);
  });
  Tangents found{values.results(), {}};
  for (const Direction& direction : followers) found.tangents.push_back(direction.results());
  return found;
}

Tangents jvp(const Function& f, std::span<const Expr> arguments, std::span<const Exprs> directions,
             std::span<const Buffer> buffers) {
  // Inlined in an outline, a function gives its own.
  const auto inlined = [&](std::span<const Expr> values) {
    std::vector<Buffer> tables;
    for (const Buffer& buffer : buffers) tables.push_back(input("table", buffer.dtype()));
    return f(values, tables);
  };
  return jvp(lang::trace_outline(trace_name(), target(), f.argument_types(), inlined), arguments, directions, buffers);
}

Exprs vjp(const Outline& f, std::span<const Expr> arguments, std::span<const Expr> cotangents,
          const PerLine& per_line) {
  require<Unsupported>(is_straight(f), "{}: a gradient cannot pass through Var, when or loop; write where instead",
                       trace_name());
  lang::Inliner values(f, arguments);
  values.copy_all();
  const std::size_t count = f.code.values.size();
  const std::vector<bool> line_values =
      per_line.arguments.empty() ? std::vector<bool>(count) : find_line_values(f, per_line.arguments);

  // What the elements of a line give back to a value that they share is summed once, when all of it has come.
  Exprs totals(count);
  Exprs unsummed(count);
  const auto give = [&](Id value, const Expr& change, bool from_line) {
    accumulate(line_values[value] && !from_line ? unsummed : totals, f, value, change);
  };
  const Exprs seeds = split_changes(cotangents, f.result_types);
  for (std::size_t result = 0, part = 0; result < f.result_types.size(); ++result) {
    for (const std::size_t end = part + (is_complex(f.result_types[result].dtype) ? 2 : 1); part < end; ++part)
      give(f.result_parts[part], seeds[part], !per_line.results.empty() && per_line.results[result]);
  }

  Exprs gradients(f.code.parameters.size());
  for (const ir::Instruction& instruction : std::views::reverse(f.code.blocks[0])) {
    if (instruction.op == Op::constant) continue;
    for (const Id result : instruction.results) {
      if (unsummed[result].defined()) accumulate(totals, f, result, line_sum(unsummed[result]));
    }
    if (instruction.op == Op::parameter) gradients[instruction.target] = totals[instruction.results[0]];
    for (const Term& term : derivatives::terms_of(f, instruction, values)) {
      if (!totals[term.result].defined()) continue;
      give(term.operand, term.scale(totals[term.result]), line_values[term.result] && !reduces_line(f, instruction));
    }
  }
  return join_changes(gradients, f.argument_types);
}

}  // namespace warploom::kernel
