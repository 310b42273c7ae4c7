#pragma once

#include <array>

#include "warploom/kernel/value.hpp"

// Random numbers inside kernels.
namespace warploom::kernel {

/// Philox4x32 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"): four random uint32 for each counter and
/// key, whose words are cast to uint32. A round costs four multiplies; seven already pass BigCrush.
std::array<Expr, 4> philox(const std::array<Expr, 4>& counter, const std::array<Expr, 2>& key, int rounds = 10);

/// A float32 in [0, 1) from a uint32's upper 24 bits.
Expr unit_interval(const Expr& word);

}  // namespace warploom::kernel
