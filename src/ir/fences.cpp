#include "ir/fences.hpp"

namespace warploom::ir {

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
