#pragma once

#include "backends/cpu/program.hpp"
#include "backends/cpu/values.hpp"

namespace warploom::backends::cpu {

/// Lists a step of the checking mode, which watches this instruction.
void add_check(Listing& listing, Interface& interface, StepFunction run, const ir::Instruction& instruction, Step step,
               Site site = {});

/// Turns the IR's accesses into steps, each with the best pattern that its index allows.
class MemoryLowering {
 public:
  /// Gives the kernel's parameters and memories their registers, in `interface`.
  MemoryLowering(const ir::Kernel& kernel, bool checking, Interface& interface, Listing& listing, Values& values);

  Register address(ir::Id memory);
  void bind(ir::Id pointer, Register address) { addresses_[pointer] = address; }
  /// It is `outermost` if no branch or loop lies around it.
  void load(const ir::Instruction& instruction, bool outermost, bool by_all_lanes);
  void store(const ir::Instruction& instruction);
  void atomic(const ir::Instruction& instruction);

 private:
  struct Element {
    Register address = zero;
    Value index;
    DType index_dtype = int32;
  };
  struct Place {
    Step step;
    Pattern pattern = Pattern::linear;
  };

  void check_access(const ir::Instruction& instruction, std::size_t count);
  /// The access's `k`th neighbour, counted from one address for all lanes.
  Element element(const ir::Instruction& instruction, std::size_t k);
  Place place(const ir::Instruction& instruction, std::size_t k);

  const ir::Kernel& kernel_;
  bool checking_;
  Interface& interface_;
  Listing& listing_;
  Values& values_;
  std::vector<Register> addresses_;
};

}  // namespace warploom::backends::cpu
