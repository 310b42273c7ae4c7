#pragma once

#include "ir/ir.hpp"

namespace warploom::print {

inline bool is_access(ir::Op op) { return op == ir::Op::load || op == ir::Op::store || op == ir::Op::atomic; }

/// What it moves for each thread.
inline int access_bytes(const ir::Kernel& kernel, const ir::Instruction& access) {
  const std::size_t count = access.op == ir::Op::store ? access.operands.size() - 1 : access.results.size();
  return static_cast<int>(count) * itemsize(kernel.memories[access.target].dtype);
}

}  // namespace warploom::print
