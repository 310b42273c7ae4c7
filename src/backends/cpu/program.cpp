// Gives registers their places and jumps their distances.
#include "backends/cpu/program.hpp"

#include <algorithm>

namespace warploom::backends::cpu {
namespace {

using Role = Node::Role;

constexpr std::size_t cache_line = 64;
/// For judging whether a launch is worth waking other threads.
constexpr double assumed_iterations = 16;

std::size_t round_up(std::size_t value, std::size_t multiple) { return (value + multiple - 1) / multiple * multiple; }

void place_memories(Program& program) {
  const Interface& interface = program.interface;
  for (std::size_t id = 0; id < interface.memories.size(); ++id) {
    const ir::Memory& memory = interface.memories[id];
    if (memory.space != ir::Space::shared && memory.space != ir::Space::local) continue;
    program.slots[interface.memory_registers[id]].bits = program.memory_bytes;
    program.in_scratch.push_back(interface.memory_registers[id]);
    const std::size_t copies = memory.space == ir::Space::local ? interface.lanes : 1;
    program.memory_bytes += round_up(copies * memory.length * itemsize(memory.dtype), cache_line);
  }
  program.scratch_bytes = program.memory_bytes + lane_block * sizeof(double);
}

/// The array freed last is taken first, as it is the likeliest to be in cache. Arrays of the two element sizes are
/// never mixed, so a lane always keeps to its own bytes, as strips need.
void place_lane_arrays(Program& program, const std::vector<Node>& nodes, const std::vector<RegisterInfo>& registers) {
  const auto lifetimes = find_lifetimes(nodes, registers.size());
  std::vector<std::vector<Register>> ending(nodes.size());
  std::array<std::vector<std::uint64_t>, 2> unused;
  const auto release = [&](int at) {
    for (const Register id : ending[at]) unused[registers[id].bytes / 8].push_back(program.slots[id].bits);
    ending[at].clear();
  };
  for (int at = 0; at < std::ssize(nodes); ++at) {
    if (nodes[at].role == Role::math) release(at);
    const Register result = nodes[at].step.result;
    const int bytes = registers[result].bytes;
    if (bytes != 0 && lifetimes[result].first == at) {
      auto& pool = unused[bytes / 8];
      if (pool.empty()) {
        pool.push_back(program.scratch_bytes);
        // The extra lines keep the arrays from competing for the same cache sets.
        program.scratch_bytes += round_up(program.interface.lanes, lane_block) * bytes + 5 * cache_line;
      }
      program.slots[result].bits = pool.back();
      pool.pop_back();
      program.in_scratch.push_back(result);
      ending[lifetimes[result].last].push_back(result);
    }
    release(at);
  }
}

void list_steps(Program& program, const std::vector<Node>& nodes, int label_count) {
  std::vector<int> positions(label_count + 1);
  double weight = program.interface.lanes / assumed_iterations;
  for (const Node& node : nodes) {
    if (node.role == Role::label) positions[node.step.jump] = static_cast<int>(program.steps.size());
    if (node.role == Role::loop_begin && program.body == 0) program.body = program.steps.size();
    if (node.role == Role::loop_begin) weight *= assumed_iterations;
    if (node.role == Role::loop_end) weight /= assumed_iterations;
    if (node.step.run == nullptr) continue;
    program.steps.push_back(node.step);
    if (node.role == Role::load) program.steps.back().detail = static_cast<int>(program.slots[node.step.result].bits);
    program.cost += weight;
  }
  for (int at = 0; at < std::ssize(program.steps); ++at) {
    Step& step = program.steps[at];
    if (step.jump != 0) step.jump = positions[step.jump] - at;
  }
}

}  // namespace

Program::Program(Lowered lowered) : interface(std::move(lowered.interface)) {
  Listing& listing = lowered.listing;
  const std::vector<Node> nodes = group(optimize(listing), listing, interface.lanes);
  for (const RegisterInfo& info : listing.registers) slots.push_back({info.bits});
  place_memories(*this);
  place_lane_arrays(*this, nodes, listing.registers);
  list_steps(*this, nodes, listing.label_count());
}

}  // namespace warploom::backends::cpu
