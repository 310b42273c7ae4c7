#pragma once

#include <vector>

#include "ir/neighbours.hpp"

// wgpu clamps every index into workgroup memory that is not a constant, and NVIDIA's driver drops no clamp, however
// plain the range. The reads of an unrolled tile then cost three instructions each. Declared as an array of rows, the
// same memory is read at constant rows and a few columns, which are clamped once.
namespace warploom::print {

/// Whether all that an access may touch lies in one row.
inline bool stays_in_row(const ir::Neighbour& access, int row_length) {
  return access.range && access.range->least / row_length == access.range->most / row_length;
}

/// For each memory, the elements in a row, or 0 where rows would save nothing. A row is a multiple of 16 bytes.
std::vector<int> choose_row_lengths(const ir::Kernel& kernel,
                                    const std::map<const ir::Instruction*, ir::Neighbour>& neighbours);

}  // namespace warploom::print
