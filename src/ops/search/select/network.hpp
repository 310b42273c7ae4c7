#pragma once

#include "warploom/array.hpp"

// A few of the best values of short rows: sorting networks on lists that never leave the registers.
namespace warploom::ops::search {

bool network_accepts(const Array& x, std::int64_t k);
bool network_suits(const Array& x, std::int64_t k);
/// Fills `values` and `indices`, both [rows, k] and row-major, from x, [rows, length].
void topk_by_network(const Array& x, bool largest, const Array& values, const Array& indices);

}  // namespace warploom::ops::search
