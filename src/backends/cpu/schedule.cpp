// Puts the accesses in straight code where they cost least.
#include <algorithm>

#include "backends/cpu/program.hpp"

namespace warploom::backends::cpu {
namespace {

using Role = Node::Role;
using Nodes = std::span<Node>;

bool is_store(const Node& node) { return node.role == Role::store; }

bool is_indexed(const Node& node) { return node.pattern >= Pattern::indexed32; }

/// Single elements at offsets mostly lie in runs across the lanes, for which links are faster.
bool may_join(const Node& node, const Listing& listing) {
  if ((node.role != Role::load && !is_store(node)) || node.neighbours != 0) return false;
  const RegisterInfo& stride = listing.registers[node.step.in[2]];
  const bool lanes_lie_apart = is_indexed(node) ? node.vector > 1 : !stride.constant || stride.bits > 1;
  return lanes_lie_apart && neighbours_function(node.dtype, is_store(node), node.pattern, node.vector) != nullptr;
}

/// The access to the elements after this one's, if the two can be brought together.
Nodes::iterator find_neighbour(Nodes::iterator access, Nodes::iterator end, const Listing& listing) {
  for (auto node = access + 1; node != end; ++node) {
    if (node->role == access->role && may_join(*node, listing) && node->dtype == access->dtype &&
        node->step.in[0] == access->step.in[0] && node->step.in[2] == access->step.in[2] &&
        listing.follows(access->step.in[1], node->step.in[1])) {
      return node;
    }
    if (node->step.result == access->step.in[2]) break;
    const bool is_plain_math = node->role == Role::math && !listing.registers[node->step.result].variable;
    if (is_store(*access) ? !is_plain_math : is_store(*node)) break;
  }
  return end;
}

/// Loads move up to the first of their kind, and stores down to the last.
void join_neighbours(Nodes nodes, const Listing& listing) {
  for (auto at = nodes.begin(); at != nodes.end(); ++at) {
    if (!may_join(*at, listing)) continue;
    auto first = at;
    int count = 1;
    for (const int most = is_indexed(*at) && at->vector == 2 ? 2 : max_neighbours; count < most; ++count) {
      const auto next = find_neighbour(first + count - 1, nodes.end(), listing);
      if (next == nodes.end()) break;
      if (is_store(*first)) {
        first = std::rotate(first, first + count, next);
      } else {
        std::rotate(first + count, next, next + 1);
      }
    }
    for (int k = 0; count > 1 && k < count; ++k) first[k].neighbours = count;
  }
}

/// Loads that are no links move up to the last store, so that they do not break a chain. One whose offsets are
/// computed here stays behind them.
void hoist_loads(Nodes nodes) {
  std::stable_partition(nodes.begin(), nodes.end(), [](const Node& node) {
    return node.role == Role::load && node.pattern != Pattern::indexed32 &&
           (node.is_borrowed() || node.neighbours != 0);
  });
}

/// The others move down to their first use, which is then handed their values. None enters a guard.
void sink_loads(Nodes nodes) {
  std::vector<Node> waiting, ordered;
  std::size_t place = 0;
  int guards = 0;
  for (const Node& node : nodes) {
    const bool has_steady_operands = node.pattern == Pattern::linear || node.pattern == Pattern::surveyed;
    if (node.role == Role::load && node.neighbours == 0 && has_steady_operands) {
      waiting.push_back(node);
      continue;
    }
    if (guards == 0) place = ordered.size();
    for (const Register operand : node.step.in) {
      const auto load =
          std::find_if(waiting.begin(), waiting.end(), [&](const Node& other) { return other.step.result == operand; });
      if (load == waiting.end()) continue;
      ordered.insert(ordered.begin() + static_cast<std::ptrdiff_t>(place++), *load);
      waiting.erase(load);
    }
    guards += node.guard_depth_change();
    ordered.push_back(node);
  }
  std::copy(waiting.begin(), waiting.end(), std::copy(ordered.begin(), ordered.end(), nodes.begin()));
}

}  // namespace

void schedule(std::span<Node> nodes, const Listing& listing) {
  join_neighbours(nodes, listing);
  for (auto first = nodes.begin(); first != nodes.end();) {
    const auto store = std::find_if(first, nodes.end(), is_store);
    hoist_loads({first, store});
    sink_loads({first, store});
    first = std::find_if_not(store, nodes.end(), is_store);
  }
}

}  // namespace warploom::backends::cpu
