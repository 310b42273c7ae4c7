#pragma once

#include <vector>

// Sorting networks on a power of two of items in registers. `order(a, b)` leaves the better of the two in `a`.
namespace warploom::ops::search {

/// Batcher's odd-even merge sort.
template <class Item, class Order>
std::vector<Item> sorted_by_network(std::vector<Item> list, Order order) {
  const int size = static_cast<int>(list.size());
  for (int run = 1; run < size; run *= 2) {
    for (int gap = run; gap > 0; gap /= 2) {
      for (int first = gap % run; first + gap < size; first += 2 * gap) {
        for (int i = first; i < first + gap; ++i) {
          if (i / (2 * run) == (i + gap) / (2 * run)) order(list[i], list[i + gap]);
        }
      }
    }
  }
  return list;
}

/// The better half of two sorted lists. Laid head to tail, their better items make a bitonic sequence.
template <class Item, class Order>
std::vector<Item> better_half(std::vector<Item> list, std::vector<Item> other, Order order) {
  const int size = static_cast<int>(list.size());
  for (int i = 0; i < size; ++i) order(list[i], other[size - 1 - i]);
  for (int gap = size / 2; gap > 0; gap /= 2) {
    for (int i = 0; i < size; ++i) {
      if ((i & gap) == 0) order(list[i], list[i + gap]);
    }
  }
  return list;
}

}  // namespace warploom::ops::search
