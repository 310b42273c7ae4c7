#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "warploom/added.hpp"
#include "warploom/array.hpp"
#include "warploom/operand.hpp"

// The array API standard's smaller ops, made of views and other ops.
namespace warploom::added {

/// Views of one shape.
std::vector<Array> broadcast_arrays(const std::vector<Array>& arrays);

struct MeshgridOptions {
  /// "ij" gives each array the axis of its place in the list, and "xy" swaps the first two axes.
  std::string indexing = "xy";
};

/// Each 1-D array, repeated along the axes of the others.
std::vector<Array> meshgrid(const std::vector<Array>& arrays, const MeshgridOptions& options = {});

struct UnstackOptions {
  int axis = 0;
};

/// A view for each place along the axis.
std::vector<Array> unstack(const Array& x, const UnstackOptions& options = {});

struct RollOptions {
  /// Left empty, x rolls as if flattened.
  std::optional<Dims> axis{};
  Array out{};
};

/// Moves elements along each axis by its shift, or all by one; those that leave at the end come back at the start.
Array roll(const Array& x, const Dims& shift, const RollOptions& options = {});

struct RepeatOptions {
  /// Left empty, x is flattened first.
  std::optional<int> axis{};
};

/// Each element several times in a row. With an array of counts, one for each place, it waits for the device.
Array repeat(const Array& x, const Operand& repeats, const RepeatOptions& options = {});
/// The whole of x several times along each axis, counted from the last.
Array tile(const Array& x, const Dims& repetitions);

struct TriangleOptions {
  /// The last diagonal that is kept; positive is above the main one.
  std::int64_t k = 0;
};

/// The lower or upper triangle of the last two axes, and zeros elsewhere.
Array tril(const Array& x, const TriangleOptions& options = {});
Array triu(const Array& x, const TriangleOptions& options = {});

struct DiffOptions {
  std::int64_t n = 1;
  int axis = -1;
  /// Joined to x along the axis first. One with no axes is broadcast.
  Array prepend{}, append{};
};

/// Each element less the one before it, n times over. Of bools, whether they differ.
Array diff(const Array& x, const DiffOptions& options = {});

/// Sums products over a's last axes and as many of b's first, or over the listed pairs of axes.
Array tensordot(const Array& a, const Array& b, int axes = 2);
Array tensordot(const Array& a, const Array& b, const Dims& a_axes, const Dims& b_axes);

}  // namespace warploom::added
