#include "ir/work.hpp"

#include <algorithm>

#include "ir/accesses.hpp"
#include "ir/integers.hpp"

namespace warploom::ir {
namespace {

constexpr int unknown = -1;
constexpr double trips_if_unknown = 16;
/// A buffer is far away, and most GPUs have few float64 units.
constexpr double dear = 16;

double cost(const Kernel& kernel, const Instruction& instruction) {
  const Op op = instruction.op;
  if (op == Op::constant || op == Op::parameter || op == Op::read || op == Op::declare || op == Op::assign) return 0;
  if (is_access(op)) {
    const Space space = kernel.memories[instruction.target].space;
    return space == Space::buffer || space == Space::pointer ? dear : 1;
  }
  return !instruction.results.empty() && kernel.values[instruction.results[0]] == float64 ? dear : 1;
}

/// The instructions that indices are made of, exactly or nearly; others give their first operand.
std::int64_t evaluate(Op op, std::int64_t a, std::int64_t b, std::int64_t c) {
  if (op == Op::select) return a != 0 ? b : c;
  if (op == Op::multiply_high) return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) * b >> 32);
  if (const std::optional<bool> holds = compared(op, a, b)) return *holds ? 1 : 0;
  return integer_result(op, a, b).value_or(op == Op::divide || op == Op::modulo ? 0 : a);
}

}  // namespace

struct WorkEstimate::Builder {
  const Kernel& kernel;
  WorkEstimate& estimate;
  std::vector<const Instruction*> definitions = std::vector<const Instruction*>(kernel.values.size());
  /// A variable counts as its first value.
  std::vector<Id> first_values = std::vector<Id>(kernel.variables.size(), none);
  std::vector<std::optional<int>> terms = std::vector<std::optional<int>>(kernel.values.size());

  int term(Id value) {
    if (!terms[value]) terms[value] = add_term(*definitions[value], kernel.values[value]);
    return *terms[value];
  }

  int add_term(const Instruction& instruction, DType dtype) {
    if (instruction.op == Op::for_range) return term(instruction.operands[0]);
    if (instruction.op == Op::read) return term(first_values[instruction.target]);
    if (!is_pure(instruction.op) || is_floating(dtype) || instruction.operands.size() > 3) return unknown;
    const bool is_parameter = instruction.op == Op::parameter;
    Term made{instruction.op, is_parameter ? instruction.target : static_cast<std::int64_t>(instruction.bits), dtype};
    for (std::size_t i = 0; i < instruction.operands.size(); ++i) {
      made.operands[i] = term(instruction.operands[i]);
      if (made.operands[i] == unknown) return unknown;
    }
    estimate.terms_.push_back(made);
    return static_cast<int>(estimate.terms_.size()) - 1;
  }

  void visit(Id block, int loop) {
    if (block == none) return;
    for (const Instruction& instruction : kernel.blocks[block]) {
      for (const Id result : instruction.results) definitions[result] = &instruction;
      if (instruction.op == Op::declare) first_values[instruction.target] = instruction.operands[0];
      estimate.loops_[loop].work += cost(kernel, instruction);
      int inner = loop;
      if (instruction.op == Op::for_range || instruction.op == Op::loop) {
        const std::vector<Id>& bounds = instruction.operands;
        inner = static_cast<int>(estimate.loops_.size());
        estimate.loops_.push_back(bounds.empty() ? Loop{loop}
                                                 : Loop{loop, term(bounds[0]), term(bounds[1]), term(bounds[2])});
      }
      visit(instruction.body, inner);
      visit(instruction.otherwise, inner);
    }
  }
};

WorkEstimate::WorkEstimate(const Kernel& kernel) : threads_(kernel.workgroup_size) {
  Builder{kernel, *this}.visit(0, 0);
}

double WorkEstimate::of_workgroup(std::int64_t workgroups, const std::function<std::uint64_t(Id)>& scalar) const {
  double work = loops_[0].work + 1;
  if (loops_.size() == 1) return work * threads_;
  std::vector<std::int64_t> values(terms_.size());
  for (std::size_t i = 0; i < terms_.size(); ++i) {
    const auto& [op, number, dtype, operands] = terms_[i];
    const std::int64_t value = op == Op::constant      ? number
                               : op == Op::parameter   ? static_cast<std::int64_t>(scalar(static_cast<Id>(number)))
                               : op == Op::group_count ? workgroups
                               : op == Op::local_id || op == Op::group_id
                                   ? 0
                                   : evaluate(op, values[operands[0]], values[operands[1]], values[operands[2]]);
    values[i] = dtype == int32 ? static_cast<std::int32_t>(value) : dtype == uint32 ? value & 0xffffffff : value;
  }
  std::vector<double> runs(loops_.size(), 1);
  for (std::size_t i = 1; i < loops_.size(); ++i) {
    const Loop& loop = loops_[i];
    const auto at = [&](int term) { return static_cast<double>(values[term]); };
    const bool is_known = std::min({loop.first, loop.limit, loop.step}) != unknown && at(loop.step) > 0;
    const double trips = is_known ? std::max(1.0, (at(loop.limit) - at(loop.first)) / at(loop.step)) : trips_if_unknown;
    runs[i] = runs[loop.parent] * trips;
    work += runs[i] * loop.work;
  }
  return work * threads_;
}

}  // namespace warploom::ir
