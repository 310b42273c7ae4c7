#pragma once

#include "ops/reduce/reducers.hpp"
#include "ops/reduce/walk.hpp"

namespace warploom::ops::softmax {

/// Each of these reduces a line to its statistics, then makes a result from each element and those.
enum class RowOp : std::uint8_t { softmax, log_softmax, backward, cross_entropy };

/// Where a line waits for its statistics.
enum class Keep : std::uint8_t {
  registers,
  shared,
  /// In device memory: an earlier launch has worked them out.
  nowhere,
};

/// The walk's arrays are x (or grad and y) and the result. Then, with one element for each line: for cross entropy the
/// labels, the losses and, if `averaged`, the count of labels; and if kept nowhere, the fields of the statistics.
struct RowSpec {
  RowOp op = RowOp::softmax;
  bool averaged = false;
  Keep keep = Keep::registers;
  reduce::Tiling tiling{};
  /// Units that a thread loads before it uses any. In registers, that is all it has.
  int unroll = 1;
  /// How many such loads shared memory has room for.
  int turns = 1;
  /// Workgroups that share a line.
  int cluster = 1;

  auto operator<=>(const RowSpec&) const = default;
};

constexpr int input_count(RowOp op) { return op == RowOp::backward ? 2 : 1; }
constexpr reduce::Kind statistics_kind(RowOp op) {
  return op == RowOp::backward ? reduce::Kind::sum : reduce::Kind::logsumexp;
}
/// Shared memory holds half-precision inputs in pairs.
constexpr bool is_kept_packed(DType dtype, int vector) { return is_half(dtype) && vector > 1; }

/// Its arguments: the Walker's, the walk's arrays, the units that one workgroup takes of a line, and the ignored label.
void row_kernel(const RowSpec& spec);

}  // namespace warploom::ops::softmax
