#include "ir/neighbours.hpp"

#include <algorithm>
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

}  // namespace

std::map<const Instruction*, Neighbour> find_neighbours(const Kernel& kernel) {
  const std::vector<Sum> sums = find_sums(kernel);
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
      neighbours[member] = {members[0], static_cast<int>(constant(member) - constant(*lowest)),
                            static_cast<int>(extent)};
    }
  }
  return neighbours;
}

}  // namespace warploom::ir
