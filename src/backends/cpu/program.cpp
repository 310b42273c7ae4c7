// Gives registers their places and jumps their distances.
#include "backends/cpu/program.hpp"
#include "core/shape.hpp"

#include <algorithm>

#include "backends/cpu/chain.hpp"

namespace warploom::backends::cpu {
namespace {

using Role = Node::Role;

constexpr std::size_t cache_line = 64;
/// For judging whether a launch is worth waking other threads.
constexpr double assumed_iterations = 16;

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
  program.buffer = program.memory_bytes + lane_block * sizeof(double);
  program.scratch_bytes = program.buffer + max_block_bytes;
}

/// Gives the values that live only inside this chain as few names as it can, from `first_name` on, and returns how
/// many. It takes either the results of siblings or all others. `names` has those given so far.
int rename_within(std::span<Node> nodes, int chain, bool siblings, Register first_name,
                  const std::vector<Lifetime>& lifetimes, std::vector<Register>& names) {
  int end = chain, count = 0;
  while (nodes[end].role != Role::label) ++end;
  std::vector<Register> unused;
  for (int at = chain + 1; at < end; ++at) {
    Step& link = nodes[at].step;
    for (Register& operand : link.in) {
      const Register id = operand;
      if (names[id] == zero) continue;
      operand = names[id];
      const bool ends = lifetimes[id].last == at && id != link.result;
      if (ends && std::find(unused.begin(), unused.end(), operand) == unused.end()) unused.push_back(operand);
    }
    const Lifetime life = lifetimes[link.result];
    if (link.result != zero && life.first == at && life.last < end && (nodes[at].role == Role::load) == siblings) {
      if (unused.empty()) unused.push_back(first_name + count++);
      names[link.result] = unused.back();
      unused.pop_back();
    }
    if (names[link.result] != zero) link.result = names[link.result];
  }
  return count;
}

/// Such values need room for one block only. The chain steers their registers, but siblings set their own.
void place_temporaries(Program& program, std::vector<Node>& nodes, std::vector<RegisterInfo>& registers) {
  for (const bool siblings : {false, true}) {
    const auto lifetimes = find_lifetimes(nodes, registers.size());
    const auto room = static_cast<Register>(registers.size());
    std::vector<Register> names(registers.size());
    int most = 0;
    for (int at = 0; at < std::ssize(nodes); ++at) {
      if (nodes[at].role != Role::chain) continue;
      const int count = rename_within(nodes, at, siblings, room + 1, lifetimes, names);
      most = std::max(most, count);
      if (siblings) continue;
      nodes[at].step.in = {room + 1, room};
      nodes[at].step.detail = count;
    }
    registers.resize(registers.size() + 2 + most);
    program.slots.resize(registers.size());
    program.slots[room].bits = program.scratch_bytes;
    program.in_scratch.push_back(room);
    for (int k = 1; k <= most; ++k, program.scratch_bytes += max_block_bytes)
      program.slots[room + k].bits = program.scratch_bytes;
  }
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
      // A Survey is not laid out by lanes, so whatever took its array could overwrite what later lanes still need.
      if (nodes[at].step.run != survey_function()) ending[lifetimes[result].last].push_back(result);
    }
    release(at);
  }
}

void list_steps(Program& program, const std::vector<Node>& nodes, int label_count) {
  std::vector<int> positions(label_count + 1);
  double weight = program.interface.lanes / assumed_iterations;
  for (const Node& node : nodes) {
    if (node.role == Role::label || node.role == Role::guard_end) {
      positions[node.step.jump] = static_cast<int>(program.steps.size());
    }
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
  std::vector<Node> nodes = group(optimize(listing), listing, interface.lanes);
  for (const RegisterInfo& info : listing.registers) slots.push_back({info.bits});
  place_memories(*this);
  place_temporaries(*this, nodes, listing.registers);
  place_lane_arrays(*this, nodes, listing.registers);
  list_steps(*this, nodes, listing.label_count());
}

}  // namespace warploom::backends::cpu
