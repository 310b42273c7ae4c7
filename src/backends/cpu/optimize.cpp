#include <algorithm>
#include <numeric>

#include "backends/cpu/access.hpp"
#include "backends/cpu/program.hpp"
#include "backends/cpu/steps.hpp"

namespace warploom::backends::cpu {
namespace {

using Role = Node::Role;

bool is_copy(const Node& node, const Listing& listing) {
  return node.role == Role::math && node.math == Math::copy &&
         listing.is_scalar(node.step.result) == listing.is_scalar(node.step.in[0]);
}

void drop_unused(std::vector<Node>& nodes, std::size_t register_count) {
  std::vector<bool> needed(register_count);
  const auto is_needed = [&](const Node& node) { return node.role >= Role::store || needed[node.step.result]; };
  // Variables carry needs backwards around loops, hence the repeats.
  for (bool changed = true; changed;) {
    changed = false;
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      if (!is_needed(*node)) continue;
      for (const Register operand : node->step.in) {
        changed = changed || !needed[operand];
        needed[operand] = true;
      }
    }
  }
  std::erase_if(nodes, [&](const Node& node) { return !is_needed(node); });
}

/// Whether one of the rising `positions` lies strictly inside a lifetime.
bool any_within(const std::vector<int>& positions, Lifetime life) {
  const auto next = std::upper_bound(positions.begin(), positions.end(), life.first);
  return next != positions.end() && *next < life.last;
}

/// Uses a variable itself for a value read from it, if it does not change meanwhile.
void read_in_place(std::vector<Node>& nodes, const Listing& listing) {
  const auto lifetimes = find_lifetimes(nodes, listing.registers.size());
  std::vector<std::vector<int>> writes(listing.registers.size());
  for (int at = 0; at < std::ssize(nodes); ++at) {
    if (listing.registers[nodes[at].step.result].variable) writes[nodes[at].step.result].push_back(at);
  }
  std::vector<Register> replacement(listing.registers.size());
  std::iota(replacement.begin(), replacement.end(), 0);
  for (Node& node : nodes) {
    const Register base = node.step.in[1];
    for (Register& operand : node.step.in) operand = replacement[operand];
    // Neighbouring accesses are known by the sums that made their bases (Listing::follows).
    if (node.vector > 1) node.step.in[1] = base;
    const Register value = node.step.result, variable = node.step.in[0];
    if (is_copy(node, listing) && !listing.registers[value].variable &&
        !any_within(writes[variable], lifetimes[value])) {
      replacement[value] = variable;
    }
  }
  drop_unused(nodes, listing.registers.size());
}

/// Computes a variable's next value straight into it, if nothing uses either of them in between.
void write_in_place(std::vector<Node>& nodes, const Listing& listing) {
  const auto lifetimes = find_lifetimes(nodes, listing.registers.size());
  std::vector<int> last_touch(listing.registers.size(), -1);
  int last_control = -1;
  for (int at = 0; at < std::ssize(nodes); ++at) {
    Node& node = nodes[at];
    const Register value = node.step.in[0], variable = node.step.result;
    const int made = lifetimes[value].first;
    if (node.role >= Role::guard) last_control = at;
    const bool redundant = is_copy(node, listing) && !listing.registers[value].variable && made > last_control &&
                           nodes[made].role == Role::math && last_touch[value] == made && lifetimes[value].last == at &&
                           last_touch[variable] <= made;
    for (const Register operand : node.step.in) last_touch[operand] = at;
    last_touch[variable] = at;
    if (!redundant) continue;
    nodes[made].step.result = variable;
    node.step = {};
  }
  std::erase_if(nodes, [](const Node& node) { return node.role == Role::math && node.step.run == nullptr; });
}

/// Leaves loaded elements where they are, if nothing can overwrite them while they are in use.
void load_in_place(std::vector<Node>& nodes, const Listing& listing) {
  const auto lifetimes = find_lifetimes(nodes, listing.registers.size());
  const auto kind = [](ir::Space space) { return static_cast<int>(std::max(space, ir::Space::pointer)); };
  std::array<std::vector<int>, 4> hazards;
  std::vector<int> barriers;
  for (int at = 0; at < std::ssize(nodes); ++at) {
    if (nodes[at].role == Role::barrier) barriers.push_back(at);
    if (nodes[at].role == Role::store || nodes[at].role == Role::atomic) hazards[kind(nodes[at].space)].push_back(at);
  }
  for (Node& node : nodes) {
    const bool in_scratch = node.space > ir::Space::pointer;
    if (node.role != Role::load || node.pattern != Pattern::linear || itemsize(node.dtype) < 4) continue;
    if (!node.whole_blocks && !in_scratch) continue;
    Lifetime life = lifetimes[node.step.result];
    if (nodes[life.last].role == Role::atomic) ++life.last;
    // After a barrier other threads may overwrite the element. Straight code takes a few lanes at a time to its end, so
    // a store anywhere in it can come before a later lane's last use.
    if (any_within(barriers, life)) {
      while (nodes[life.last].role < Role::other || nodes[life.last].role == Role::guard_end) ++life.last;
    }
    if (any_within(hazards[kind(node.space)], life)) continue;
    node.pattern = in_scratch ? Pattern::borrowed_scratch : Pattern::borrowed;
    node.step.run = load_function(node.dtype, node.pattern);
  }
}

}  // namespace

std::vector<Lifetime> find_lifetimes(const std::vector<Node>& nodes, std::size_t register_count) {
  std::vector<Lifetime> lifetimes(register_count);
  std::vector<int> loop_ends(nodes.size());
  std::vector<int> loops;
  for (int at = 0; at < std::ssize(nodes); ++at) {
    if (nodes[at].role == Role::loop_begin) loops.push_back(at);
    if (nodes[at].role != Role::loop_end) continue;
    loop_ends[loops.back()] = at;
    loops.pop_back();
  }
  for (int at = 0; at < std::ssize(nodes); ++at) {
    const Node& node = nodes[at];
    if (node.role == Role::loop_begin) loops.push_back(at);
    if (node.role == Role::loop_end) loops.pop_back();
    const auto touch = [&](Register id) {
      // What comes into a loop from outside is needed again in its next round.
      Lifetime& life = lifetimes[id];
      const auto entered = std::upper_bound(loops.begin(), loops.end(), life.first);
      life.last = std::max(life.last, entered == loops.end() ? at : loop_ends[*entered]);
    };
    for (const Register operand : node.step.in) touch(operand);
    if (node.step.result == zero) continue;
    if (lifetimes[node.step.result].first < 0) lifetimes[node.step.result].first = at;
    touch(node.step.result);
  }
  return lifetimes;
}

std::vector<Node> optimize(Listing& listing) {
  std::vector<Node> nodes = std::move(listing.prologue);
  nodes.insert(nodes.end(), {{Role::other, {.run = steps::stop}}, {Role::loop_begin}});
  nodes.insert(nodes.end(), listing.body.begin(), listing.body.end());
  nodes.insert(nodes.end(), {{Role::loop_end}, {Role::other, {.run = steps::stop}}});

  drop_unused(nodes, listing.registers.size());
  read_in_place(nodes, listing);
  write_in_place(nodes, listing);
  load_in_place(nodes, listing);
  return nodes;
}

}  // namespace warploom::backends::cpu
