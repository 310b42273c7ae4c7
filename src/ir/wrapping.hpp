#pragma once

#include "ir/ir.hpp"

// Compilers of C's dialects assume that signed arithmetic does not overflow. That makes indices cheaper, but turns
// `x * x % 7` of a user's integers into something else, so arithmetic that may really overflow is marked.
namespace warploom::ir {

inline bool is_signed_arithmetic(const Kernel& kernel, const Instruction& instruction) {
  const Op op = instruction.op;
  if (op != Op::add && op != Op::subtract && op != Op::multiply && op != Op::negate) return false;
  const DType dtype = kernel.values[instruction.results[0]];
  return dtype == int32 || dtype == int64;
}

inline void expect_overflow(Kernel& kernel) {
  for_each_instruction(kernel, [&](Instruction& instruction) {
    if (is_signed_arithmetic(kernel, instruction)) instruction.bits = 1;
  });
}

inline bool may_overflow(const Kernel& kernel, const Instruction& instruction) {
  return is_signed_arithmetic(kernel, instruction) && instruction.bits != 0;
}

}  // namespace warploom::ir
