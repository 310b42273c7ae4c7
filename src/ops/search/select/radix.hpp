#pragma once

#include "ops/search/select/select.hpp"

// Radix selection, whose work does not grow with k: it counts keys by one digit after another to find the kth, and then
// takes what precedes that.
namespace warploom::ops::search {

/// Fills `best`, [rows, k], from the values of x, [rows, length], in the order of their positions. The length is at
/// most `ValueRows::longest`.
void select_unsorted(const Array& x, bool largest, const Ranking& best);

}  // namespace warploom::ops::search
