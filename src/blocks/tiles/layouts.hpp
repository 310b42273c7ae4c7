#pragma once

#include "warploom/kernel/tiles/shared_tile.hpp"

// Arithmetic on FragmentLayouts, and loading by them.
namespace warploom::kernel::tiles {

using Step = FragmentLayout::Step;

struct Position {
  Expr row;
  Expr column;
};

/// The sum of the steps of a number's set bits: one known while tracing, and one known on the device.
Step position_of(std::span<const Step> bits, int number);
Position position_of(std::span<const Step> bits, const Expr& number);

/// How many neighbouring columns, or rows if `down`, a thread's first slots hold.
int run_of(const FragmentLayout& layout, bool down = false);

/// A thread's registers for `count` blocks that start `block_lines` apart, from `first_line` on, at one k of the tile.
std::vector<Exprs> load_blocks(const MatrixUnit& unit, const FragmentLayout& layout, const SharedTile& tile,
                               const Expr& first_line, int block_lines, int count, int k);

/// A word as the unit takes it: float32 becomes the bits of tf32.
Expr as_register(const MatrixUnit& unit, const Expr& word);

}  // namespace warploom::kernel::tiles
