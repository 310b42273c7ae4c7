#pragma once

#include <span>

#include "print/spirv/memory.hpp"

namespace warploom::print::spirv {

/// A kernel's variables, and its products on cooperative matrices. The variables that make up a block of sums are the
/// elements of one matrix.
class Variables {
 public:
  Variables(Values& values, Memories& memories);

  Ref read(ir::Id variable);
  void assign(ir::Id variable, Ref value);

  void multiply(const ir::Instruction& instruction);
  /// load_sums or store_sums.
  void move_sums(const ir::Instruction& instruction);

 private:
  enum Use : std::uint8_t { matrix_a, matrix_b, accumulator };
  struct Home {
    Ref variable;
    /// In a matrix; else -1.
    int slot = -1;
  };

  Ref element_type(DType dtype);
  Ref matrix_type(const MatrixUnit& unit, Use use);
  Ref pointer_to(ir::Id variable);
  /// A block of a whose elements are in these words.
  Ref join_operand(const MatrixUnit& unit, std::span<const ir::Id> words);
  /// The operands of a load or store of a block, with `object` after the pointer if it is given.
  Operands block_at(const ir::SharedMatrix& matrix, ir::Id index, Use use, Ref object = {});

  Values& values_;
  Memories& memories_;
  Module& module_;
  std::vector<Home> homes_;
};

}  // namespace warploom::print::spirv
