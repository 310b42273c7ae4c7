#include "print/wgsl_rows.hpp"

#include <set>

#include "ir/accesses.hpp"

namespace warploom::print {
namespace {

// The instructions that an index takes.
constexpr int clamping = 2;
constexpr int dividing = 5;

struct Accesses {
  int lone = 0;
  std::vector<ir::Neighbour> in_families;

  int flat_cost() const { return clamping * (lone + static_cast<int>(in_families.size())); }

  int cost_in_rows(int row_length) const {
    int cost = lone * (clamping + dividing);
    std::set<std::pair<const ir::Instruction*, int>> columns;
    for (const ir::Neighbour& access : in_families) {
      const bool is_new = columns.emplace(access.first, access.distance % row_length).second;
      cost += stays_in_row(access, row_length) ? (is_new ? clamping : 0) : clamping + (is_new ? dividing : 0);
    }
    return cost;
  }
};

}  // namespace

std::vector<int> choose_row_lengths(const ir::Kernel& kernel,
                                    const std::map<const ir::Instruction*, ir::Neighbour>& neighbours) {
  std::vector<Accesses> accesses(kernel.memories.size());
  ir::for_each_instruction(kernel, [&](const ir::Instruction& access) {
    if (!is_access(access.op)) return;
    if (const auto found = neighbours.find(&access); found != neighbours.end()) {
      accesses[access.target].in_families.push_back(found->second);
    } else {
      ++accesses[access.target].lone;
    }
  });

  std::vector<int> lengths(kernel.memories.size());
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    std::set<int> candidates;
    for (const ir::Neighbour& access : accesses[i].in_families) {
      if (access.distance > 0 && kernel.memories[i].length % access.distance == 0) candidates.insert(access.distance);
    }
    int least_cost = accesses[i].flat_cost();
    for (const int candidate : candidates) {
      const int cost = accesses[i].cost_in_rows(candidate);
      if (cost >= least_cost) continue;
      least_cost = cost;
      lengths[i] = candidate;
    }
  }
  return lengths;
}

}  // namespace warploom::print
