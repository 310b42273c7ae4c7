#include "ir/neighbours.hpp"

#include <algorithm>
#include <bit>
#include <tuple>

namespace warploom::ir {
namespace {

/// An int32 as values added to a constant.
struct Sum {
  std::vector<Id> terms;
  std::int64_t constant = 0;
};

std::vector<Sum> find_sums(const Kernel& kernel) {
  constexpr std::size_t most_terms = 8;
  std::vector<Sum> sums(kernel.values.size());
  for_each_instruction(kernel, [&](const Instruction& instruction) {
    for (const Id result : instruction.results) {
      Sum& sum = sums[result] = {{result}};
      if (kernel.values[result] != int32) continue;
      if (instruction.op == Op::constant) sum = {{}, static_cast<std::int32_t>(instruction.bits)};
      if (instruction.op != Op::add) continue;
      const Sum& left = sums[instruction.operands[0]];
      const Sum& right = sums[instruction.operands[1]];
      if (left.terms.size() + right.terms.size() > most_terms) continue;
      sum = {{}, static_cast<std::int32_t>(left.constant + right.constant)};
      std::merge(left.terms.begin(), left.terms.end(), right.terms.begin(), right.terms.end(),
                 std::back_inserter(sum.terms));
    }
  });
  return sums;
}

constexpr std::int64_t unbounded = INT32_MAX;

/// The most that an operation gives of operands from 0 to these; it is then not negative either.
std::int64_t result_bound(const Instruction& instruction, std::int64_t left, std::int64_t right,
                          bool right_is_constant) {
  if (instruction.op == Op::bit_and) return std::min(left, right);
  if (left == unbounded || right == unbounded) return unbounded;
  switch (instruction.op) {
    case Op::add:
      return left + right;
    case Op::bit_or:
    case Op::bit_xor:
      return std::min(left + right, (std::int64_t{1} << std::bit_width(static_cast<std::uint64_t>(left | right))) - 1);
    case Op::multiply:
      return left * right;
    case Op::min:
      return std::min(left, right);
    case Op::divide:
      return right_is_constant && right > 0 ? left / right : unbounded;
    case Op::modulo:
      return right_is_constant && right > 0 ? std::min(left, right - 1) : unbounded;
    case Op::shift_right:
      return right_is_constant && right < 32 ? left >> right : unbounded;
    case Op::shift_left:
      return right < 32 ? left << right : unbounded;
    default:
      return unbounded;
  }
}

/// For each 32-bit integer that is known not to be negative, the most that it can be.
std::vector<std::int64_t> find_bounds(const Kernel& kernel) {
  std::vector<std::int64_t> bounds(kernel.values.size(), unbounded);
  std::vector<bool> is_constant(kernel.values.size());
  for_each_instruction(kernel, [&](const Instruction& instruction) {
    if (instruction.results.size() != 1) return;
    const Id result = instruction.results[0];
    if (kernel.values[result] != int32 && kernel.values[result] != uint32) return;
    const std::vector<Id>& operands = instruction.operands;
    std::int64_t bound = unbounded;
    is_constant[result] = instruction.op == Op::constant;
    if (is_constant[result]) bound = static_cast<std::uint32_t>(instruction.bits);
    if (instruction.op == Op::local_id) bound = kernel.workgroup_size - 1;
    if (operands.size() == 2) {
      bound = result_bound(instruction, bounds[operands[0]], bounds[operands[1]], is_constant[operands[1]]);
    }
    bounds[result] = std::min(bound, unbounded);
  });
  return bounds;
}

}  // namespace

std::map<const Instruction*, Neighbour> find_neighbours(const Kernel& kernel) {
  const std::vector<Sum> sums = find_sums(kernel);
  const std::vector<std::int64_t> bounds = find_bounds(kernel);
  const auto constant = [&](const Instruction* access) { return sums[access->operands[0]].constant; };

  // By stretch of straight code, memory, terms, and the constant's place within 16 bytes.
  std::map<std::tuple<int, Id, std::vector<Id>, std::int64_t>, std::vector<const Instruction*>> families;
  int stretch = 0;
  for (const Block& block : kernel.blocks) {
    ++stretch;
    for (const Instruction& access : block) {
      // A branch may hold a break_if.
      if (access.op == Op::branch || access.op == Op::break_if) ++stretch;
      if (access.op != Op::load && access.op != Op::store) continue;
      const Memory& memory = kernel.memories[access.target];
      const Sum& index = sums[access.operands[0]];
      if (memory.space != Space::shared || index.terms.empty()) continue;
      families[{stretch, access.target, index.terms, index.constant * itemsize(memory.dtype) & 15}].push_back(&access);
    }
  }

  std::map<const Instruction*, Neighbour> neighbours;
  for (const auto& [key, members] : families) {
    const auto [lowest, highest] = std::minmax_element(members.begin(), members.end(),
                                                       [&](auto* a, auto* b) { return constant(a) < constant(b); });
    const std::int64_t extent = constant(*highest) - constant(*lowest);
    if (extent == 0 || extent >= kernel.memories[members[0]->target].length) continue;
    for (const Instruction* member : members) {
      Neighbour& neighbour = neighbours[member] = {members[0], static_cast<int>(constant(member) - constant(*lowest))};
      const std::int64_t most = bounds[member->operands[0]];
      if (most >= kernel.memories[member->target].length) continue;
      neighbour.range = {static_cast<int>(constant(member)), static_cast<int>(most)};
    }
  }
  return neighbours;
}

}  // namespace warploom::ir
