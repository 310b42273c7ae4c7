#pragma once

#include <string>

#include "warploom/kernel/control.hpp"

// The one escape hatch: inline PTX, on devices with `inline_ptx`.
namespace warploom::kernel {

/// Operands are numbered %0, %1, ... through `results`, then `updated`, then `inputs`. Each is int32, uint32, int64,
/// float32 or float64. Special registers are written with two percent signs. Lines that start with # go to the
/// preprocessor, so `#if __CUDA_ARCH__ >= 700` can choose between instructions.
struct Native {
  std::string text;
  std::vector<DType> results{};
  /// Variables that the snippet reads and writes in place, such as accumulators.
  std::vector<const Variable*> updated{};
  Exprs inputs{};
  /// The results depend on the inputs alone and nothing else changes, so the snippet may be moved or dropped.
  bool pure = false;
  /// It reads or writes memory, so the compiler may not move accesses across it.
  bool touches_memory = true;
};

Exprs native(const Native& snippet, Location where = Location::here());

/// Declares a parameter that takes a TensorMap by value, and returns its int64 address.
Expr tensor_map(std::string_view name);

}  // namespace warploom::kernel
