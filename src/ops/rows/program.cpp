#include "ops/rows/program.hpp"

#include <algorithm>
#include <ranges>

#include "core/require.hpp"
#include "warploom/kernel/workgroup.hpp"

namespace warploom::ops::rows {
namespace {

using ir::Id;
using kernel::Exprs;
using kernel::visit_needed;
using reduce::Kind;

/// What exp or its like is taken to cost, in instructions.
constexpr int call_cost = 12;

std::optional<Kind> reducer_of(const lang::Outline& outline, const ir::Instruction& instruction) {
  const lang::Primitive* primitive = outline.called(instruction);
  return primitive != nullptr ? rows::reducer_of(*primitive) : std::nullopt;
}

void add_once(std::vector<int>& sorted, int value) {
  const auto place = std::ranges::lower_bound(sorted, value);
  if (place == sorted.end() || *place != value) sorted.insert(place, value);
}

/// Keeps compilers from contracting or reassociating the copy of an instruction with what uses it.
void pin(const ir::Instruction& instruction, lang::Inliner& values) {
  using enum ir::Op;
  const bool contracts = instruction.op == multiply || instruction.op == divide || instruction.op == intrinsic;
  if (!contracts && instruction.op != add && instruction.op != subtract && instruction.op != fma) return;
  const Expr x = values.value(instruction.results[0]);
  if (is_floating(x.dtype()))
    values.set(instruction.results, Exprs{contracts ? kernel::opaque(x) : reduce::in_order(x)});
}

/// The same function, with each of its instructions pinned.
lang::Primitive pinned(const lang::Primitive& plain) {
  lang::Primitive primitive = plain;
  primitive.name.insert(0, "pinned ");
  primitive.definition = [plain](std::span<const Expr> operands) {
    std::vector<kernel::ValueType> types;
    for (const DType dtype : plain.operands) types.push_back({dtype});
    const lang::Outline body =
        lang::trace_outline(plain.name, kernel::target(), types, plain.definition, lang::Calls::expanded);
    lang::Inliner values(body, operands);
    values.copy_all([&](const ir::Instruction& instruction) { pin(instruction, values); });
    return values.results();
  };
  return primitive;
}

}  // namespace

Program::Program(const DeviceInfo& target, std::shared_ptr<const lang::Outline> traced,
                 std::vector<Extent> argument_extents, std::vector<Extent> result_extents)
    : device(target),
      outline(std::move(traced)),
      arguments(std::move(argument_extents)),
      results(std::move(result_extents)),
      is_reread(arguments.size()) {
  std::vector<bool> line_arguments;
  for (const Extent extent : arguments) line_arguments.push_back(extent == Extent::line || extent == Extent::number);
  per_line_ = kernel::find_line_values(*outline, line_arguments);

  std::vector<int> wanted;
  for (int i = 0; i < std::ssize(results); ++i) {
    if (results[i] != Extent::skipped) wanted.push_back(i);
  }
  find_stages(parts_of(wanted));
  find_pinned();
  elements = phase_of(parts_of(results_of(Extent::element)));
  lines = phase_of(parts_of(results_of(Extent::line)));
  ensure(lines.element_code.empty(), "a result for each line is the same all along it");
  saved_fields = phase_of(parts_of(results_of(Extent::summed))).fields;

  std::vector<bool> is_read(arguments.size());
  std::size_t operations = 0;
  const auto count = [&](const Phase& phase) {
    operations += phase.element_code.size();
    for (const int argument : phase.arguments) {
      is_reread[argument] = is_read[argument];
      is_read[argument] = true;
    }
    for (const ir::Instruction* instruction : phase.element_code) {
      const lang::Primitive* primitive = outline->called(*instruction);
      cost += primitive != nullptr && primitive->definition ? call_cost : 1;
      uses_positions |= primitive != nullptr && !primitive->definition;
    }
  };
  for (const Stage& stage : stages) count(stage.phase);
  count(elements);
  require<Unsupported>(operations <= 2 * instruction_limit(device),
                       "{}: its {} passes over a row come to {} operations, and on {} the limit is {}; split it",
                       outline->code.name, stages.size() + 1, operations, device.name, 2 * instruction_limit(device));
}

void Program::find_stages(const std::vector<Id>& wanted) {
  std::vector<const ir::Instruction*> live;
  visit_needed(*outline, wanted, [&](const ir::Instruction& instruction) {
    live.push_back(&instruction);
    return true;
  });
  // How many stages must have ended before each value is known.
  std::vector<std::size_t> depths(outline->code.values.size());
  for (const ir::Instruction* instruction : std::views::reverse(live)) {
    std::size_t depth = 0;
    for (const Id operand : instruction->operands) depth = std::max(depth, depths[operand]);
    if (const std::optional<Kind> kind = reducer_of(*outline, *instruction)) {
      stages.resize(std::max(stages.size(), depth + 1));
      stages[depth++].statistics.push_back({*kind, outline->code.values[instruction->operands[0]], instruction});
      uses_positions |= reduce::reducer(*kind).uses_positions;
    }
    for (const Id result : instruction->results) depths[result] = depth;
  }
  for (Stage& stage : stages) {
    std::vector<Id> operands;
    for (const Statistic& statistic : stage.statistics) {
      operands.push_back(statistic.call->operands[0]);
      fields.insert(fields.end(), statistic.call->results.begin(), statistic.call->results.end());
    }
    stage.phase = phase_of(operands);
  }
}

void Program::find_pinned() {
  std::vector<Id> compared;
  for (const Stage& stage : stages) {
    for (const auto& [kind, dtype, call] : stage.statistics) {
      if (kind == Kind::max || kind == Kind::min || kind == Kind::logsumexp) compared.push_back(call->operands[0]);
    }
  }
  is_pinned_.resize(outline->code.values.size());
  visit_needed(*outline, compared, [&](const ir::Instruction& instruction) {
    is_pinned_[instruction.results[0]] = true;
    return !reducer_of(*outline, instruction);
  });
}

Phase Program::phase_of(const std::vector<Id>& wanted) const {
  Phase phase;
  visit_needed(*outline, wanted, [&](const ir::Instruction& instruction) {
    if (reducer_of(*outline, instruction)) {
      for (const Id result : instruction.results)
        add_once(phase.fields, static_cast<int>(std::ranges::find(fields, result) - fields.begin()));
      return false;
    }
    if (instruction.op == ir::Op::parameter) add_once(phase.arguments, outline->argument_of(instruction));
    (per_line_[instruction.results[0]] ? phase.line_code : phase.element_code).push_back(&instruction);
    return true;
  });
  std::ranges::reverse(phase.line_code);
  std::ranges::reverse(phase.element_code);
  return phase;
}

std::vector<int> Program::results_of(Extent extent) const {
  std::vector<int> found;
  for (int i = 0; i < std::ssize(results); ++i) {
    if (results[i] == extent) found.push_back(i);
  }
  return found;
}

std::vector<Id> Program::parts_of(const std::vector<int>& chosen) const {
  std::vector<Id> parts;
  for (const int result : chosen) std::ranges::copy(outline->parts_of_result(result), std::back_inserter(parts));
  return parts;
}

void Program::run(std::span<const ir::Instruction* const> code, lang::Inliner& values, const Provider& provide) const {
  for (const ir::Instruction* instruction : code) {
    if (values.knows(instruction->results[0])) continue;
    const lang::Primitive* primitive = outline->called(*instruction);
    const bool is_pinned = is_pinned_[instruction->results[0]];
    if (primitive != nullptr && !primitive->definition) {
      values.set(instruction->results, Exprs{provide(*primitive, values.values(instruction->operands))});
    } else if (primitive != nullptr && is_pinned) {
      const Exprs operands = lang::join_parts(values.values(instruction->operands), primitive->operands);
      values.set(instruction->results, lang::call(pinned(*primitive), operands));
    } else {
      values.copy(*instruction);
      if (is_pinned) pin(*instruction, values);
    }
  }
}

const Slice& Program::slice(const Statistic& statistic) const {
  return slice_of(statistic.call->operands,
                  [&](const lang::Inliner& values) { return values.values(statistic.call->operands); });
}

const Slice& Program::slice(const std::vector<int>& chosen) const {
  // Whoever runs it casts to the outputs' dtypes, so it may be the slice of a statistic of the same value.
  return slice_of(parts_of(chosen), [&](const lang::Inliner& values) {
    Exprs found;
    for (const int result : chosen) found.push_back(kernel::widen(values.result(result)));
    return found;
  });
}

const Slice& Program::slice_of(const std::vector<Id>& wanted,
                               const std::function<Exprs(const lang::Inliner&)>& read) const {
  const std::lock_guard lock(mutex_);
  if (const auto found = slices_.find(wanted); found != slices_.end()) return found->second;
  const Phase phase = phase_of(wanted);
  std::vector<kernel::ValueType> types;
  for (const int argument : phase.arguments) types.push_back(outline->argument_types[argument]);
  for (const int field : phase.fields) types.push_back({outline->code.values[fields[field]]});
  types.push_back({int64, Firmness::number});

  const kernel::Function function(device, types, [&](std::span<const Expr> given) {
    lang::Inliner values(*outline, Exprs(arguments.size()));
    auto next = given.begin();
    for (const int argument : phase.arguments) values.set_argument(argument, *next++);
    for (const int field : phase.fields) values.set({&fields[field], 1}, {next++, 1});
    const Provider length = [&](const lang::Primitive& primitive, const Exprs&) {
      ensure(primitive.name == "length", "only the row kernel knows positions");
      return *next;
    };
    run(phase.line_code, values, length);
    run(phase.element_code, values, length);
    return read(values);
  });
  return slices_.try_emplace(wanted, Slice{phase, function}).first->second;
}

}  // namespace warploom::ops::rows
