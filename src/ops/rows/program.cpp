#include "ops/rows/program.hpp"

#include <algorithm>
#include <ranges>

#include "core/require.hpp"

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
  elements = phase_of(parts_of(results_of(Extent::element)));
  lines = phase_of(parts_of(results_of(Extent::line)));
  ensure(lines.element_code.empty(), "a result for each line is the same all along it");
  saved_fields = phase_of(parts_of(results_of(Extent::summed))).fields;

  std::vector<bool> is_read(arguments.size());
  const auto count = [&](const Phase& phase) {
    for (const int argument : phase.arguments) {
      is_reread[argument] = is_read[argument];
      is_read[argument] = true;
    }
    for (const ir::Instruction* instruction : phase.element_code) {
      const lang::Primitive* primitive = outline->called(*instruction);
      cost += primitive != nullptr && primitive->definition ? call_cost : 1;
    }
    uses_positions |= phase.uses_position;
  };
  for (const Stage& stage : stages) count(stage.phase);
  count(elements);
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

Phase Program::phase_of(const std::vector<Id>& wanted) const {
  Phase phase;
  visit_needed(*outline, wanted, [&](const ir::Instruction& instruction) {
    if (reducer_of(*outline, instruction)) {
      for (const Id result : instruction.results)
        add_once(phase.fields, static_cast<int>(std::ranges::find(fields, result) - fields.begin()));
      return false;
    }
    const lang::Primitive* primitive = outline->called(instruction);
    phase.uses_position |= primitive != nullptr && primitive->scope == lang::Primitive::Scope::element;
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
    if (primitive == nullptr || primitive->definition) {
      values.copy(*instruction);
    } else {
      values.set(instruction->results, Exprs{provide(*primitive, values.values(instruction->operands))});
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
  if (phase.uses_position) types.push_back({int64});

  const kernel::Function function(device, types, [&](std::span<const Expr> given) {
    lang::Inliner values(*outline, Exprs(arguments.size()));
    auto next = given.begin();
    for (const int argument : phase.arguments) values.set_argument(argument, *next++);
    for (const int field : phase.fields) values.set({&fields[field], 1}, {next++, 1});
    const Provider provide = [&](const lang::Primitive& primitive, const Exprs& operands) {
      if (primitive.name == "length") return next[0];
      ensure(primitive.name == "only_at", "only the row kernel reads an element by its position");
      return kernel::select(next[1] == operands[0], operands[1], 0);
    };
    run(phase.line_code, values, provide);
    run(phase.element_code, values, provide);
    return read(values);
  });
  return slices_.try_emplace(wanted, Slice{phase, function}).first->second;
}

}  // namespace warploom::ops::rows
