#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "warploom/array.hpp"
#include "warploom/operand.hpp"

// Ops that copy elements into a new arrangement. Those that only view them are in views.hpp.
namespace warploom {

struct ConcatOptions {
  /// Left empty, the arrays are flattened first.
  std::optional<int> axis = 0;
  Array out{};
};

/// Joins arrays along an axis that they have, in their promoted dtype.
Array concat(const std::vector<Array>& arrays, const ConcatOptions& options = {});

struct StackOptions {
  int axis = 0;
  Array out{};
};

/// Joins arrays of one shape along a new axis.
Array stack(const std::vector<Array>& arrays, const StackOptions& options = {});

struct PadOptions {
  /// "constant", "edge", "reflect", "symmetric" or "wrap", as in NumPy.
  std::string mode = "constant";
  Scalar constant_values = 0;
  Array out{};
};

/// `pad_width` is one width for every side, (before, after) for every axis, or such a pair for each axis in turn.
Array pad(const Array& x, const std::vector<std::int64_t>& pad_width, const PadOptions& options = {});

struct TakeOptions {
  /// Left empty, x is flattened first.
  std::optional<int> axis{};
  Array out{};
};

/// Gathers along an axis, which the axes of `indices` replace. Negative indices count from the end. One out of range
/// gives zeros, and the next wait on the device throws InvalidArgument.
Array take(const Array& x, const Array& indices, const TakeOptions& options = {});

struct TakeAlongAxisOptions {
  int axis = -1;
  Array out{};
};

/// As `take`, with indices of each row's own, such as `topk`'s. They have as many axes as x; the others broadcast.
Array take_along_axis(const Array& x, const Array& indices, const TakeAlongAxisOptions& options = {});

struct PutOptions {
  /// Left empty, the indices count x's elements in row-major order.
  std::optional<int> axis{};
};

/// Writes `values`, broadcast and cast, to the elements that `take` would read, and returns x. Of equal indices the
/// last wins. One out of range writes nothing, and the next wait on the device throws InvalidArgument.
Array put(const Array& x, const Array& indices, const Operand& values, const PutOptions& options = {});

}  // namespace warploom
