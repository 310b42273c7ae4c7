#include "ir/fences.hpp"

namespace warploom::ir {
namespace {

struct Progress {
  bool is_fenced = false;
  bool loads_late = false;
};

Progress follow(const Kernel& kernel, Id block, Progress progress) {
  if (block == none) return progress;
  for (const Instruction& instruction : kernel.blocks[block]) {
    if (instruction.op == Op::branch) {
      const Progress taken = follow(kernel, instruction.body, progress);
      const Progress other = follow(kernel, instruction.otherwise, progress);
      progress = {taken.is_fenced || other.is_fenced, taken.loads_late || other.loads_late};
    } else if (instruction.op == Op::loop || instruction.op == Op::for_range) {
      const bool was_fenced = progress.is_fenced;
      progress = follow(kernel, instruction.body, progress);
      // The end of one iteration comes before the start of the next.
      if (progress.is_fenced != was_fenced) progress = follow(kernel, instruction.body, progress);
    } else if (instruction.op == Op::barrier) {
      progress.is_fenced = true;
    } else if (instruction.op == Op::load || instruction.op == Op::store) {
      const Memory& memory = kernel.memories[instruction.target];
      if (memory.space != Space::buffer) continue;
      progress.loads_late |= progress.is_fenced && !memory.writable;
      progress.is_fenced |= instruction.op == Op::store;
    }
  }
  return progress;
}

/// Returns whether the block holds a barrier.
bool fence_branches(Kernel& kernel, Id block) {
  if (block == none) return false;
  bool holds_barrier = false;
  for (const Instruction& instruction : kernel.blocks[block]) {
    const bool in_body = fence_branches(kernel, instruction.body);
    const bool inside = fence_branches(kernel, instruction.otherwise) || in_body;
    holds_barrier |= inside || instruction.op == Op::barrier;
    if (!inside || instruction.op != Op::branch) continue;
    for (const Id side : {instruction.body, instruction.otherwise}) {
      if (side != none) kernel.blocks[side].push_back({.op = Op::barrier, .bits = static_cast<std::uint64_t>(side)});
    }
  }
  return holds_barrier;
}

}  // namespace

Kernel with_branches_fenced(Kernel kernel) {
  fence_branches(kernel, 0);
  return kernel;
}

bool loads_input_late(const Kernel& kernel) { return follow(kernel, 0, {}).loads_late; }

std::vector<const Instruction*> barriers_after_buffer_stores(const Kernel& kernel) {
  std::vector<const Instruction*> barriers;
  bool stored = false;
  const auto note_store = [&](const Instruction& instruction) {
    if (instruction.op != Op::store && instruction.op != Op::atomic) return;
    const Space space = kernel.memories[instruction.target].space;
    stored |= space == Space::buffer || space == Space::pointer;
  };
  for_each_instruction(kernel, [&](const Instruction& instruction) {
    note_store(instruction);
    // The end of one iteration comes before the start of the next.
    if (!stored && (instruction.op == Op::loop || instruction.op == Op::for_range)) {
      for_each_instruction(kernel, note_store, instruction.body);
    }
    if (stored && instruction.op == Op::barrier) barriers.push_back(&instruction);
  });
  return barriers;
}

}  // namespace warploom::ir
