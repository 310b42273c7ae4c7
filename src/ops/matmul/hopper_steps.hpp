#pragma once

#include "warploom/kernel/tiles/main_loop.hpp"

// The steps of Hopper's products whose operands wgmma cannot read where they lie.
namespace warploom::ops::products {

/// With roles, they serve a plan in float64, and one whose a arrives as float32 and is split in registers. That has a
/// depth of 32, and at most 128 rows and 160 columns. Other plans get no hooks.
kernel::tiles::StepHooks hopper_steps(const kernel::tiles::LoopPlan& plan);
/// What a split takes of a consumer's registers.
inline constexpr int split_registers = 24;

/// Those steps read a complex b's lines out of order. This gives the sums their true columns.
kernel::matrix::Accumulators with_complex_columns_in_place(kernel::matrix::Accumulators sums);

}  // namespace warploom::ops::products
