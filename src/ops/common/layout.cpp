#include "ops/common/layout.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "core/require.hpp"
#include "warploom/kernel/memory.hpp"

namespace warploom::ops {

void Layout::sort_axes_by(int operand) {
  for (int sorted = 1; sorted < shape.size(); ++sorted) {
    for (int axis = sorted; axis > 0 && std::abs(strides[operand][axis - 1]) < std::abs(strides[operand][axis]);
         --axis) {
      std::swap(shape[axis - 1], shape[axis]);
      for (Strides& steps : strides) std::swap(steps[axis - 1], steps[axis]);
    }
  }
}

void Layout::merge_axes() {
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    const int inner = axis + 1;
    const auto continues = [&](const Strides& steps) { return steps[axis] == steps[inner] * shape[inner]; };
    if (shape[axis] != 1) {
      if (inner == shape.size() || !std::all_of(strides.begin(), strides.end(), continues)) continue;
      shape[inner] *= shape[axis];
    }
    shape.erase(axis);
    for (Strides& steps : strides) steps.erase(axis);
  }
  if (!shape.empty()) return;
  shape.push_back(1);
  for (Strides& steps : strides) steps.push_back(0);
}

int Layout::rank_class() const { return static_cast<int>(std::bit_ceil(static_cast<unsigned>(shape.size()))); }

Indexer::Indexer(std::string_view name, int rank_class, int operands, DType index_dtype) : strides_(operands) {
  for (int axis = 1; axis < rank_class; ++axis)
    inner_lengths_.emplace_back(fmt::format("{}_length{}", name, axis), index_dtype);
  for (int operand = 0; operand < operands; ++operand) {
    for (int axis = 0; axis < rank_class; ++axis) {
      strides_[operand].push_back(kernel::scalar(fmt::format("{}{}_stride{}", name, operand, axis), index_dtype));
    }
  }
}

void Indexer::append(kernel::Arguments& arguments, const Layout& layout, int rank_class, DType index_dtype) {
  // Missing axes go in front, with length 1.
  const int missing = rank_class - layout.shape.size();
  const auto length = [&](int axis) {
    return axis < missing ? 1 : std::max<std::int64_t>(layout.shape[axis - missing], 1);
  };
  for (int axis = 1; axis < rank_class; ++axis) kernel::Divisor::append(arguments, length(axis), index_dtype);
  for (const Strides& steps : layout.strides) {
    for (int axis = 0; axis < rank_class; ++axis) arguments.emplace_back(length(axis) == 1 ? 0 : steps[axis - missing]);
  }
}

kernel::Exprs Indexer::offsets(const Expr& position) const {
  kernel::Exprs offsets(strides_.size(), 0);
  Expr outer = position;
  for (std::size_t axis = inner_lengths_.size() + 1; axis-- > 0;) {
    Expr coordinate = outer;
    if (axis > 0) {
      const auto [quotient, remainder] = inner_lengths_[axis - 1].divide(outer);
      outer = quotient;
      coordinate = remainder;
    }
    for (std::size_t operand = 0; operand < offsets.size(); ++operand)
      offsets[operand] = offsets[operand] + coordinate * strides_[operand][axis];
  }
  return offsets;
}

}  // namespace warploom::ops
