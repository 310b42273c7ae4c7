#pragma once

#include "ir/ir.hpp"

namespace warploom::ir {

inline bool is_access(Op op) { return op == Op::load || op == Op::store || op == Op::atomic; }

/// What it moves for each thread.
inline int access_bytes(const Kernel& kernel, const Instruction& access) {
  const std::size_t count = access.op == Op::store ? access.operands.size() - 1 : access.results.size();
  return static_cast<int>(count) * itemsize(kernel.memories[access.target].dtype);
}

}  // namespace warploom::ir
