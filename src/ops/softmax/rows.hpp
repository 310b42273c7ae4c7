#pragma once

#include <string_view>
#include <vector>

#include "ops/softmax/kernel.hpp"

namespace warploom::ops::softmax {

struct RowProblem {
  std::string_view name;
  RowOp op = RowOp::softmax;
  /// As RowSpec lists them, without the statistics. They are not empty.
  std::vector<Array> arrays;
  int axis = 0;
  bool averaged = false;
  std::int64_t ignore_index = 0;
};

/// Chooses where lines are kept and how threads share them, and launches.
void run_rows(const RowProblem& problem);

/// A fresh array of as many axes as x, which lie in memory in the same order.
Array empty_in_order_of(const Array& x, const Shape& shape, DType dtype);

}  // namespace warploom::ops::softmax
