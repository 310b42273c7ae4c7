#pragma once

#include <cstdint>
#include <vector>

#include "warploom/added.hpp"
#include "warploom/array.hpp"
#include "warploom/operand.hpp"

// Selecting by a mask, and adding up by an index. `take` and `put` are in manipulation.hpp.
namespace warploom::added {

/// For each axis, the int64 coordinates of the elements that are not zero, in row-major order. Waits for the device.
std::vector<Array> nonzero(const Array& x);

struct MaskedSelectOptions {
  /// The first of x's axes that the mask covers.
  int axis = 0;
};

/// Python's x[mask]: the axes that the bool mask covers become one, of the places where it is true. Waits for the
/// device.
Array masked_select(const Array& x, const Array& mask, const MaskedSelectOptions& options = {});

struct IndexAddOptions {
  int axis = 0;
  /// May be x.
  Array out{};
};

/// x, with `values` added to the elements that `take` would read. They are broadcast, and cast to x's dtype. Those of
/// equal indices are added in a fixed order. An index out of range adds nothing, and the next wait on the device throws
/// InvalidArgument.
Array index_add(const Array& x, const Array& indices, const Operand& values, const IndexAddOptions& options = {});

struct BincountOptions {
  /// Of x's shape. They are added in place of ones, and the result has the dtype of their sum.
  Array weights{};
  std::int64_t minlength = 0;
};

/// How often each of 0, 1, ... max(x) occurs among these non-negative integers, as int64. Waits for the device.
Array bincount(const Array& x, const BincountOptions& options = {});

}  // namespace warploom::added
